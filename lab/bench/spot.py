"""Jobs of one to eight hours, with no checkpoints, on spot VMs that are taken back: the real chooser and its steering.

A VM is taken to be preempted when its zone's trace has no room for it. On-demand always has room.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig, Alternatives
from circuit_agent.machines.prices import list_price
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.launches.choose import RETRY_GAP, Need, choose
from circuit_agent.slurm.preemptions import EARLY, Preemptions
from lab.bench.measure import table
from lab.bench.replayed import EPOCH, LATENCY, Circuits, Zone, by_region, zones_in

MACHINE, REGION = "a3-highgpu-1g", "us-central1"
JOBS = 300  # For each zone.
BOOT, REQUEUE = 90, 150  # Seconds. The second is from a preemption to the job's next launch.
DAY = 86400


class Run(NamedTuple):
    seconds: float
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
    """The job is alone, so it learns only from its own preemptions."""
    by_name = {f"{REGION}-{letter}": zone for letter, zone in zip("abcdef", zones, strict=False)}
    own = Nodeset(name="a", zones=(f"{REGION}-a",), machine_type=MACHINE, spot=True)
    tables = [AlternativeConfig(zones=tuple(by_name)), AlternativeConfig(spot=False)]
    circuits, draw = (
        Circuits([Offering.own_choice(own), *resolve(Original(own), tables)]),
        random.Random(start),
    )
    time, paid, losses, early, need = start, 0.0, 0, list[tuple[float, str]](), Need()
    while True:
        menu, lately = circuits.menu(time), Preemptions(early=tuple(early)).lately(time)
        menu.churn = {one.key: lately[one.name] for one in circuits.offerings}
        if not isinstance(offering := choose(need, menu), Offering):
            time += RETRY_GAP
            continue
        zone, time = by_name[offering.zones[0]], time + draw.uniform(*LATENCY)
        if not offering.spot:
            return Run(time + BOOT + length - start, paid, BOOT + length)
        attempt = circuits.answered(offering, 1, time, made=zone.room(time) > 0 or time > zone.end)
        if attempt.failed:
            need = Need(waits=True, on_demand=need.on_demand, tried=[*need.tried, attempt])
        elif (lasts := _lasts(zone, time, length)) == BOOT + length:
            return Run(time + lasts - start, paid + lasts)
        else:
            early += [(time + lasts, offering.name)] * (lasts < EARLY)
            time, paid, losses = time + lasts + REQUEUE, paid + lasts, losses + 1
            need = Need(on_demand=losses >= Alternatives().after_preemptions)


def run(*paths: Path) -> None:
    spot_price, price = (list_price(MACHINE, REGION, spot=spot) or 0 for spot in (True, False))
    sets = {"Google": zones_in(paths, "*.csv"), "AWS": zones_in(paths, "aws-1-*.json") if paths else []}
    rows = []
    for name, all_zones in sets.items():
        regions = by_region(all_zones)
        homes = [zones[n:] + zones[:n] for zones in regions for n in range(len(zones))]
        draw = random.Random(1)
        jobs = [
            (zones, draw.uniform(EPOCH, zones[0].end - 2 * DAY), draw.uniform(1, 8) * 3600)
            for zones in homes
            for _ in range(JOBS)
        ]
        base = [sum(each) for each in zip(*(on_demand(*job) for job in jobs), strict=True)]
        for label, policy in (
            {"On-demand alone": on_demand, "Spot alone": spot_alone, "capacity-circuit": ours}.items()
            if jobs
            else ()
        ):
            seconds, spot, dear = (sum(each) for each in zip(*(policy(*job) for job in jobs), strict=True))
            cost = (spot * spot_price + dear * price) / (base[2] * price)
            rows.append((f"{name}, {len(jobs):,} jobs", label, f"{seconds / base[0]:.2f}", f"{cost:.2f}"))
    print(f"Spot costs {spot_price / price:.0%} of on-demand, as for {MACHINE} in {REGION}.\n")
    table(("Traces", "Policy", "Time to finish, against on-demand", "Cost, against on-demand"), rows)
