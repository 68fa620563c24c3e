"""Events, put in order of time on disk so that memory stays flat, and the outages in them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

import apsw

from capacity_circuit.events import Event
from capacity_circuit.history import Record, Tally, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.launch_log import CONTROLLER_LOG, NO_CAUSE
from capacity_circuit.model import Cause
from capacity_circuit.toolkit_log import is_alternatives
from capacity_circuit.tracks import BURST
from circuit_agent.replay.outages import ReplayedNodeset
from circuit_agent.replay.prose import MAYBE_A_LAUNCH

PROBE_LIFE = 180  # Seconds, estimated, of a probe's VM that no job takes.
_UNDATED = 1e11
# Where another log gives the cause of the same failure.
_DROP_GUESSES = """DELETE FROM rows AS guess WHERE text = ?1 AND EXISTS (
    SELECT 1 FROM rows WHERE subject = guess.subject AND time BETWEEN guess.time - ?2 AND guess.time + ?2
    AND text != ?1 AND cause != 'success')"""
# The script and Slurm log an alternative's VM like any other, but it does not show that the own choice is back.
_DROP_ALTERNATIVES_VMS = """DELETE FROM rows WHERE cause = 'success' AND EXISTS (
    SELECT 1 FROM alternatives_vms AS vm WHERE vm.node = rows.node
    AND rows.time - vm.time BETWEEN -?1 AND (CASE WHEN registration THEN ?2 ELSE ?1 END))"""
_LONGEST_BOOT = 600
_IN_ORDER = """SELECT subject, time, cause, zone, text, registration FROM rows
    WHERE cause != 'transient' AND subject != '' ORDER BY 1, 2, cause != 'success'"""
_OUTAGE = ("time", "key", "what", "end", "count", "cause", "zone", "text")  # As a Record starts.


class Timeline:
    def __init__(self, events: Iterable[Event | Tally], now: float) -> None:
        self.causes: Counter[str] = Counter()
        self.tallies: Counter[tuple[str, What]] = Counter()
        self.alternatives: Counter[bool] = Counter()  # Their launches, by whether they made VMs.
        self.has_jobs = False  # Only slurmctld's log tells of them.
        self._db = db = apsw.Connection("")  # A file that removes itself.
        db.execute("BEGIN")  # It is never committed, since a transaction for each row would be slow.
        db.execute("CREATE TABLE rows (subject, time, cause, zone, text, registration, node)")
        db.execute("CREATE TABLE alternatives_vms (node, time, UNIQUE (node, time))")
        db.execute("CREATE TABLE outages (time, key, what, until, count, cause, zone, text)")
        db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", self._rows(events))
        if self.alternatives[True]:
            db.execute(_DROP_ALTERNATIVES_VMS, (BURST, _LONGEST_BOOT))
        if self.has_jobs:
            db.execute("CREATE INDEX by_time ON rows (subject, time)")
            db.execute(_DROP_GUESSES, (NO_CAUSE, BURST / 2))
        first, last = db.execute("SELECT min(time), max(time) FROM rows WHERE time < ?", (_UNDATED,)).get
        self.first: float = first or now // 1
        self.last: float = last or now // 1
        db.execute("UPDATE rows SET time = ? WHERE time = ?", (self.last, _UNDATED))
        self.undated = db.changes()

        self.nodesets: list[ReplayedNodeset] = []
        # Within a second a success sorts first: in a tie the failure wins.
        rows = db.execute(_IN_ORDER)
        for subject, its_rows in groupby(rows, itemgetter(0)):
            self.nodesets.append(nodeset := ReplayedNodeset(subject))
            outages = map(attrgetter(*_OUTAGE), nodeset.follow(its_rows, self.last))
            db.executemany("INSERT INTO outages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", outages)

    def _rows(self, events: Iterable[Event | Tally]) -> Iterator[tuple[object, ...]]:
        """A row with no subject counts against no nodeset."""
        for event in events:
            if isinstance(event, Tally):
                self.tallies[event.circuit, event.what] += event.number
                self.has_jobs = True
                continue
            self.has_jobs |= event.source == CONTROLLER_LOG
            if event.preempted:
                self.tallies[event.subject, What.PREEMPTED] += len(event.nodes) or 1
            cause = str(event.diagnosis.cause)  # An enum is slow to hash, and this runs millions of times.
            self.causes[cause] += 1
            if cause != "ignored":
                time = _UNDATED if event.time is None else event.time // 1
                subject, node = event.subject, event.nodes[0] if event.nodes else ""
                if is_alternatives(event):
                    subject = node = ""
                    self._note_alternative(event, time)
                elif event.source == MAYBE_A_LAUNCH:
                    subject = ""
                yield subject, time, cause, event.zone, event.diagnosis.text, event.registration, node

    def _note_alternative(self, event: Event, time: float) -> None:
        made = event.diagnosis.cause is Cause.SUCCESS
        self.alternatives[made] += 1
        vms = [(node, time) for node in event.nodes if made]
        self._db.executemany("INSERT OR IGNORE INTO alternatives_vms VALUES (?, ?)", vms)

    def outages(self, most: int = -1) -> list[Record]:
        """The longest first."""
        rows = self._db.execute("SELECT * FROM outages ORDER BY until - time DESC, rowid LIMIT ?", (most,))
        return [Record(time, CircuitKey(key), *rest) for time, key, *rest in rows]

    def successes(self) -> list[Record]:
        """For each hour in which a nodeset got a VM, and each zone if the logs name that."""
        query = (
            "SELECT max(time), subject, zone FROM rows WHERE"
            " cause = 'success' GROUP BY 2, 3, CAST(time / 3600 AS INTEGER)"
        )
        rows = self._db.execute(query)
        return [
            Record(time, CircuitKey.of_replayed(name), What.WORKED, zone=zone) for time, name, zone in rows
        ]

    @property
    def probe_seconds(self) -> int:
        return PROBE_LIFE * sum(one.outages for one in self.nodesets)

    def total(self, what: What) -> int:
        return sum(number for (_, its), number in self.tallies.items() if its is what)

    def zones(self) -> list[str]:
        rows = self._db.execute("SELECT DISTINCT zone FROM rows WHERE zone != '' ORDER BY 1")
        return [zone for (zone,) in rows]

    def messages(self, cause: Cause) -> list[tuple[str, int]]:
        """The commonest texts of one cause."""
        query = "SELECT text, count(*) FROM rows WHERE cause = ? GROUP BY text ORDER BY 2 DESC, 1 LIMIT 20"
        return list(self._db.execute(query, (cause.value,))) if self.causes[cause.value] else []
