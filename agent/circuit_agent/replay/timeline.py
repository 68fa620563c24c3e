"""Events, put in order of time on disk so that memory stays flat, and the outages in them."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

from capacity_circuit.events import Event
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause
from circuit_agent.replay.outages import ReplayedNodeset, Row

_UNDATED = 1e11
_OUTAGE = ("time", "key", "what", "end", "count", "cause", "zone", "text")  # As a Record starts.


class Timeline:
    def __init__(self, events: Iterable[Event], now: float) -> None:
        self.causes: Counter[str] = Counter()
        self._db = db = sqlite3.connect("")  # A file that removes itself.
        db.execute("CREATE TABLE rows (subject, time, cause, zone, text)")
        db.execute("CREATE TABLE outages (time, key, what, until, count, cause, zone, text)")
        db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", self._rows(events))
        first, last = db.execute(
            "SELECT min(time), max(time) FROM rows WHERE time < ?", (_UNDATED,)
        ).fetchone()
        self.first: float = first or now // 1
        self.last: float = last or now // 1
        self.undated = db.execute("UPDATE rows SET time = ? WHERE time = ?", (self.last, _UNDATED)).rowcount

        self.nodesets: list[ReplayedNodeset] = []
        # Within a second a success sorts first: in a tie the failure wins.
        rows = db.execute("SELECT * FROM rows WHERE cause != 'transient' ORDER BY 1, 2, cause != 'success'")
        for subject, its_rows in groupby(rows, itemgetter(0)):
            self.nodesets.append(nodeset := ReplayedNodeset(subject))
            outages = map(attrgetter(*_OUTAGE), nodeset.follow(its_rows, self.last))
            db.executemany("INSERT INTO outages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", outages)

    def _rows(self, events: Iterable[Event]) -> Iterator[Row]:
        for event in events:
            cause = str(event.diagnosis.cause)  # An enum is slow to hash, and this runs millions of times.
            self.causes[cause] += 1
            if cause != "ignored":
                time = _UNDATED if event.time is None else event.time // 1
                yield _subject(event), time, cause, event.zone, event.diagnosis.text

    def outages(self, most: int = -1) -> list[Record]:
        """The longest first."""
        rows = self._db.execute("SELECT * FROM outages ORDER BY until - time DESC, rowid LIMIT ?", (most,))
        return [Record(time, CircuitKey(key), *rest) for time, key, *rest in rows]

    def zones(self) -> list[str]:
        rows = self._db.execute("SELECT DISTINCT zone FROM rows WHERE zone != '' ORDER BY 1")
        return [zone for (zone,) in rows]

    def messages(self, cause: Cause) -> list[tuple[str, int]]:
        """The commonest texts of one cause."""
        query = "SELECT text, count(*) FROM rows WHERE cause = ? GROUP BY text ORDER BY 2 DESC, 1 LIMIT 20"
        return self._db.execute(query, (cause.value,)).fetchall() if self.causes[cause.value] else []


def _subject(event: Event) -> str:
    """With no config, a nodeset is a VM's name up to its last hyphen."""
    if event.nodes:
        return event.nodes[0].rpartition("-")[0] or event.nodes[0]
    return f"(unnamed, {event.zone or 'no zone'})"
