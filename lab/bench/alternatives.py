"""The hook beside the Toolkit alone: what it costs a healthy launch, and what it saves in an outage."""

import re
import time
from contextlib import ExitStack
from itertools import pairwise
from statistics import median

from lab.bench.measure import killed, table
from lab.compute import Compute, Launch
from lab.defended import AWAY, HOME, defended
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

TRIALS = 21
JOBS = 100
TASKS, FAILING = 200, 2000
LAUNCH_TAKES = 4
JOB_EVERY = 3  # Seconds.
LAST_JOBS_END_WITHIN = 60


def _launches_of_a_job(cluster: Cluster) -> list[Launch]:
    launches = cluster.compute.launches
    before = len(launches)
    cluster.submit()
    until(lambda: any(not one.failed for one in launches[before:]), "a VM")
    time.sleep(3)  # So that its boot does not compete with the next launch.
    return launches[before:]


def _start(cluster: Cluster) -> float:
    """From Slurm's call to the request that Compute Engine gets."""
    (launch,) = _launches_of_a_job(cluster)
    return launch.shape.asked_at - cluster.toolkit.called_at[launch.nodes[0]]


def _next_try(cluster: Cluster, product: Product) -> float:
    product.ok("close", "a")  # Or the empty zone would be skipped.
    time.sleep(3)
    failure, success = _launches_of_a_job(cluster)
    return success.shape.asked_at - failure.time


def _timings() -> None:
    with ExitStack() as stack:
        layouts = [Layout(sizes={"a": 2 * TRIALS}, sync_every=None) for _ in range(2)]
        alone = stack.enter_context(Cluster(layouts[0], stack.enter_context(Compute())))
        ours, product = stack.enter_context(defended(layouts[1], stack.enter_context(Compute())))
        without, with_ours = zip(*[(_start(alone), _start(ours)) for _ in range(TRIALS)], strict=True)
        ours.compute.run_out(HOME)
        times = {
            "A healthy launch, Toolkit alone": without,
            "A healthy launch, with the hook": with_ours,
            "From a failure to the next try": [_next_try(ours, product) for _ in range(TRIALS)],
        }
    table(
        ("Until Compute Engine is asked", f"Median of {TRIALS}", "Range"),
        [
            (name, f"{median(its):.3f} s", f"{min(its):.3f} to {max(its):.3f} s")
            for name, its in times.items()
        ],
    )


def _outcome(name: str, cluster: Cluster) -> tuple[object, ...]:
    states = cluster.run("squeue", "--noheader", "--states=all", "--format=%T").split()
    requeued = set(re.findall(r"requeue job (JobId=\d+)", cluster.log()))
    failures = sorted(one.time for one in cluster.compute.failures())
    closest = min(later - earlier for earlier, later in pairwise(failures))
    return name, states.count("COMPLETED"), killed(states), len(requeued), len(failures), f"{closest:.0f} s"


def _outage() -> None:
    with ExitStack() as stack:
        layouts = [Layout(sizes={"a": JOBS}, extra="MinJobAge=3600") for _ in range(2)]
        alone = stack.enter_context(Cluster(layouts[0], stack.enter_context(Compute())))
        ours, _ = stack.enter_context(defended(layouts[1], stack.enter_context(Compute())))
        clusters = {"Toolkit alone": alone, "With the hook": ours}
        for cluster in clusters.values():
            cluster.compute.run_out(HOME)
        for number in range(JOBS):
            for cluster in clusters.values():
                if number % 3:
                    cluster.submit(run="true")
                else:
                    stack.enter_context(cluster.spawn("srun", "true"))
            time.sleep(JOB_EVERY)
        time.sleep(LAST_JOBS_END_WITHIN)
        rows = [_outcome(name, cluster) for name, cluster in clusters.items()]
    table((f"{JOBS} jobs", "Ran", "Killed", "Requeued", "Failed launches", "Least time between those"), rows)


def _burst() -> tuple[str, str]:
    """From the first request to the last VM."""
    layout = Layout(sizes={"a": TASKS}, sync_every=None)
    with Compute(LAUNCH_TAKES) as compute, defended(layout, compute) as (cluster, _):
        compute.mute_zones.add(AWAY)
        compute.run_out(HOME)
        cluster.submit(f"--array=1-{TASKS}")
        until(lambda: len(compute.vms) == TASKS, "every VM")
        took = max(one.time for one in compute.launches) - min(one.shape.asked_at for one in compute.launches)
    return (
        f"{TASKS} array tasks meet a new stockout, and have their VMs",
        f"{took:.1f} s, or {took / LAUNCH_TAKES:.1f} launches' time",
    )


def _failures_told(cluster: Cluster) -> float:
    """From Google's answer until Slurm has set the last node DOWN."""
    for zone in (HOME, AWAY):
        cluster.compute.run_out(zone)
    cluster.update(cluster.layout.hostlist("a"), "state=power_up")
    until(lambda: cluster.log().count("state set to DOWN") >= FAILING, "the failures", every=0.05)
    return time.time() - max(one.time for one in cluster.compute.launches)


def _many_failures() -> tuple[str, str]:
    alone, ours = [], []
    for _ in range(3):
        with Compute() as compute, Cluster(Layout(sizes={"a": FAILING}, sync_every=None), compute) as cluster:
            alone.append(_failures_told(cluster))
        with (
            Compute() as compute,
            defended(Layout(sizes={"a": FAILING}, sync_every=None), compute) as (cluster, _product),
        ):
            ours.append(_failures_told(cluster))
    return (
        f"{FAILING:,} failures reach Slurm, median of 3",
        f"{median(ours):.2f} s, and {median(alone):.2f} s with the Toolkit alone",
    )


def run() -> None:
    _timings()
    table(("Case", "Result"), [_burst(), _many_failures()])
    _outage()
