"""Jobs of one to eight hours, with no checkpoints, on spot VMs that are taken back: the real chooser and its steering.

A VM is taken to be preempted when its zone's trace has no room for it. On-demand always has room.
"""

import random
from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig, Alternatives
from circuit_agent.machines.prices import list_price
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.launches.choose import RETRY_GAP, NoOffering, choose
from circuit_agent.slurm.launches.menu import Need
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.preemptions import EARLY, Preemptions
from lab.bench.measure import table
from lab.bench.replayed import EPOCH, LATENCY, Circuits, Zone, by_region, zones_in

MACHINE, REGION = "a3-highgpu-1g", "us-central1"
JOBS = 300  # For each zone.
BOOT, REQUEUE = 90, 150  # Seconds. The second is from a requeue to the job's next launch.
PATIENCE = 2 * 86400  # Seconds. Each job starts at least this long before its trace ends.


class Run(NamedTuple):
    seconds: float  # Infinite, if it never finished.
    spot_seconds: float = 0
    on_demand_seconds: float = 0


def on_demand(zones: Sequence[Zone], start: float, length: float) -> Run:
    return Run(sum(LATENCY) / 2 + BOOT + length, 0, BOOT + length)


def spot_alone(zones: Sequence[Zone], start: float, length: float) -> Run:
    time, paid = start, 0.0
    while True:
        time = zones[0].next_time(time, 1, has_room=True) + sum(LATENCY) / 2
        lasts = _lasts(zones[0], time, length)
        if lasts == BOOT + length:
            return Run(time + lasts - start, paid + lasts)
        time, paid = time + lasts + REQUEUE, paid + lasts


def _lasts(zone: Zone, time: float, length: float) -> float:
    taken = zone.next_time(time, 1, has_room=False)
    return BOOT + length if taken >= zone.end else min(BOOT + length, taken - time)


def ours(zones: Sequence[Zone], start: float, length: float) -> Run:
    """A batch job, which can be requeued. It is alone, so it learns only from its own preemptions."""
    by_name = {f"{REGION}-{letter}": zone for letter, zone in zip("abcdef", zones, strict=False)}
    own = Nodeset(name="a", zones=(f"{REGION}-a",), machine_type=MACHINE, spot=True)
    tables = [AlternativeConfig(zones=tuple(by_name)), AlternativeConfig(spot=False)]
    circuits, draw = (
        Circuits([Offering.own_choice(own), *resolve(Original(own), tables)]),
        random.Random(start),
    )
    time, paid, losses = start, 0.0, 0
    early: list[tuple[float, str]] = []
    tried: list[Attempt] = []
    while time < start + PATIENCE:
        menu, lately = circuits.menu(time), Preemptions(early=tuple(early)).lately(time)
        menu.churn = {offering.key: lately[offering.name] for offering in circuits.offerings}
        verdict = choose(Need(on_demand=losses >= Alternatives().after_preemptions, tried=tried), menu)
        if verdict is NoOffering.FAIL:
            time, tried = time + REQUEUE, []
            continue
        if not isinstance(verdict, Offering):
            time += RETRY_GAP
            continue
        zone, time = by_name[verdict.zones[0]], time + draw.uniform(*LATENCY)
        if not verdict.spot:
            return Run(time + BOOT + length - start, paid, BOOT + length)
        attempt = circuits.answered(verdict, 1, time, made=zone.room(time) > 0)
        if attempt.failed:
            tried.append(attempt)
        elif (lasts := _lasts(zone, time, length)) == BOOT + length:
            return Run(time + lasts - start, paid + lasts)
        else:
            if lasts < EARLY:
                early.append((time + lasts, verdict.name))
            time, paid, losses, tried = time + lasts + REQUEUE, paid + lasts, losses + 1, []
    return Run(inf, paid)


Policy = Callable[[Sequence[Zone], float, float], Run]
POLICIES: dict[str, Policy] = {
    "On-demand alone": on_demand,
    "Spot alone": spot_alone,
    "capacity-circuit": ours,
}


class Job(NamedTuple):
    zones: Sequence[Zone]  # Its own comes first.
    start: float
    length: float


class Outcome(NamedTuple):
    """Each is against on-demand alone."""

    time: float
    cost: float


def jobs_on(all_zones: Sequence[Zone], for_each_zone: int = JOBS) -> list[Job]:
    homes = [zones[n:] + zones[:n] for zones in by_region(all_zones) for n in range(len(zones))]
    draw = random.Random(1)
    return [
        Job(zones, draw.uniform(EPOCH, zones[0].end - PATIENCE), draw.uniform(1, 8) * 3600)
        for zones in homes
        for _ in range(for_each_zone)
    ]


def spot_share() -> float:
    """Of on-demand's price."""
    spot_price, price = (list_price(MACHINE, REGION, spot=spot) for spot in (True, False))
    if not spot_price or not price:
        raise SystemExit(f"The price list lacks {MACHINE} in {REGION}, on spot or on-demand.")
    return spot_price / price


def measure(policy: Policy, jobs: Sequence[Job]) -> Outcome:
    def total(runs: Sequence[Run]) -> Run:
        return Run(*map(sum, zip(*runs, strict=True)))

    base, found = total([on_demand(*job) for job in jobs]), total([policy(*job) for job in jobs])
    paid = found.spot_seconds * spot_share() + found.on_demand_seconds
    return Outcome(found.seconds / base.seconds, paid / base.on_demand_seconds)


def run(*paths: Path) -> None:
    sets = {"Google": zones_in(paths, "*.csv"), "AWS": zones_in(paths, "aws-1-*.json") if paths else []}
    rows = []
    for name, zones in sets.items():
        if not (jobs := jobs_on(zones)):
            continue
        for label, policy in POLICIES.items():
            outcome = measure(policy, jobs)
            rows.append((f"{name}, {len(jobs):,} jobs", label, f"{outcome.time:.2f}", f"{outcome.cost:.2f}"))
    print(f"Spot costs {spot_share():.0%} of on-demand, as for {MACHINE} in {REGION}.\n")
    table(("Traces", "Policy", "Time to finish, against on-demand", "Cost, against on-demand"), rows)
