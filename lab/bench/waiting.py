"""Jobs that cannot be requeued sit through an outage of every zone."""

import time
from contextlib import ExitStack

from lab.bench.measure import killed, megabytes, table
from lab.compute import Compute
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

WAITERS, TIMEOUT = 100, 90
ZONE = "us-central1-a"
SETTLED = 20  # Seconds after the first failure. The first launches were sent before anything was known.


def _defend(cluster: Cluster, stack: ExitStack) -> int:
    """Returns the agent's process."""
    product = Product(cluster.box, cluster.toolkit_config())
    product.ok("hook", "install")
    pid = stack.enter_context(product.agent()).popen.pid
    until(lambda: product.status()["agent"]["healthy"], "the first pass", every=1)
    return pid


def _states(cluster: Cluster) -> list[str]:
    return cluster.run("squeue", "--noheader", "--states=all", "--format=%T").split()


def run() -> None:
    timers = f"SuspendTime=300 SuspendTimeout=120 ResumeTimeout={TIMEOUT}"
    with ExitStack() as stack:
        layouts = (Layout(sizes={"a": WAITERS}, timers=timers, extra="MinJobAge=3600") for _ in range(3))
        ours, probing, alone = (
            stack.enter_context(Cluster(one, stack.enter_context(Compute(3)))) for one in layouts
        )
        agent = _defend(ours, stack)
        _defend(probing, stack)
        for cluster in (ours, probing, alone):
            cluster.compute.run_out(ZONE)
            cluster.submit(*[f"--array=1-{WAITERS}", "--no-requeue"] * (cluster is not probing), run="true")
        began = until(ours.compute.failures, "the stockout")[0].time
        until(lambda: _states(ours).count("CONFIGURING") == WAITERS, "every job to hold a node")
        time.sleep(began + 5 * TIMEOUT - time.time())
        tries = [sum(one.time > began + SETTLED for one in its.compute.launches) for its in (ours, probing)]
        ours.compute.restock(ZONE)
        back = time.time()
        until(lambda: ours.compute.vms, "the first VM", every=0.1)
        first = time.time() - back
        until(lambda: not ours.run("squeue", "--noheader"), "every job to end", 600, 5)
        rows = [
            ("Jobs that ran", _states(ours).count("COMPLETED")),
            (
                "Jobs killed, and with the Toolkit alone",
                f"{killed(_states(ours))}, and {killed(_states(alone))}",
            ),
            ("Requests while they waited, and probes for one queued job", f"{tries[0]}, and {tries[1]}"),
            ("From capacity's return to the first VM", f"{first:.0f} s"),
            ("The agent's peak memory", f"{megabytes(agent, peak=True):.0f} MB"),
        ]
    table((f"{WAITERS} waiters, {5 * TIMEOUT} s", "Result"), rows)
