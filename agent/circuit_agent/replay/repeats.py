"""A failure that is in two logs, or in a log and its copy, counts once."""

import pickle
from collections.abc import Iterable, Iterator

import apsw

from capacity_circuit.events import Event
from capacity_circuit.history import Tally, What
from capacity_circuit.launch_log import CONTROLLER_LOG
from capacity_circuit.model import Cause
from capacity_circuit.toolkit_log import OWN_CHOICE, RESUME_LOG
from capacity_circuit.tracks import BURST
from circuit_agent.replay.prose import MAYBE_A_LAUNCH, OTHER_LINE

_LOGS = (RESUME_LOG, CONTROLLER_LOG, OWN_CHOICE, OTHER_LINE, MAYBE_A_LAUNCH)
# 10:00:00  The hook logs that the own choice has failed.
# 10:00:40  It logs that the last alternative has failed too.
# 10:00:41  The script, and Slurm, log the own choice's error.
_HOOK_TRIES_FOR = 300
_SAME_LAUNCH = """SELECT rowid, hook FROM seen WHERE node = :node AND (cause = :cause OR :vague) AND time
    BETWEEN :time - :tries AND :time + :tries AND (abs(time - :time) <= :near OR hook != :hook AND hook = (time < :time))"""
_BESIDE = """SELECT 1 FROM seen WHERE time BETWEEN :time - :near * 2 AND :time + :near * 2
    AND (cause = :cause OR guessed OR :cause = 'unknown')"""


class Repeats:
    def __init__(self) -> None:
        self._has_controller_log = False
        self._db = apsw.Connection("")  # A file that removes itself, so that memory stays flat.
        self._db.execute(
            "BEGIN;"  # It is never committed, since a transaction for each row would be slow.
            "CREATE TABLE seen (node, time, cause, hook, guessed); CREATE TABLE held (nameless, event UNIQUE);"
            "CREATE INDEX by_node ON seen (node, time); CREATE INDEX by_time ON seen (time)"
        )

    def new(self, found: Iterable[Event | Tally]) -> Iterator[Event | Tally]:
        """A failure that lacks its cause or its nodes is held back, since a later line or file may have them."""
        for one in found:
            if isinstance(one, Tally) or one.source not in _LOGS or one.diagnosis.cause is Cause.SUCCESS:
                yield one
                continue
            if one.source == CONTROLLER_LOG and not self._has_controller_log:
                # Its failures may all be repeats. It is still the log that counts jobs, even if it has none.
                self._has_controller_log = True
                yield Tally(one.subject, What.KILLED, 0)
            if one.guessed or not (one.nodes or one.nodeset):
                self._db.execute(
                    "INSERT OR IGNORE INTO held VALUES (?, ?)", (not one.nodes, pickle.dumps(one))
                )
            elif self._is_new(one):
                yield one

    def held(self) -> Iterator[Event | Tally]:
        """Once every file has been read."""
        held = self._db.execute("SELECT event FROM held ORDER BY nameless, rowid")
        yield from filter(self._is_new, (pickle.loads(event) for (event,) in held))

    def _is_new(self, event: Event) -> bool:
        if event.time is None:
            return True
        cause, hook = event.diagnosis.cause.value, event.source == OWN_CHOICE
        terms = {
            "time": event.time,
            "cause": cause,
            "hook": hook,
            "near": BURST / 2,
            "tries": _HOOK_TRIES_FOR,
        }
        if not (names := event.nodes or event.nodeset.split()):
            return not self._db.execute(_BESIDE, terms).fetchone()
        terms["vague"] = event.guessed
        same = [row for node in names for row in self._db.execute(_SAME_LAUNCH, terms | {"node": node})]
        if hook:  # The script's line repeats only one of the hook's.
            self._db.executemany("DELETE FROM seen WHERE rowid = ?", [(row,) for row, its in same if not its])
        if hook or not same:
            rows = [(node, event.time, cause, hook, event.guessed) for node in names]
            self._db.executemany("INSERT INTO seen VALUES (?, ?, ?, ?, ?)", rows)
        return not same
