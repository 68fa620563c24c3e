"""One nodeset's outages.

Merging every row into a circuit would be ten times slower, so this follows when the policy would open
and close it. A property test ties the two together.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from capacity_circuit.classify import classify
from capacity_circuit.events import Event
from capacity_circuit.history import Record
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.policy import BURST, LAPSE, RECURRING, failing

Row = tuple[str, float, str, str, str]  # Subject, time, cause, zone, text. A plain tuple is the fastest.


@dataclass
class Story:
    subject: str
    outages: int = 0
    seconds: float = 0
    launches: int = 0  # Failed ones, in outages.
    circuit: Circuit = field(default_factory=Circuit)  # As the rows end.

    def follow(self, rows: Iterable[Row], end: float) -> Iterator[Record]:
        """Each outage in these rows, which are in order of time. Its count is its failed launches."""
        first: Row | None = None  # Of the latest outage...
        latest: Row | None = None  # ...and its last failure.
        successes: list[Row] = []  # The first since then, and the last.
        unknown: deque[Row] = deque(maxlen=RECURRING)  # One for each launch.
        out = recurring = False
        launches, counted = 0, 0.0
        for row in rows:
            time, cause = row[1], row[2]
            if out and first and latest and (cause == "success" or time - latest[1] > LAPSE):
                yield self._outage(first, latest, launches, time)
                out, successes = False, [] if cause == "success" else successes
            if cause == "success":
                successes[1:], recurring = [row], False
                continue
            if cause == "unknown":
                if not unknown or time - unknown[-1][1] >= BURST:
                    unknown.append(row)
                if not recurring and len(unknown) == RECURRING:
                    recurring = failing(_circuit([*unknown, row, *successes]))
                if not recurring:
                    continue
            if not out:
                out, first, launches, counted = True, row, 1, time
            elif time - counted >= BURST:
                launches, counted = launches + 1, time
            latest = row
        if out and first and latest:
            yield self._outage(first, latest, launches, end)
        self.circuit = _circuit([*filter(None, (first, latest)), *unknown, *successes])

    def _outage(self, first: Row, latest: Row, launches: int, end: float) -> Record:
        _, start, cause, zone, text = first
        end = min(end, latest[1] + LAPSE)
        self.outages += 1
        self.seconds += end - start
        self.launches += launches
        return Record(start, self.subject, "outage", end, launches, cause, zone, text)


def _circuit(rows: list[Row]) -> Circuit:
    def evidence(row: Row) -> Evidence:
        _, time, cause, zone, text = row
        found = Event(time, classify(text), "replay", zone=zone).evidence("", time)
        return replace(found, cause=Cause(cause))

    return Circuit.of(*map(evidence, rows))
