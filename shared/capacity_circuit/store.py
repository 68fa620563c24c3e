"""What the two stores have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter

from capacity_circuit.history import Record
from capacity_circuit.keys import OUTSIDE, CircuitKey
from capacity_circuit.model import Circuit, Time
from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.transitions import Transition, transitions

CIRCUIT = TypeAdapter(Circuit)
RECORD = TypeAdapter(Record)


@dataclass(frozen=True)
class _Stored(Circuit):
    decided: Time = 0  # When it was written. Transitions up to then have been told.


_STORED = TypeAdapter(_Stored)


class Merge(NamedTuple):
    after: Circuit
    transitions: list[Transition]
    json: str | None  # What to store, unless that is there already.

    @property
    def ended(self) -> list[Record]:
        return [one.ended for one in self.transitions if one.ended]


class Store(Protocol):
    def circuits(self) -> dict[CircuitKey, Circuit]: ...

    def changed_since(self, since: float) -> dict[CircuitKey, Circuit]:
        """The circuits that have been written since then, and maybe more."""

    def merge(self, key: CircuitKey, circuit: Circuit, now: float) -> Merge:
        """Merge atomically, and record the outages that have ended."""

    def reports(self) -> dict[str, Report]:
        """Each cluster's latest report."""

    def register(self, report: Report) -> None:
        """Keep a report, unless its cluster has sent a later one."""

    def record(self, records: Iterable[Record], now: float) -> None: ...

    def history(self, since: float) -> list[Record]:
        """Those that had not ended by then, oldest first."""


def merged(key: CircuitKey, json: str | None, circuit: Circuit, now: float) -> Merge:
    """Add to a stored circuit. Time alone brings transitions too, so adding nothing is worth while."""
    stored = _STORED.validate_json(json) if json else _Stored()
    before = Circuit(*stored.tracks)
    after, decided = before | circuit, stored.decided or before.last
    now = max(now, decided)
    moments = [(before, decided), (after, now)]
    if before.last < after.last < now:
        # Evidence can come days late, as a dead letter does. It is judged at its own time first.
        moments[:1] = [(before, min(decided, after.last)), (after, after.last)]
    decisions = [(decide(*moment), moment[1]) for moment in moments]
    if key.kind == OUTSIDE:  # Other people's stockouts are no cluster's outages.
        decisions = []
    found = [one for (old, _), (new, time) in pairwise(decisions) for one in transitions(key, old, new, time)]
    if after == before and not found:
        return Merge(after, [], None)
    text = _STORED.dump_json(_Stored(**vars(after), decided=now), exclude_defaults=True).decode()
    return Merge(after, found, text)


def registration(report: Report) -> str:
    """A report as it is stored. Its circuits and records have places of their own."""
    return report.model_dump_json(exclude={"circuits", "records"})
