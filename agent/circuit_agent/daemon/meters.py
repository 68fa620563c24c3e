"""Adding up the time that jobs wait and VMs run, and noting when the agent was there to see it. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from capacity_circuit.history import Record, Tally, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause
from capacity_circuit.report import SILENCE
from circuit_agent.base.reconciler import Observation

# In seconds.
RECORD_EVERY = 300
LONGEST_WATCH = 86400


@dataclass(frozen=True)
class Meters:
    NAME: ClassVar[str] = "meters 1"

    read_at: float = 0
    gauges: tuple[Tally, ...] = ()  # As of then.
    seconds: tuple[Tally, ...] = ()  # Not yet in the history...
    recorded_at: float = 0  # ...which has all that came before this.
    mode: What = What.ACTING
    watching_since: float = 0

    def with_more(self, seconds: Iterable[Tally]) -> "Meters":
        return replace(self, seconds=_summed([*self.seconds, *seconds]))

    def records(self, cluster: str) -> list[Record]:
        """What the history does not have yet. The watch replaces its own earlier record."""
        watch = Record(self.watching_since, CircuitKey.of_nodeset(cluster, "-"), self.mode, self.read_at)
        return [watch, *tally_records(self.seconds, cluster, self.read_at)] if self.read_at else []


def tally_records(tallies: Iterable[Tally], cluster: str, now: float) -> list[Record]:
    return [
        Record(now, CircuitKey.of_nodeset(cluster, name), what, count=n) for name, what, n in _summed(tallies)
    ]


def successes(observation: Observation) -> list[Tally]:
    """The report advises only what has been seen to work."""
    return [
        Tally(nodeset.name, What.WORKED)
        for nodeset, event in observation.events
        if event.diagnosis.cause is Cause.SUCCESS
    ]


def _summed(tallies: Iterable[Tally]) -> tuple[Tally, ...]:
    totals = Counter[tuple[str, What]]()
    for name, what, number in tallies:
        totals[name, what] += number
    return tuple(Tally(*key, min(number, 10**9)) for key, number in totals.items() if number)


def advance(
    before: Meters, gauges: Iterable[Tally], mode: What, cluster: str, now: float
) -> tuple[Meters, list[Record]]:
    """Time for which the agent was away is not counted."""
    unbroken = 0 <= now - before.read_at < SILENCE and mode is before.mode
    if not unbroken:
        return Meters(now, _summed(gauges), (), now, mode, now), before.records(cluster)
    elapsed = round(now) - round(before.read_at)
    seconds = _summed(
        [*before.seconds, *(one._replace(number=one.number * elapsed) for one in before.gauges)]
    )
    after = Meters(now, _summed(gauges), seconds, before.recorded_at, mode, before.watching_since)
    if now - before.recorded_at < RECORD_EVERY:
        return after, []
    since = before.watching_since if now - before.watching_since < LONGEST_WATCH else now
    return Meters(now, after.gauges, (), now, mode, since), after.records(cluster)
