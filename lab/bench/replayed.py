"""What the benchmarks over traces share: how much room each zone has, and the real chooser in simulated time."""

import csv
import json
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path

from capacity_circuit.decision import Decision
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.offering import Offering
from capacity_circuit.policy import Circumstances, Prober, decide
from circuit_agent.slurm.launches.menu import Menu
from circuit_agent.slurm.ledger.records import Attempt

EPOCH = 1_800_000_000
LATENCY = (7, 24)  # Seconds for a launch to end.
STOCKOUT = "ZONE_RESOURCE_POOL_EXHAUSTED"


class Zone:
    """Each change is moved by a seeded part of a tick, so that no timer is in step with it."""

    def __init__(self, name: str, ticks: Sequence[int], gap: float) -> None:
        shift = random.Random(name)
        changes = [n for n, room in enumerate(ticks) if n == 0 or room != ticks[n - 1]]
        self.name, self.end = name, EPOCH + len(ticks) * gap
        self.times = [EPOCH + (n and n + shift.random()) * gap for n in changes]
        self.rooms = [ticks[n] for n in changes]

    def room(self, time: float) -> int:
        return self.rooms[bisect_right(self.times, time) - 1]

    def next_time(self, time: float, size: int, *, has_room: bool) -> float:
        """When it first has room for so many VMs, or first lacks it. The trace's end, if it never does."""
        first = bisect_right(self.times, time) - 1
        later = (n for n in range(first, len(self.times)) if (self.rooms[n] >= size) == has_room)
        return next((max(time, self.times[n]) for n in later), max(time, self.end))


def read_zones(path: Path) -> list[Zone]:
    """A CSV file has a column of times and one for each zone. A JSON file has one zone."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".json":
            trace = json.loads(text)
            return [Zone(path.stem, trace["data"], float(trace["metadata"]["gap_seconds"]))]
        names, *rows = filter(None, csv.reader(text.splitlines()))
        gap = (datetime.fromisoformat(rows[1][0]) - datetime.fromisoformat(rows[0][0])).total_seconds()
        return [Zone(name, [int(row[n]) for row in rows], gap) for n, name in enumerate(names) if n]
    except (LookupError, TypeError, ValueError) as error:
        raise SystemExit(f"{path} is not a trace: {error!r}") from None


def zones_in(paths: Sequence[Path], pattern: str) -> list[Zone]:
    """With no path, three made-up zones of one region."""
    files = [file for path in paths for file in (sorted(path.glob(pattern)) if path.is_dir() else [path])]
    if paths:
        return [zone for file in files for zone in read_zones(file)]
    draw = random.Random(1)
    runs = [[[draw.choice([0, 2, 16, 16])] * draw.randint(1, 30) for _ in range(130)] for _ in "abc"]
    return [
        Zone(f"us-central1-{letter}", list(chain(*its))[:1500], 600)
        for letter, its in zip("abc", runs, strict=True)
    ]


def by_region(zones: Sequence[Zone]) -> list[list[Zone]]:
    """A zone's name is its region's and a letter: us-central1-a at Google, and us-east-1a at AWS."""
    found = defaultdict(list)
    for zone in zones:
        found[zone.name[:-1]].append(zone)
    return list(found.values())


@dataclass
class Circuits:
    """A nodeset's offerings, with the real policy."""

    offerings: Sequence[Offering]
    evidence: dict[str, Circuit] = field(default_factory=lambda: defaultdict(Circuit))
    region_out: dict[str, bool] = field(default_factory=dict)

    def answered(
        self, offering: Offering, size: int, time: float, *, made: bool, regional: bool = False
    ) -> Attempt:
        self.region_out[offering.name] = regional and not made
        cause = Cause.SUCCESS if made else Cause.STOCKOUT
        self.evidence[offering.name] |= Circuit.of(
            Evidence(time // 1, cause, 1 if made else size, text=STOCKOUT)
        )
        return Attempt(
            "", "a", offering.key, "", time, answered=time, cause=cause, text=STOCKOUT * (not made)
        )

    def menu(self, time: float) -> Menu:
        decisions: dict[str, Decision] = {}
        for name in (offering.name for offering in self.offerings):
            circumstances = Circumstances(region_out=self.region_out.get(name, False))
            decisions[name] = decide(self.evidence[name], time, Prober(name, circumstances=circumstances))
        return Menu(self.offerings, decisions, time)
