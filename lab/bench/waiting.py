"""An array of --no-requeue tasks sits through an outage, beside the last release and the Toolkit alone."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from lab import released
from lab.bench.measure import killed, megabytes, require, table
from lab.compute import Compute
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

TASKS, TIMEOUT, LAUNCH_TAKES = 1000, 90, 3
ZONE = "us-central1-a"
SETTLED = 60  # Seconds after the first failure. The first launches were sent before anything was known.
LASTS = 4 * TIMEOUT


def _defend(cluster: Cluster, stack: ExitStack, release: Mapping[str, str]) -> int:
    """Returns the agent's process."""
    product = Product(cluster.box, cluster.toolkit_config(), release)
    product.ok("hook", "install")
    if release:
        cluster.toolkit.api.limits.stored_operations = 0  # That one lists them by a field with no index.
    pid = stack.enter_context(product.agent()).popen.pid
    until(lambda: product.status()["agent"]["healthy"], "the first pass", every=1)
    return pid


def _states(cluster: Cluster) -> list[str]:
    return cluster.run("squeue", "--noheader", "--array", "--states=all", "--format=%T").split()


def _a_task_has_a_vm(cluster: Cluster) -> bool:
    """A probe's VM does not count until Slurm has given its node to a task."""
    nodes = (
        cluster.run("squeue", "--noheader", "--states=CF,R", "--format=%N").split()
        if cluster.compute.vms
        else []
    )
    return not cluster.compute.vms.keys().isdisjoint(nodes)


def _outage(release: Mapping[str, str] | None) -> list[object]:
    """With None there is no agent."""
    timers = f"SuspendTime=300 SuspendTimeout=120 ResumeTimeout={TIMEOUT}"
    layout = Layout(
        sizes={"a": TASKS}, timers=timers, placement=False, extra="MinJobAge=3600\nMaxArraySize=2000"
    )
    with ExitStack() as stack:
        compute = stack.enter_context(Compute(LAUNCH_TAKES))
        cluster = stack.enter_context(Cluster(layout, compute))
        agent = None if release is None else _defend(cluster, stack, release)
        compute.run_out(ZONE)
        cluster.submit(f"--array=1-{TASKS}", "--no-requeue")
        began = until(compute.failures, "the stockout", 300)[0].time
        time.sleep(began + LASTS - time.time())
        states = _states(cluster)
        require(len(states) == TASKS, f"Slurm lists {len(states)} of the tasks")
        tries = [launch.time for launch in compute.launches if launch.time > began + SETTLED]
        figures: list[object] = [killed(states), Counter(states)["CONFIGURING"], len(tries)]
        if agent is None:
            return [*figures, "", "", ""]
        compute.run_out(ZONE, room=1)
        until(lambda: _a_task_has_a_vm(cluster), "the first VM", every=0.2)
        asked = next(launch.time for launch in compute.launches if not launch.failed) - LAUNCH_TAKES
        return [*figures, *_waits(tries, time.time() - asked), f"{megabytes(agent, peak=True):.0f} MB"]


def _waits(tries: Sequence[float], from_try_to_task: float) -> list[str]:
    """The mean and the longest. Capacity may return at any moment between two tries, so one sample would be luck."""
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    require(bool(gaps), "nothing was tried while the tasks waited")
    mean = sum(gap * gap / 2 for gap in gaps) / sum(gaps)
    return [f"{to_next_try + from_try_to_task:.0f} s" for to_next_try in (mean, max(gaps))]


def run() -> None:
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        cases = {
            "capacity-circuit": {},
            f"Release {released.VERSION}": released.checkout(Path(folder)),
            "Toolkit alone": None,
        }
        outages = {}
        for name, release in cases.items():
            outages[name] = pool.submit(_outage, release)
            time.sleep(SETTLED)  # Their first launches are most of the work, and would slow each other.
        rows = [[name, *outage.result()] for name, outage in outages.items()]
    headings = (
        "Killed",
        "Hold a node",
        "Requests while they wait",
        "From capacity's return to a task's VM",
        "At worst",
        "Peak memory",
    )
    table((f"{TASKS:,} tasks, {LASTS} s", *headings), rows)
