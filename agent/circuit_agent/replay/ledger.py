"""Events, put in order of time on disk so that memory stays flat, and the outages in them."""

import sqlite3
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter

from capacity_circuit.classify import classify
from capacity_circuit.events import Event
from capacity_circuit.history import Record
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.policy import BURST, LAPSE, failing

_BUFFER = 20_000
_UNDATED = 1e11  # Sorts last.
Row = tuple[str, float, str, str, str]  # Subject, time, cause, zone, text.


@dataclass
class Story:
    """One nodeset's part of the logs. With no config, a nodeset is a name up to its last hyphen."""

    subject: str
    outages: int = 0
    seconds: float = 0
    launches: int = 0  # Failed ones, in outages.
    circuit: Circuit = field(default_factory=Circuit)


class Ledger:
    def __init__(self) -> None:
        self.causes: Counter[str] = Counter()
        self.first = self.last = 0.0
        self.undated = 0
        self.stories: list[Story] = []
        self._rows: list[Row] = []
        self._db = sqlite3.connect("")  # A file that removes itself.
        self._db.execute("CREATE TABLE rows (subject, time, cause, zone, text)")

    def add(self, event: Event) -> None:
        cause = str(event.finding.cause)  # An enum is slow to hash, and this runs millions of times.
        self.causes[cause] += 1
        if cause != "ignored":
            nodes, time = event.nodes, _UNDATED if event.time is None else event.time // 1
            subject = (
                nodes[0].rpartition("-")[0] or nodes[0] if nodes else f"(unnamed, {event.zone or 'no zone'})"
            )
            self._rows.append((subject, time, cause, event.zone, event.finding.text))
            if len(self._rows) == _BUFFER:
                self._flush()

    def _flush(self) -> None:
        self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", self._rows)
        self._rows.clear()

    def finish(self, now: float) -> None:
        self._flush()
        first, last = self._db.execute(
            "SELECT min(time), max(time) FROM rows WHERE time < ?", (_UNDATED,)
        ).fetchone()
        self.first, self.last = (first, last) if last else (now // 1, now // 1)
        self.undated = self._db.execute(
            "UPDATE rows SET time = ? WHERE time = ?", (self.last, _UNDATED)
        ).rowcount

    def zones(self) -> list[str]:
        return [
            zone for (zone,) in self._db.execute("SELECT DISTINCT zone FROM rows WHERE zone != '' ORDER BY 1")
        ]

    def messages(self, cause: Cause) -> list[tuple[str, int]]:
        """The commonest texts of one cause."""
        query = "SELECT text, count(*) FROM rows WHERE cause = ? GROUP BY text ORDER BY 2 DESC, 1 LIMIT 20"
        return self._db.execute(query, (cause.value,)).fetchall() if self.causes[cause.value] else []

    def outages(self) -> Iterator[Record]:
        """Each outage, with its failed launches as its count. Fills in `stories` on the way."""
        self.stories = []
        # Within a second a success sorts first: in a tie the failure wins.
        rows = self._db.execute(
            "SELECT * FROM rows WHERE cause != 'transient' ORDER BY 1, 2, cause != 'success'"
        )
        for subject, its_rows in groupby(rows, itemgetter(0)):
            story = Story(subject)
            self.stories.append(story)
            for outage in self._outages(story, its_rows):
                story.outages += 1
                story.seconds += (outage.end or 0) - outage.time
                story.launches += outage.count
                yield outage

    def _outages(self, story: Story, rows: Iterator[Row]) -> Iterator[Record]:
        """The policy needs only a few of the rows, and merging every one would be ten times slower."""
        first: Row | None = None
        latest: Row | None = None
        success: list[Row] = []
        unknown: deque[Row] = deque(maxlen=3)
        launches, counted, opening = 0, 0.0, list[Row]()

        def outage(first: Row, latest: Row, end: float) -> Record:
            return Record(
                first[1], story.subject, "outage", min(end, latest[1] + LAPSE), launches, *first[2:]
            )

        for row in rows:
            time, cause = row[1], row[2]
            if first and latest and (cause == "success" or time - latest[1] > LAPSE):
                yield outage(first, latest, time)
                first, success = None, []
            if cause == "success":
                success[1:] = [row]  # The first since the outage, and the last.
                continue
            if cause == "unknown":
                unknown.extend([row] if not unknown or time - unknown[-1][1] >= BURST else [])
                if not first and (len(unknown) < 3 or not failing(_circuit([*unknown, *success]))):
                    continue
            if first is None or latest is None:
                first, opening, launches, counted = row, [row], 1, time
            elif time - counted >= BURST:
                launches, counted = launches + 1, time
            latest = row
        if first and latest:
            yield outage(first, latest, self.last)
        story.circuit = _circuit([*opening, *filter(None, [latest]), *unknown, *success])


def _circuit(rows: list[Row]) -> Circuit:
    def evidence(row: Row) -> Evidence:
        _, time, cause, zone, text = row
        found = Event(time, classify(text), "replay", zone=zone).evidence("", time)
        return replace(found, cause=Cause(cause))

    return Circuit.of(*map(evidence, rows))
