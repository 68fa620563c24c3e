"""What the report is made from, and the shortages in it with what each cost."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Nodeset
from circuit_agent.daemon.meters import RECORD_EVERY

HOUR = 3600
LOSSES = (What.WAITED, What.KILLED, What.REQUEUED, What.EXTRA)
COSTS_FOR = 86400  # Seconds after a shortage in which a more expensive VM is still put down to it.


class Label(NamedTuple):
    name: str
    pools: str = ""


@dataclass(eq=False)
class Shortage:
    """An outage of a nodeset's own choice. Its alternatives' outages meanwhile are part of it."""

    outage: Record
    losses: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # By one of LOSSES.
    observed: bool = False  # Nothing was acting on it.

    @property
    def start(self) -> float:
        return self.outage.time

    @property
    def end(self) -> float:
        return self.outage.end or self.outage.time

    @property
    def of_stock(self) -> bool:
        return is_stockout(self.outage)


@dataclass(frozen=True)
class History:
    title: str
    start: float
    end: float
    records: Sequence[Record]
    offerings: Mapping[CircuitKey, Nodeset] = field(default_factory=dict)  # Those that are in use today.
    zones: Sequence[str] = ()
    replayed: bool = False
    has_jobs: bool = False  # Whether anything was in a position to count them.
    estimated_probe_time: int = 0

    def label(self, key: CircuitKey) -> Label:
        if offering := self.offerings.get(key):
            return Label(
                key.label.replace(" ", "/", 1), ", ".join(pool.label for pool in offering.pools.values())
            )
        return Label(key.label)

    @cached_property
    def by_what(self) -> defaultdict[str, list[Record]]:
        found = defaultdict(list)
        for record in sorted(self.records, key=lambda record: record.time):
            found[record.what].append(record)
        return found

    @cached_property
    def counts(self) -> defaultdict[str, Counter[CircuitKey]]:
        found = defaultdict[str, Counter[CircuitKey]](Counter)
        for record in self.records:
            found[record.what][record.key] += record.count
        return found

    @cached_property
    def outages(self) -> defaultdict[CircuitKey, list[Record]]:
        """Of every circuit, in order."""
        found = defaultdict(list)
        for outage in self.by_what[What.OUTAGE]:
            found[outage.key].append(outage)
        return found

    @cached_property
    def shortages(self) -> dict[CircuitKey, list[Shortage]]:
        """By nodeset, in order."""
        found = {
            key: [Shortage(outage, observed=self._observed(outage)) for outage in outages]
            for key, outages in self.outages.items()
            if key == key.own_choice and outages
        }
        for what in LOSSES:
            for record in self.by_what[what]:
                _put_down_to(found.get(record.key.own_choice, []), record)
        return found

    def _observed(self, outage: Record) -> bool:
        return self.replayed or any(overlap(outage, watch) for watch in self.by_what[What.OBSERVING])

    @cached_property
    def worked(self) -> defaultdict[CircuitKey, list[float]]:
        """By circuit, times that are within an hour after it gave a VM, in order."""
        found = defaultdict(list)
        for record in self.by_what[What.WORKED]:
            found[record.key].append(record.time)
        return found

    def worked_during(self, key: CircuitKey, shortage: Shortage) -> bool:
        times = self.worked[key]
        gave_a_vm = bisect_left(times, shortage.start) < bisect_right(times, shortage.end + HOUR)
        return gave_a_vm and not self.was_out_during(key, shortage)

    def was_out_during(self, key: CircuitKey, shortage: Shortage) -> bool:
        return bool(during(self.outages[key], shortage.start, shortage.end))


def is_stockout(outage: Record) -> bool:
    return outage.cause in (Cause.STOCKOUT, Cause.DISK)


def overlap(one: Record, other: Record) -> bool:
    return one.time <= (other.end or other.time) and other.time <= (one.end or one.time)


def during(outages: Sequence[Record], start: float, end: float) -> Sequence[Record]:
    """Of one circuit's, which are in order and do not overlap."""
    first = bisect_left(outages, start, key=lambda outage: outage.end or outage.time)
    return outages[first : bisect_right(outages, end, key=lambda outage: outage.time)]


def covered(periods: Iterable[Record], start: float) -> float:
    """The seconds since `start` in which any of them was going on."""
    total, reached = 0.0, start
    for period in sorted(periods, key=lambda period: period.time):
        end = period.end or period.time
        total, reached = total + max(0, end - max(reached, period.time)), max(reached, end)
    return total


def _put_down_to(shortages: Sequence[Shortage], tally: Record) -> None:
    """A tally is of the hour before its time, unless it has an end. The shortages of that time share it."""
    start, end = (
        (tally.time, tally.end) if tally.end else (tally.time // HOUR * HOUR - RECORD_EVERY, tally.time)
    )
    last = bisect_right(shortages, end, key=lambda shortage: shortage.start)
    first = bisect_left(shortages, start, key=lambda shortage: shortage.end)
    shares = {
        shortage: 1 + min(end, shortage.end) - max(start, shortage.start)
        for shortage in shortages[first:last]
    }
    if not shares and last and start - shortages[last - 1].end < COSTS_FOR:
        shares = {shortages[last - 1]: 1}
    whole = sum(shares.values())
    for shortage, share in shares.items():
        shortage.losses[tally.what] += tally.count * share / whole
