"""How soon a VM comes, and how much is asked of Google for it, beside the Toolkit alone."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from lab.bench.measure import cpu_seconds, megabytes, require, table
from lab.compute import Compute
from lab.http import Request, Response
from lab.layout import Layout
from lab.product import Product
from lab.slurm import Cluster
from lab.wait import until

ZONES = [f"us-central1-{letter}" for letter in "abcf"]
LAUNCH_TAKES, STOCKOUT_TAKES = 4, 15
LARGE_ARRAYS = "MaxArraySize=10001\nSchedulerParameters=default_queue_depth=5000,max_sched_time=20"


@contextmanager
def _cluster(layout: Layout, *allowed: str, hook: bool) -> Iterator[tuple[Cluster, int]]:
    """Also gives the agent's process, or 0."""
    with Compute(LAUNCH_TAKES) as compute, Cluster(replace(layout, placement=False), compute) as cluster:
        if not hook:
            yield cluster, 0
            return
        config = cluster.toolkit_config(f"[alternatives]\nallow = {list(allowed)}")
        product = Product(cluster.box, config, {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
        product.ok("hook", "install")
        with product.agent() as agent:
            until(
                lambda: all(
                    row["alternatives"] for row in json.loads(product.ok("status", "--json"))["nodesets"]
                ),
                "alternatives",
                every=1,
            )
            yield cluster, agent.popen.pid


def _launches_asked(cluster: Cluster) -> list[float]:
    """The time of each bulkInsert from now on, with those that are refused."""
    times = []

    def count(request: Request, answer: Callable[[], Response]) -> Response:
        if "bulkInsert" in request.url:
            times.append(time.time())
        return answer()

    cluster.toolkit.api.fault = count
    return times


def _seconds_until(condition: Callable[[], object], began: float, patience: float) -> str:
    try:
        until(condition, "it", patience, every=0.2)
    except TimeoutError:
        return f"not in {patience} s"
    return f"{time.time() - began:.0f} s"


def _far_down_the_list(hook: bool, regional_refusal_takes: float) -> str:
    with _cluster(Layout(sizes={"a": 2}, spot=("a",)), "zones", "machines", "on-demand", hook=hook) as (
        cluster,
        _,
    ):
        compute, asked = cluster.compute, _launches_asked(cluster)
        compute.failure_takes, cluster.toolkit.api.regional_refusal_takes = (
            STOCKOUT_TAKES,
            regional_refusal_takes,
        )
        for zone in ZONES[:-1]:
            compute.run_out(zone)
        compute.run_out(ZONES[-1], of=lambda shape: shape.spot)
        cluster.submit("--time=5", "--no-requeue")
        took = _seconds_until(lambda: compute.vms, until(lambda: asked, "the first request")[0], 240)
        return f"{took}, {len(compute.failures())} failed"


def _after_a_preemption(hook: bool) -> str:
    with _cluster(Layout(sizes={"a": 2}, spot=("a",), sync_every=30), "zones", hook=hook) as (cluster, _):
        compute, job = cluster.compute, cluster.submit()
        compute.deletion_takes = 5
        until(lambda: cluster.job(job)["JobState"] == "RUNNING", "the job", every=1)
        cluster.toolkit.api.stop(*cluster.allocated(job))
        return _seconds_until(lambda: compute.launches[1:], time.time(), 330)


def _rate_limited(hook: bool) -> str:
    with _cluster(Layout(sizes={"a": 100}), "zones", hook=hook) as (cluster, _):
        limits, asked = cluster.toolkit.api.limits, _launches_asked(cluster)
        limits.launches = 0
        cluster.submit("--array=1-100")
        until(lambda: asked, "the first request")
        time.sleep(120)
        return str(len(asked))


def _scripts_megabytes(cluster: Cluster) -> float:
    total = 0.0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError, IndexError):  # It has just ended.
            if f"{cluster.toolkit.home}/resume.py".encode() in path.read_bytes().split(b"\0")[:2]:
                total += megabytes(int(path.parent.name))
    return total


def _region_out(hook: bool) -> tuple[str, str, str]:
    """Measured in the third and fourth minutes, apart from the memory."""
    names = [f"n{number}" for number in range(20)]
    layout = Layout(
        sizes=dict.fromkeys(names, 10),
        partitions={name: name for name in names},
        spot=tuple(names),
        zone_letters=dict.fromkeys(names, "a"),
    )
    with _cluster(layout, "zones", "machines", "on-demand", hook=hook) as (cluster, agent):
        asked, peak = _launches_asked(cluster), 0.0
        for zone in ZONES:
            cluster.compute.run_out(zone)
        for name in names:
            cluster.submit(f"--partition={name}", "--time=60", "--array=1-5")
        for _ in range(2):
            began, before, used = time.time(), len(asked), agent and cpu_seconds(agent)
            while time.time() < began + 120:
                peak = max(peak, _scripts_megabytes(cluster))
                time.sleep(1)
        require(len(asked) > before and peak, "nothing was tried while the jobs waited")
        share = f"{(cpu_seconds(agent) - used) / 120:.0%} of a core" if agent else ""
        return f"{(len(asked) - before) / 2:.0f}", share, f"{peak:.0f} MB"


def _healthy_burst(hook: bool, tasks: int) -> float:
    with _cluster(Layout(sizes={"a": tasks}, sync_every=None, extra=LARGE_ARRAYS), "zones", hook=hook) as (
        cluster,
        _,
    ):
        compute, limits, asked = cluster.compute, cluster.toolkit.api.limits, _launches_asked(cluster)
        limits.launches = limits.other_requests = 10 * tasks
        compute.mute_zones.update(ZONES)
        cluster.submit(f"--array=1-{tasks}")
        until(lambda: len(compute.vms) == tasks, "every VM", 300)
        return max(launch.time for launch in compute.launches) - asked[0]


def _cancelled_in_googles_queue() -> str:
    with _cluster(Layout(sizes={"a": 300}), "flex-start", hook=True) as (cluster, _):
        api = cluster.toolkit.api
        cluster.compute.run_out(ZONES[0])
        array = cluster.submit("--array=1-300", "--time=60")
        until(lambda: len(api.queued) >= 300, "the requests", 400)
        began = time.time()
        cluster.run("scancel", f"{array}_[1-20]")
        return _seconds_until(lambda: len(set(api.deleted)) >= 20, began, 200)


def run() -> None:
    waits: dict[str, Callable[[bool], str]] = {
        "Only on-demand in the last zone has room": lambda hook: _far_down_the_list(hook, 0),
        f"The same, if a regional refusal takes {STOCKOUT_TAKES} s too": lambda hook: _far_down_the_list(
            hook, STOCKOUT_TAKES
        ),
        "From a preemption to the job's next VM": _after_a_preemption,
        "Requests in two minutes of rate limiting, for 100 tasks": _rate_limited,
    }
    # These mostly wait, so they share the machine. The bursts have it to themselves.
    with ThreadPoolExecutor(12) as pool:
        cases = {name: pool.map(case, (True, False)) for name, case in waits.items()}
        region, cancelled = pool.map(_region_out, (True, False)), pool.submit(_cancelled_in_googles_queue)
        rows = [(name, *figures) for name, figures in cases.items()]
        names = (
            "bulkInserts a minute, with 20 nodesets and the region out",
            "The agent's processor time then",
            "The scripts' peak memory then",
        )
        rows += zip(names, *region, strict=True)
        rows.append(("Cancelling 20 of 300 flex-start requests", cancelled.result(), ""))
    for tasks in (1000, 4000):
        name = f"{tasks:,} healthy tasks, from the first request to the last VM"
        rounds = [(_healthy_burst(True, tasks), _healthy_burst(False, tasks)) for _ in range(3)]
        rows.append((name, *(f"{median(times):.1f} s" for times in zip(*rounds, strict=True))))
    table(("Case", "capacity-circuit", "Toolkit alone"), rows)
