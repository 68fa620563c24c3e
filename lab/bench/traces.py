"""The real policy in simulated time, on availability traces, beside its peers' policies as described.

A job is always waiting, and launches are made one at a time. A trace is
{"metadata": {"gap_seconds": N}, "data": [VMs available at each tick]}.
"""

import json
import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from math import inf
from pathlib import Path

from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.policy import decide
from lab.bench.chart import bars
from lab.bench.measure import table

EPOCH = 1_800_000_000
DEMAND = 60  # Seconds from one successful launch to the next job's.
LATENCY = (7, 24)  # Seconds for a launch to end.
PASS = 2  # Seconds for the agent and Slurm to start a probe that is due.
PROBE_MINUTES = 3  # Assumed: the boot and deletion of a probe's VM that no job takes.
# When the last launch ended and whether it failed -> when the next starts, and whether it is a jobless probe.
Policy = Callable[[float, bool], tuple[float, bool]]


def _ours() -> Policy:
    circuit = Circuit()

    def policy(time: float, failed: bool) -> tuple[float, bool]:
        nonlocal circuit
        circuit |= Circuit.of(Evidence(time // 1, Cause.STOCKOUT if failed else Cause.SUCCESS))
        decision = decide(circuit, time)
        if decision.allowance == 0:  # Only this keeps jobs off the nodeset.
            return (decision.next_probe or inf) + PASS, True
        return time + DEMAND, False

    return policy


def _timer(first: float, longest: float = 0) -> Callable[[], Policy]:
    def make() -> Policy:
        wait = 0.0

        def policy(time: float, failed: bool) -> tuple[float, bool]:
            nonlocal wait
            wait = min(max(first, 2 * wait), longest or first) if failed else 0
            return time + (wait or DEMAND), False

        return policy

    return make


POLICIES = {
    "capacity-circuit": _ours,
    "Toolkit v1.100.0 (90 s delay)": _timer(90),
    "No circuit (121 s delay)": _timer(121),
    "Karpenter (180 s)": _timer(180),
    "ParallelCluster (600 s)": _timer(600),
    "Breaker (300 s doubling to 1,800)": _timer(300, 1800),
}


def edges(path: Path, seed: int = 1) -> list[float]:
    """The times at which outages start and end, each moved by part of a tick so that no timer is in step."""
    try:
        trace = json.loads(path.read_text(encoding="utf-8-sig"))
        gap, ticks = float(trace["metadata"]["gap_seconds"]), [available > 0 for available in trace["data"]]
    except (ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is not a trace with metadata.gap_seconds and data: {error}") from None
    shift, found, tick = random.Random(seed), [], 0
    for up, run in groupby(ticks):
        if tick or not up:
            found.append(EPOCH + (tick + shift.random()) * gap)
        tick += len(list(run))
    return found[: len(found) // 2 * 2]


def generated(seed: int, outages: int = 300) -> list[float]:
    """Log-normal outages and gaps, with medians of half an hour and of an hour."""
    draw, found = random.Random(seed), [float(EPOCH)]
    for number in range(2 * outages):
        found.append(found[-1] + draw.lognormvariate(7.5 if number % 2 else 8.2, 1.3))
    return found[1:]


def simulate(outages: list[float], policy: Policy) -> Counter[str]:
    latency, tally = random.Random(1), Counter[str](outages=len(outages) // 2)
    used: dict[
        int, float
    ] = {}  # By the edge that began a time of capacity: its first launch that served a job.
    time, probe, finish = outages[0] - 600, False, outages[-1] + 3600
    while time < finish:
        passed = bisect_right(outages, time)
        failed = passed % 2 == 1
        tally.update(bounced=failed and not probe, probes=probe, booted=probe and not failed)
        next_time, next_is_probe = policy(time + latency.uniform(*LATENCY), failed)
        # A job takes a probe's VM only if the policy lets jobs in once it has heard of that VM.
        if not (probe and next_is_probe):
            used.setdefault(passed - 1, time)
        time, probe = next_time, next_is_probe
    # Capacity that came and went with no such launch was unused for as long as it lasted.
    changes = [*outages, finish]
    tally["unused"] = round(
        sum(used.get(end, changes[end + 1]) - changes[end] for end in range(1, len(outages), 2))
    )
    return tally


def run(*paths: Path) -> None:
    files = [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    traces = (
        [found for file in files if (found := edges(file))]
        if paths
        else [generated(seed) for seed in range(3)]
    )
    if not traces:
        raise SystemExit("Those traces have no outage.")
    rows, chart = [], {}
    for name, make in POLICIES.items():
        tally = sum((simulate(trace, make()) for trace in traces), Counter[str]())
        bounced, unused, probes, booted = (
            tally[key] / tally["outages"] for key in ("bounced", "unused", "probes", "booted")
        )
        rows.append(
            (name, f"{bounced:.2f}", f"{unused:.0f} s", f"{probes:.0f}", f"{booted * PROBE_MINUTES:.1f}")
        )
        chart[name] = unused, f"{unused:.0f} s; {bounced:.1f} bounced"
    print(
        f"{tally['outages']:,} outages in {len(traces)} {'traces' if paths else 'generated traces'}. For each outage:\n"
    )
    table(("Policy", "Jobs bounced", "Capacity unused", "Probes", "Probe VM-minutes, at most"), rows)
    bars("recovery", "For each outage: returned capacity left unused, and jobs bounced", chart)
