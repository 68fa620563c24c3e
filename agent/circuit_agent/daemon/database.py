"""The agent's own evidence and notes. They live in memory, so a full disk does not stop the agent."""

import fcntl
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any, cast

import apsw
from pydantic import TypeAdapter, ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report
from capacity_circuit.sqlite_store import DAMAGED, SqliteStore, hourly_history
from circuit_agent.base.files import for_the_agent, set_aside, write_whole
from circuit_agent.base.notes import N, Note
from circuit_agent.daemon import overrides
from circuit_agent.daemon.overrides import Override
from circuit_agent.daemon.upgrades import upgrade
from circuit_agent.slurm.ledger import Ledger, recovery
from circuit_agent.slurm.ledger.file import open_ledger
from circuit_agent.slurm.ledger.upgrade import upgrade_launches

log = logging.getLogger(__name__)

FILE = "state.db"
_MAX_UNSAVED = 10_000


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Database:
    def __init__(self, store: SqliteStore, folder: Path | None = None, ledger: Ledger | None = None) -> None:
        self.store, self.folder, self.ledger = store, folder, ledger or Ledger()
        self.circuits = store.circuits()
        self._stored_notes = store.notes()
        self._notes: dict[str, object] = {}
        self._unsaved_notes: set[str] = set()
        self._unsaved_records: list[Record] = []
        self._rewound: set[CircuitKey] = set()
        self._stored = dict(self.circuits)
        self._overrides: list[Path] = []
        self.unread_overrides: list[str] = []  # What is wrong with each.
        self.takes_statements = False  # A command's copy must leave them for the agent.
        self.refresh()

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

    def has_new_overrides(self) -> bool:
        return self.folder is not None and overrides.files(self.folder) != self._overrides

    def has_statement(self) -> bool:
        return bool(self.takes_statements and self.folder and (self.folder / recovery.STATEMENT).exists())

    def take_statement(self, now: float) -> None:
        if self.folder and self.has_statement():
            recovery.take_statement(self.ledger, self.folder, now)

    def refresh(self) -> None:
        """Take in what `open` and `close` have written."""
        if self.folder and self.has_new_overrides():
            self._overrides, self.unread_overrides = overrides.files(self.folder), []
            for path in (one for one in self._overrides if one.suffix == ".json"):
                try:
                    override = Override.model_validate_json(path.read_bytes())
                except FileNotFoundError:
                    continue
                except (OSError, ValidationError):
                    self.unread_overrides.append(
                        f"an `open` or `close` was lost: run it again, and delete {path}"
                    )
                    continue
                self.record(override.records)
                for key, circuit in override.circuits.items():
                    self.add(key, circuit)

    def drop_spent_overrides(self, now: float) -> None:
        """Once they have been saved."""
        if not self.unread_overrides and not any(
            overrides.in_force(one, now) for one in self.circuits.values()
        ):
            while self._overrides:
                self._overrides.pop().unlink(missing_ok=True)

    def save(self, now: float, report: Report | None = None) -> None:
        """Raises apsw.Error, and then keeps what is unsaved for the next try."""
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
                self.store.register(_for_any_reader(report))
        self._stored, self._unsaved_notes, self._unsaved_records = dict(self.circuits), set(), []
        self._rewound.clear()


def _for_any_reader(report: Report) -> Report:
    if not report.spending.private:
        return report
    return report.model_copy(update={"spending": replace(report.spending, accounts={})})


@contextmanager
def _explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, apsw.Error, *DAMAGED, ValidationError) as error:
        said = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        if isinstance(error, PermissionError):
            said = f"{said}; run this as root or as the agent's own user"
        elif isinstance(error, FileExistsError):
            said = "state_dir is a file, not a folder"
        raise Problem(f"{directory / FILE}: {said}") from None


def read_database(directory: Path, history_since: float = inf) -> Database:
    """A copy, which any user may take and which changes nothing."""
    with _explained(directory):
        store = SqliteStore.copy_of(directory / FILE, history_since)
        upgrade(store)
        database = Database(store, directory)
        database.save(time.time())  # In the copy, so that it has the latest overrides too.
        return database


def read_history(directory: Path, since: float, now: float) -> list[Record]:
    with _explained(directory):
        return hourly_history(directory / FILE, since, now)


def open_database(directory: Path) -> Database:
    """For the agent, which holds the folder's lock."""
    path = directory / FILE
    with _explained(directory):
        try:
            return _open(path)
        except apsw.BusyError:
            # Some user has locked it, and is left with the old file.
            write_whole(path, path.read_bytes(), 0o600)
        except (*DAMAGED, ValidationError):
            # Evidence is soon seen again, so starting afresh is safer than not starting.
            log.error("%s is corrupt; starting afresh, and keeping it as %s", path, set_aside(path))
        return _open(path)


def _open(path: Path) -> Database:
    _create(path)
    store = SqliteStore(path)
    path.chmod(0o644)
    if store.db.pragma("quick_check") != "ok":
        raise apsw.CorruptError("database disk image is malformed")
    for text in store.notes().values():  # Read everything now, while damage can still be dealt with.
        _adapter(dict).validate_json(text)
    store.reports()
    upgrade(store)
    standing = {key: one for key, one in store.circuits().items() if overrides.in_force(one, time.time())}
    if standing and not overrides.files(path.parent):  # Release 0.2.0 kept them only here.
        Override(circuits={key: Circuit(opened=one.opened) for key, one in standing.items()}).save(
            path.parent
        )
    ledger = open_ledger(path.parent)
    recovery.reconcile(ledger, ledger.books, time.time())
    recovery.consult_the_report(ledger, next(iter(store.reports().values()), None), path.parent, time.time())
    upgrade_launches(store, path.parent / "launches", ledger)
    database = Database(store, path.parent, ledger)
    database.takes_statements = True
    return database


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
        for_the_agent(path)


@contextmanager
def sole_agent(directory: Path, patience: float = 0) -> Iterator[None]:
    """Hold the folder's lock. Only its owner can open the lock, so no other user can keep the agent out."""
    path = directory / "agent.lock"
    with _explained(directory):
        _create(path)
        path.chmod(0o600)
        lock = path.open("a")
    with lock:
        deadline = time.monotonic() + patience
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Problem(f"another agent is using {directory}; stop it first") from None
                time.sleep(0.5)
        yield
