"""`make demo`: a job meets a stockout on a real Slurm. Each line is printed when it is seen to happen."""

import time

from capacity_circuit.hostlist import fold
from lab import roots
from lab.compute import Compute
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

ZONE = "us-central1-a"


def main() -> None:
    if why_not := roots.obstacle():
        raise SystemExit(
            f"This machine cannot run Slurm for the demo: {why_not}.\n"
            "You can still see what the circuit does with some logs:\n"
            "  .venv/bin/capacity-circuit replay docs/examples/resume.log"
        )
    roots.root()
    print("Starting a real Slurm, with a stand-in for Compute Engine. The demo takes about two minutes.\n")
    with (
        Compute(delay=2) as compute,
        Cluster(Layout(partitions={"main": "ALL Default=YES"}), compute) as cluster,
    ):
        product = Product(cluster.box, cluster.config())
        with product.agent():
            _story(compute, cluster, product)


def _story(compute: Compute, cluster: Cluster, product: Product) -> None:
    began = time.time()

    def tell(text: str, when: float | None = None) -> None:
        print(f"{(when or time.time()) - began:5.0f} s  {text}", flush=True)

    compute.run_out(ZONE)
    job = cluster.submit(run="hostname")
    tell(f"Job {job} is submitted. Slurm prefers nodeset a (8 nodes), whose zone has run out.")
    failure = until(compute.failures, "a stockout")[0]
    tell(
        f"Stockout: {fold(failure.nodes)} cannot be created. Alone, Slurm would try the next in 121 s.",
        failure.time,
    )
    tell(f"The circuit opens, and {fold(until(cluster.reserved, 'the exclusion'))} is excluded.")
    nodes = until(lambda: {node for node in cluster.allocated(job) if "-b-" in node}, "the failover")
    tell(f"Job {job} is allocated {fold(nodes)}, {time.time() - failure.time:.1f} s after the stockout.")
    print(f"\n$ capacity-circuit status\n{product.ok('status')}")
    until(lambda: cluster.job(job)["JobState"] == "COMPLETED", "the job to finish")
    tell(f"Job {job} has finished, after {cluster.job(job)['Restarts']} requeue.")
    compute.restock(ZONE)
    tell("Capacity returns.")
    probe = until(
        lambda: [one for one in compute.launches if one.zone == ZONE and not one.failed], "a probe"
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
