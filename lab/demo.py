"""`make demo`: jobs meet a stockout on a real Slurm. Each line is printed when it is seen to happen."""

import time

from capacity_circuit.hostlist import fold
from lab import roots
from lab.compute import Compute
from lab.defended import AWAY, HOME, defended
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until


class Narrator:
    def __init__(self, heading: str) -> None:
        print(f"\n{heading}\n", flush=True)
        self.began = time.time()

    def __call__(self, text: str, when: float | None = None) -> None:
        print(f"{(when or time.time()) - self.began:5.0f} s  {text}", flush=True)


def main() -> None:
    if why_not := roots.obstacle():
        raise SystemExit(
            f"This machine cannot run Slurm for the demo: {why_not}.\n"
            "You can still see what the circuit does with some logs:\n"
            "  .venv/bin/capacity-circuit replay docs/examples/resume.log"
        )
    roots.root()
    print("Starting a real Slurm, with a stand-in for Compute Engine. The demo takes about three minutes.")
    with Compute(delay=2) as compute, defended(Layout(sizes={"a": 8}), compute) as (cluster, product):
        _another_zone(compute, cluster, product)
        _no_zone(compute, cluster)
    with (
        Compute(delay=2) as compute,
        Cluster(Layout(partitions={"main": "ALL Default=YES"}), compute) as cluster,
    ):
        product = Product(cluster.box, cluster.config())
        with product.agent():
            _another_nodeset(compute, cluster, product)


def _another_zone(compute: Compute, cluster: Cluster, product: Product) -> None:
    tell = Narrator(f"1. One nodeset, in {HOME}, with {AWAY} as its alternative")
    compute.run_out(HOME)
    with cluster.spawn("srun", "printenv", "SLURMD_NODENAME") as srun:
        tell(f"A user runs srun. {HOME} has run out.")
        failure = until(compute.failures, "a stockout")[0]
        tell(
            f"Stockout: {fold(failure.nodes)} cannot be created. Alone, Slurm would kill the srun now.",
            failure.time,
        )
        launch = until(lambda: [one for one in compute.launches if not one.failed], "the next try")[0]
        tell(
            f"Through the hook, the same launch has created {fold(launch.nodes)} in {launch.zone} instead.",
            launch.time,
        )
        code = srun.popen.wait(120)
        tell(f"The job has run on {srun.output().split()[-1]}, and srun exits with {code}.")
    print(f"\n$ capacity-circuit status\n{product.ok('status')}", end="")


def _no_zone(compute: Compute, cluster: Cluster) -> None:
    tell = Narrator("2. The same nodeset, with every zone empty")
    compute.run_out(AWAY)
    with cluster.spawn("srun", "printenv", "SLURMD_NODENAME") as srun:
        tell("A user runs srun. Its terminal says:")
        until(lambda: len(compute.failures()) > 1 and "so it waits" in srun.output(), "the user to be told")
        tell(
            next(line for line in srun.output().splitlines() if "so it waits" in line).partition(" Google")[0]
        )
        failures = len(compute.failures())
        until(lambda: len(compute.failures()) > failures, "another try")
        tell("Another try has failed. The job keeps its node, and its time limit has not begun.")
        compute.restock(AWAY)
        tell(f"Capacity returns in {AWAY}.")
        code = srun.popen.wait(240)
        *said, node = srun.output().splitlines()
        tell(next(line for line in said if "launched in" in line))
        tell(f"The job has run on {node}, and srun exits with {code}.")


def _another_nodeset(compute: Compute, cluster: Cluster, product: Product) -> None:
    tell = Narrator("3. No alternative and no hook, but a second nodeset in the partition")
    compute.run_out(HOME)
    job = cluster.submit(run="hostname")
    tell(f"Job {job} is submitted. Slurm prefers nodeset a (8 nodes), whose zone has run out.")
    failure = until(compute.failures, "a stockout")[0]
    tell(
        f"Stockout: {fold(failure.nodes)} cannot be created. Alone, Slurm would try the next in 121 s.",
        failure.time,
    )
    tell(f"The circuit opens, and {fold(until(cluster.reserved, 'the exclusion'))} is excluded.")
    nodes = until(
        lambda: {node for node in cluster.allocated(job) if "-b-" in node}, "the failover", every=0.25
    )
    tell(f"Job {job} is allocated {fold(nodes)}, {time.time() - failure.time:.1f} s after the stockout.")
    print(f"\n$ capacity-circuit status\n{product.ok('status')}")
    until(lambda: cluster.job(job)["JobState"] == "COMPLETED", "the job to finish")
    tell(f"Job {job} has finished, after {cluster.job(job)['Restarts']} requeue.")
    compute.restock(HOME)
    tell("Capacity returns.")
    probe = until(
        lambda: [one for one in compute.launches if one.zone == HOME and not one.failed], "a probe"
    )[0]
    tell(f"A probe with no job on it creates {fold(probe.nodes)}.", probe.time)
    until(lambda: probe.nodes[0] not in compute.vms, "the probe to be powered down")
    tell("No job needs the probe's VM, so it is powered down. Nodes are let back in a few at a time.")
    until(
        lambda: product.nodeset("a")["state"] == "closed" and not cluster.reserved(),
        "the circuit to close",
        every=1,
    )
    tell("The circuit is closed, and nothing is excluded.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
