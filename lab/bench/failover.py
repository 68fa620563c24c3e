"""Failover and recovery on real Slurm clusters with default timers, side by side.

The breaker and ParallelCluster are written from descriptions of their policies, not run.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median

from lab.bench.measure import table
from lab.compute import Compute
from lab.layout import WITH_FALLBACK, Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

ZONE = "us-central1-a"
PATIENCE = 600
OUTAGE = 200
Policy = Callable[[Cluster, ExitStack], None]


def _nothing(cluster: Cluster, stack: ExitStack) -> None:
    pass


def _ours(cluster: Cluster, stack: ExitStack) -> None:
    stack.enter_context(Product(cluster.box, cluster.config()).agent())


def _blocker(notices_within: float, state: str) -> Policy:
    """Takes the whole nodeset out once it has noticed a failure. No wait ends before the job has moved."""

    def policy(cluster: Cluster, stack: ExitStack) -> None:
        def block() -> None:
            until(cluster.compute.failures, "a failure", every=0.25)
            time.sleep(1 + random.uniform(0, notices_within))
            cluster.update(cluster.layout.hostlist("a"), f"state={state}", "reason=no capacity")

        threading.Thread(target=block, daemon=True).start()

    return policy


# The policy, whether the Toolkit is of the later generation, and the number of trials.
POLICIES: dict[str, tuple[Policy, bool, int]] = {
    "capacity-circuit": (_ours, False, 9),
    "capacity-circuit, Toolkit v1.100.0": (_ours, True, 5),
    "Breaker (as described)": (_blocker(0, "drain"), False, 2),
    "ParallelCluster (as described)": (_blocker(60, "down"), False, 2),
    "Toolkit v1.100.0 (imitated)": (_nothing, True, 1),
    "No circuit": (_nothing, False, 1),
}


def _failover(policy: Policy, later: bool, start: float) -> tuple[float, int]:
    time.sleep(start)  # Two cores cannot start twenty clusters at once.
    sync_every = 30 if policy in (_ours, _nothing) else None  # The sync would undo the others' block.
    layout = Layout(partitions=WITH_FALLBACK, later_toolkit=later, sync_every=sync_every)
    with Compute() as compute, Cluster(layout, compute) as cluster, ExitStack() as stack:
        policy(cluster, stack)
        time.sleep(random.uniform(3, 6))
        compute.run_out(ZONE)
        job = cluster.submit()
        failure = until(compute.failures, "a failure")[0]
        with suppress(TimeoutError):
            until(lambda: "hpc-b-0" in cluster.allocated(job), "the fallback", PATIENCE, every=0.2)
        return min(PATIENCE, time.time() - failure.time), len(compute.failures())


def _recovery(start: float) -> tuple[float, int, int]:
    time.sleep(start)
    with (
        Compute() as compute,
        Cluster(
            Layout(
                partitions=WITH_FALLBACK,
            ),
            compute,
        ) as cluster,
        ExitStack() as stack,
    ):
        _ours(cluster, stack)
        compute.run_out(ZONE)
        job = cluster.submit("-N2", "-p", "only-a")
        time.sleep(OUTAGE)
        compute.restock(ZONE)
        returned = time.time()
        until(lambda: cluster.allocated(job), "the allocation", PATIENCE, every=0.25)
        return time.time() - returned, int(cluster.job(job)["Restarts"]), len(compute.failures()) - 1


def run() -> None:
    starts = iter(range(0, 1000, 6))
    with ThreadPoolExecutor(30) as pool:
        trials = {
            name: [pool.submit(_failover, policy, later, next(starts)) for _ in range(number)]
            for name, (policy, later, number) in reversed(POLICIES.items())
        }
        recoveries = [pool.submit(_recovery, next(starts)) for _ in range(5)]
    rows = []
    for name in POLICIES:
        times, failures = zip(*(trial.result() for trial in trials[name]), strict=True)
        said = f"{median(times):.1f} s" if median(times) < PATIENCE else f"not in {PATIENCE} s"
        spread = f"{min(times):.1f} to {max(times):.1f} s" if len(times) > 1 else ""
        rows.append((name, len(times), said, spread, f"{median(failures):g}"))
    table(("Policy", "Trials", "Stockout to fallback, median", "Range", "Failed launches"), rows)
    results = [
        (f"{wait:.0f} s", requeues, probes) for wait, requeues, probes in (one.result() for one in recoveries)
    ]
    table(
        (f"Two-node job, {OUTAGE} s outage: allocated after capacity returned", "Requeues", "Failed probes"),
        results,
    )
