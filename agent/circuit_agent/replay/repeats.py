"""A failure that is in two logs, or in a log and its copy, counts once."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator

from capacity_circuit.events import Event
from capacity_circuit.history import Tally
from capacity_circuit.launch_log import CONTROLLER_LOG
from capacity_circuit.model import Cause
from capacity_circuit.toolkit_log import RESUME_LOG
from capacity_circuit.tracks import BURST


class Repeats:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A file that removes itself, so that memory stays flat.
        self._db.execute(
            "CREATE TABLE seen (node, time, cause, PRIMARY KEY (node, time, cause)) WITHOUT ROWID"
        )
        self._db.execute("CREATE TABLE guesses (event)")

    def new(self, found: Iterable[Event | Tally]) -> Iterator[Event | Tally]:
        """A failure whose cause is a guess is held back, since a later file may have the cause."""
        for one in found:
            if isinstance(one, Event) and one.guessed:
                self._db.execute("INSERT INTO guesses VALUES (?)", (pickle.dumps(one),))
            elif self._is_new(one):
                yield one

    def guesses(self) -> Iterator[Event | Tally]:
        """Once every file has been read."""
        held = self._db.execute("SELECT event FROM guesses")
        yield from filter(self._is_new, (pickle.loads(event) for (event,) in held))

    def _is_new(self, found: Event | Tally) -> bool:
        if isinstance(found, Tally) or found.source not in (RESUME_LOG, CONTROLLER_LOG):
            return True
        if found.diagnosis.cause is Cause.SUCCESS or found.time is None or not found.nodes:
            return True
        row = found.nodes[0], found.time, found.diagnosis.cause.value
        query = (
            "SELECT 1 FROM seen WHERE node = ?1 AND time BETWEEN ?2 - ?4 AND ?2 + ?4 AND (cause = ?3 OR ?5)"
        )
        if self._db.execute(query, (*row, BURST / 2, found.guessed)).fetchone():
            return False
        self._db.execute("INSERT INTO seen VALUES (?, ?, ?)", row)
        return True
