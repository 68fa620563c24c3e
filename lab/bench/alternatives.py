"""The resume program beside the Toolkit alone: what it costs a healthy launch, and what it saves in an outage."""

import re
import time
from contextlib import ExitStack
from itertools import pairwise
from statistics import median

from lab.bench.measure import table
from lab.compute import Compute, Launch
from lab.defended import HOME, defended
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

TRIALS = 11
JOBS = 100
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
            "A healthy launch, with the resume program": with_ours,
            "From a failure to the next try": [_next_try(ours, product) for _ in range(TRIALS)],
        }
    table(
        ("Until Compute Engine is asked", f"Median of {TRIALS}", "Range"),
        [
            (name, f"{median(its):.2f} s", f"{min(its):.2f} to {max(its):.2f} s")
            for name, its in times.items()
        ],
    )


def _outcome(name: str, cluster: Cluster) -> tuple[object, ...]:
    states = cluster.run("squeue", "--noheader", "--states=all", "--format=%T").split()
    requeued = set(re.findall(r"requeue job (JobId=\d+)", cluster.log()))
    failures = sorted(one.time for one in cluster.compute.failures())
    closest = min(later - earlier for earlier, later in pairwise(failures))
    ran, killed = states.count("COMPLETED"), states.count("NODE_FAIL")
    return name, ran, killed, len(requeued), len(failures), f"{closest:.0f} s"


def _outage() -> None:
    with ExitStack() as stack:
        layouts = [Layout(sizes={"a": JOBS}, extra="MinJobAge=3600") for _ in range(2)]
        alone = stack.enter_context(Cluster(layouts[0], stack.enter_context(Compute())))
        ours, _ = stack.enter_context(defended(layouts[1], stack.enter_context(Compute())))
        clusters = {"Toolkit alone": alone, "With the resume program": ours}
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


def run() -> None:
    _timings()
    _outage()
