"""One nodeset's outages, as the policy finds them in its events."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from capacity_circuit.classify import classify
from capacity_circuit.decision import Decision
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.policy import decide
from capacity_circuit.tracks import BURST, LAPSE
from capacity_circuit.transitions import outage_record, transitions

# Nodeset, time, cause, zone, text, and whether it is about registration. A plain tuple is the fastest.
Sighting = tuple[str, float, str, str, str, bool]
_MOST_DEFERRED = 1000


class ReplayedNodeset:
    def __init__(self, name: str) -> None:
        self.name, self.key = name, CircuitKey.of_replayed(name)
        self.outages = 0
        self.seconds = 0.0
        self.launches = 0  # Failed ones, from the opening of the circuit on.
        self.circuit = Circuit()
        self._decision = Decision()
        self._recorded_launches = 0

    def follow(self, rows: Iterable[Sighting], end: float) -> Iterator[Record]:
        """Each outage in these rows, which are in order of time. Its count is its failed launches."""
        deferred: list[Sighting] = []
        counted = 0.0
        for row in rows:
            time, cause, before = row[1], row[2], self._decision.outage
            # Deciding is slow. A row that only prolongs the situation is merged later, with others like it.
            if before:
                last_failure = deferred[-1][1] if deferred else before.last
                prolongs = (cause, row[5]) == (
                    before.evidence.cause,
                    before.evidence.registration,
                ) and time - last_failure <= LAPSE
            else:
                prolongs = cause == "success"
            if prolongs and len(deferred) < _MOST_DEFERRED:
                deferred.append(row)
            else:
                yield from self._merge(deferred)
                yield from self._merge([row])
                deferred = []
            first = self.launches == self._recorded_launches
            if self._decision.outage and cause != "success" and (first or time - counted >= BURST):
                self.launches, counted = self.launches + 1, time
        yield from self._merge(deferred)
        if self._decision.outage:
            yield self._counted(outage_record(self.key, self._decision.outage, end))

    def _merge(self, rows: list[Sighting]) -> Iterator[Record]:
        if not rows:
            return
        self.circuit |= Circuit.of(*map(_evidence, rows))
        now = rows[-1][1]
        before, self._decision = self._decision, decide(self.circuit, now)
        for transition in transitions(self.key, before, self._decision, now):
            if transition.ended:
                yield self._counted(transition.ended)

    def _counted(self, outage: Record) -> Record:
        self.outages += 1
        self.seconds += outage.seconds
        launches, self._recorded_launches = self.launches - self._recorded_launches, self.launches
        return replace(outage, count=launches)


def _evidence(row: Sighting) -> Evidence:
    _, time, cause, zone, text, registration = row
    known, zones_available, quota = _details(cause, text)
    return Evidence(
        time, known, 1, zones_available, quota, text, zone[:63], "replay", registration=bool(registration)
    )


@lru_cache(maxsize=256)
def _details(cause: str, text: str) -> tuple[Cause, tuple[str, ...], str]:
    diagnosis = classify(text)
    return Cause(cause), diagnosis.zones_available, diagnosis.quota
