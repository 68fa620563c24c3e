"""The agent's own evidence and notes. They live in memory, so a full disk does not stop the agent."""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.notes import N, Note
from circuit_agent.daemon.upgrades import upgrade
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.file import open_ledger
from circuit_agent.slurm.ledger.upgrade import upgrade_launches

log = logging.getLogger(__name__)

FILE = "state.db"
_MAX_UNSAVED = 10_000


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Database:
    def __init__(self, store: SqliteStore, path: Path | None = None, ledger: Ledger | None = None) -> None:
        self.store, self.path, self.ledger = store, path, ledger or Ledger()
        self.circuits = store.circuits()
        self._stored_notes = store.notes()
        self._notes: dict[str, object] = {}
        self._unsaved_notes: set[str] = set()
        self._unsaved_records: list[Record] = []
        self._rewound: set[CircuitKey] = set()
        self._stored = dict(self.circuits)
        self._version = self._data_version()

    def recall(self, sort: type[N]) -> N:
        if sort.NAME not in self._notes:
            self._notes[sort.NAME] = _adapter(sort).validate_json(self._stored_notes.get(sort.NAME, "{}"))
        return cast(N, self._notes[sort.NAME])

    def remember(self, note: Note) -> None:
        if self._notes.get(note.NAME) != note:
            self._notes[note.NAME] = note
            self._unsaved_notes.add(note.NAME)

    def add(self, key: CircuitKey, circuit: Circuit) -> None:
        self.circuits[key] = self.circuits.get(key, Circuit()) | circuit

    def forget_after(self, time: float) -> None:
        """When the clock has been set back, its old launches would otherwise happen again. Overrides stay."""
        for key, circuit in self.circuits.items():
            if (
                circuit.last > time
                and (kept := replace(circuit.as_of(time), opened=circuit.opened)) != circuit
            ):
                self.circuits[key] = kept
                self._rewound.add(key)

    def record(self, records: list[Record]) -> None:
        self._unsaved_records = [*self._unsaved_records, *records][-_MAX_UNSAVED:]

    def last_report(self, cluster: str) -> Report | None:
        return self.store.reports().get(cluster)

    def changed_elsewhere(self) -> bool:
        """Whether another process, such as `open`, has written to the file."""
        try:
            return self._data_version() != self._version
        except sqlite3.Error:
            return False

    def refresh(self) -> None:
        if self.changed_elsewhere():
            self._version = self._data_version()
            for key, circuit in self.store.circuits().items():
                self.add(key, circuit)

    def save(self, now: float, report: Report | None = None) -> None:
        """Raises sqlite3.Error, and then keeps what is unsaved for the next try."""
        self.ledger.save()
        with self.store.transaction():
            for key, circuit in self.circuits.items():
                if key in self._rewound:
                    self.store.forget_circuit(key)
                if key in self._rewound or circuit != self._stored.get(key):
                    self.store.merge(key, circuit, now)
            for name in self._unsaved_notes:
                value = self._notes[name]
                self.store.note(name, _adapter(type(value)).dump_json(value).decode())
            self.store.record(self._unsaved_records, now)
            if report:
                self.store.forget_reports()  # This clock may have been set back.
                self.store.register(report)
        self._stored, self._unsaved_notes, self._unsaved_records = dict(self.circuits), set(), []
        self._rewound.clear()

    def _data_version(self) -> int:
        return int(self.store.db.execute("PRAGMA data_version").fetchone()[0])


@contextmanager
def _explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValidationError) as error:
        said = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        if isinstance(error, PermissionError):
            said = f"{said}; run this as root or as the agent's own user"
        elif isinstance(error, FileExistsError):
            said = "state_dir is a file, not a folder"
        raise Problem(f"{directory / FILE}: {said}") from None


def read_database(directory: Path, history_since: float = inf) -> Database:
    """A copy, which any user may take and which changes nothing."""
    with _explained(directory):
        store = SqliteStore(directory / FILE, scratch=True, history_since=history_since)
        upgrade(store)
        return Database(store)


def open_database(directory: Path, *, as_agent: bool = False) -> Database:
    """Only the agent, which holds the folder's lock, upgrades the file or replaces a corrupt one."""
    path = directory / FILE
    with _explained(directory):
        _create(path)
        try:
            return _open(path, as_agent)
        except (sqlite3.DatabaseError, ValidationError) as error:
            if not as_agent or isinstance(error, sqlite3.OperationalError):
                raise
        # Evidence is soon seen again, so starting afresh is safer than not starting.
        kept = path.rename(path.with_suffix(f".corrupt-{path.stat().st_mtime_ns}"))
        log.error("%s is corrupt; starting afresh, and keeping it as %s", path, kept)
        _create(path)
        return _open(path, as_agent)


def _open(path: Path, as_agent: bool) -> Database:
    store = SqliteStore(path, patience=1)  # Anyone may read it, and a reader must not hold up a failover.
    if store.db.execute("PRAGMA quick_check").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("database disk image is malformed")
    for text in store.notes().values():  # Read everything now, while damage can still be dealt with.
        _adapter(dict).validate_json(text)
    store.reports()
    if not as_agent:
        return Database(store, path)
    upgrade(store)
    ledger = open_ledger(path.parent)
    upgrade_launches(store, path.parent / "launches", ledger)
    return Database(store, path, ledger)


def _create(path: Path) -> None:
    """Make a file that anyone may read. Root makes it for the folder's owner, who runs the agent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o644)
        if os.geteuid() == 0:
            owner = path.parent.stat()
            os.chown(path, owner.st_uid, owner.st_gid)


@contextmanager
def sole_agent(directory: Path) -> Iterator[None]:
    """Hold the folder's lock. Only its owner can open the lock, so no other user can keep the agent out."""
    path = directory / "agent.lock"
    with _explained(directory):
        _create(path)
        path.chmod(0o600)
        lock = path.open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Problem(f"another agent is using {directory}; stop it first") from None
        yield
