"""Jobs of one to eight VMs arrive in a region whose zones come and go: the real chooser, beside its peers as described."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from statistics import mean, median

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.launches.choose import RETRY_GAP, Need, choose
from circuit_agent.slurm.ledger import Attempt
from lab.bench.measure import table
from lab.bench.replayed import EPOCH, LATENCY, Circuits, Zone, by_region, zones_in

JOB_EVERY = 1800  # Seconds, on average.
RECALL = 3  # Seconds for the agent to have Slurm call the script for a job that waits.
TOOLKIT_DELAY = (60, 120)
GKE_BACKOFF, GKE_LOOP = (300, 1800), 10


@dataclass(eq=False)
class Job:
    arrived: float
    size: int
    interactive: bool
    tried: list[Attempt] = field(default_factory=list)
    ready: float = inf  # When it had its VMs. A job that was killed never has.


def arrivals(zones: Sequence[Zone]) -> Iterator[Job]:
    """Without those for which the trace never has room again."""
    draw, time = random.Random(zones[0].name), float(EPOCH)
    while (time := time + draw.expovariate(1 / JOB_EVERY)) < zones[0].end:
        job = Job(time, draw.choice([1, 1, 2, 4, 8]), draw.random() < 1 / 3)
        if min(one.next_time(time + 7200, job.size, has_room=True) for one in zones) < zones[0].end - 7200:
            yield job


def oracle(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    for job in jobs:
        job.ready = min(one.next_time(job.arrived, job.size, has_room=True) for one in zones) + draw.uniform(
            *LATENCY
        )
    return 0


def toolkit(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    """With `zones`, Google picks. It is taken always to pick one that has room, and to refuse at once if none has."""
    failed = 0
    for job in jobs:
        time = job.arrived
        while not (found := any(one.room(time) >= job.size for one in zones)) and time < zones[0].end:
            failed += 1
            if job.interactive:
                break
            time += draw.uniform(*TOOLKIT_DELAY)
        job.ready = time + draw.uniform(*LATENCY) if found or not job.interactive else inf
    return failed


def gke(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    """A zone that fails is left alone for five minutes, doubling to thirty. The smallest job goes first."""
    waiting, coming, failed, time = list[Job](), jobs[::-1], 0, float(EPOCH)
    until, backoff = Counter[str](), Counter[str]()
    while waiting or coming:
        next_try = max(time, min(until[one.name] for one in zones)) if waiting else inf
        if coming and coming[-1].arrived <= next_try:
            waiting.append(coming.pop())
            time = max(time, waiting[-1].arrived)
            continue
        zone, job = (
            next(one for one in zones if until[one.name] <= next_try),
            min(waiting, key=lambda one: one.size),
        )
        time = next_try
        if zone.room(time) >= job.size or time > zone.end:
            job.ready, backoff[zone.name] = time + draw.uniform(*LATENCY), 0
            waiting.remove(job)
        else:
            failed, time = failed + 1, time + draw.uniform(*LATENCY) + draw.uniform(0, GKE_LOOP)
            backoff[zone.name] = min(max(GKE_BACKOFF[0], 2 * backoff[zone.name]), GKE_BACKOFF[1])
            until[zone.name] = int(time) + backoff[zone.name]
    return failed


def ours(zones: Sequence[Zone], jobs: list[Job], draw: random.Random) -> int:
    own = Nodeset(name="a", zones=(zones[0].name,))
    others = resolve(Original(own), [AlternativeConfig(zones=tuple(one.name for one in zones[1:]))])
    circuits, by_name = Circuits([Offering.own_choice(own), *others]), {one.name: one for one in zones}
    waiting, coming, failed, time = list[Job](), jobs[::-1], 0, float(EPOCH)
    asked = list[tuple[float, bool, Offering, Job]]()
    while waiting or coming or asked:
        menu = circuits.menu(time)
        for _, _, offering, job in asked:
            menu.take(offering, job.size)
        for job in sorted(waiting, key=lambda one: (one.size >= (menu.own.refused or inf), one.arrived)):
            if isinstance(verdict := choose(Need(job.size, waits=True, tried=job.tried), menu), Offering):
                zone = by_name[verdict.zones[0]]
                made = zone.room(time) >= job.size or time > zone.end
                heapq.heappush(asked, (time + draw.uniform(*LATENCY), made, verdict, job))
                menu.take(verdict, job.size)
                waiting.remove(job)
        due = [one.next_probe or 0 for one in menu.decisions.values()]
        recall = min([time + RETRY_GAP, *(one + RECALL for one in due if one > time)]) if waiting else inf
        time = min(recall, asked[0][0] if asked else inf, coming[-1].arrived if coming else inf)
        if coming and coming[-1].arrived == time:
            waiting.append(coming.pop())
        elif asked and asked[0][0] == time:
            _, made, offering, job = heapq.heappop(asked)
            job.tried = [*job.tried[-5:], circuits.answered(offering, job.size, time, made=made)]
            job.ready, failed = time, failed + (not made)
            waiting += [job] * (not made)
    return failed


POLICIES = {
    "An oracle": oracle,
    "capacity-circuit": ours,
    "Cluster Toolkit with `zones`": toolkit,
    "GKE's back-off (as described)": gke,
}


def run(*paths: Path) -> None:
    regions = [zones for zones in by_region(zones_in(paths, "*.csv")) if len(zones) > 1]
    homes = [zones[n:] + zones[:n] for zones in regions for n in range(len(zones))]
    rows, least = [], 0.0
    for name, policy in POLICIES.items():
        jobs, failed = list[Job](), 0
        for zones in homes:
            jobs += (its := list(arrivals(zones)))
            failed += policy(zones, its, random.Random(1))
        waits = [job.ready - job.arrived for job in jobs if not job.interactive]
        least = least or mean(waits)
        killed = sum(job.ready == inf for job in jobs)
        rows.append(
            (
                name,
                killed,
                f"{mean(waits):,.0f} s",
                f"{mean(waits) / least:.2f}",
                f"{median(waits):.0f} s",
                f"{failed:,}",
            )
        )
    print(
        f"{len(jobs):,} jobs, with each of {len(homes)} zones as home in turn. Waits are those of batch jobs.\n"
    )
    table(
        ("Policy", "Jobs killed", "Mean wait", "Times the oracle's", "Median wait", "Failed launches"), rows
    )
