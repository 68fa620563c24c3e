"""The ledger on disk. An attempt is saved before it is sent, so this is a small file of its own."""

import logging
import time
from functools import cache
from pathlib import Path
from typing import Any

import apsw
from pydantic import TypeAdapter, ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.sqlite_store import DAMAGED
from circuit_agent.base.files import for_the_agent, set_aside
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.ledger import Ledger, recovery
from circuit_agent.slurm.ledger.books import Books, open_books
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Attempt, Denial, Summary
from circuit_agent.slurm.ledger.stored_launch import StoredLaunch

log = logging.getLogger(__name__)

FORMAT = 1
STORED = {
    "launches": StoredLaunch,
    "attempts": Attempt,
    "requests": BulkInsert,
    "denials": Denial,
    "summary": Summary,
}
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS entries (sort TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (sort, key)) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
"""


@cache
def _adapter(table: str) -> TypeAdapter[Any]:
    return TypeAdapter(STORED[table])


def _parse(table: str, text: str) -> Any:
    entry = _adapter(table).validate_json(text)
    return entry.loaded() if isinstance(entry, StoredLaunch) else entry


def _summary(text: str) -> Summary:
    """Each member is read by itself, so that a fault in another does not lose the month's spending."""
    members = {}
    for name, value in TypeAdapter(dict[str, Any]).validate_json(text).items():
        try:
            _adapter("summary").validate_python({name: value})
            members[name] = value
        except ValidationError:
            log.error("the ledger's %r cannot be read", name)
    summary: Summary = _adapter("summary").validate_python(members)
    return summary


def _spell(table: str, entry: object) -> str:
    stored = StoredLaunch.of(entry) if isinstance(entry, Launch) else entry
    return _adapter(table).dump_json(stored, exclude_defaults=True).decode()


class StoredLedger(Ledger):
    def __init__(self, db: apsw.Connection, books: Books) -> None:
        super().__init__()
        self.db, self.books = db, books
        self._unbooked_nodes: set[str] = set()
        if (found := db.pragma("user_version")) > FORMAT:
            raise Problem(f"the ledger has format {found}, from a later release: upgrade capacity-circuit")
        if not found:  # Otherwise nothing is written, since the disk may be full.
            db.execute(_SCHEMA)
        self._load()
        self.changed.clear()

    def _load(self) -> None:
        """An entry that cannot be read is left out, and stays in the file. So is a launch that depends on one."""
        parsed = cache(_parse)  # The nodes of a large request go on sharing one launch.
        launches, unread = {}, set()
        for table, key, text in self.db.execute("SELECT sort, key, json FROM entries"):
            try:
                if table == "launches":
                    launches[key] = parsed(table, text)
                elif table == "summary":
                    self.summary = _summary(text)
                elif table in STORED:
                    self.set(table, key, parsed(table, text))
            except ValidationError as error:
                log.error(
                    "the ledger's entry %r of %s cannot be read: %s", key, table, error.errors()[0]["msg"]
                )
                unread.add(key)
        for node, launch in launches.items():
            if unread.isdisjoint([launch.request, *launch.attempts]):
                self.load(node, launch)

    def save(self) -> None:
        """Raises apsw.Error, and then keeps what is unsaved for the next try."""
        with self.lock:
            self._unbooked_nodes.update(key for table, key in self.changed if table == "launches")
            try:
                self._write()
            finally:  # Neither copy waits for the other.
                self._book()

    def _write(self) -> None:
        if self.changed:
            texts, rows, gone = dict[int, str](), [], []
            for table, key in self.changed:
                entry = self.summary if table == "summary" else getattr(self, table).get(key)
                if entry is None:
                    gone.append((table, key))
                    continue
                if id(entry) not in texts:
                    texts[id(entry)] = _spell(table, entry)
                rows.append((table, key, texts[id(entry)]))
            with self.db:
                self.db.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
                self.db.executemany("DELETE FROM entries WHERE sort = ? AND key = ?", gone)
            self.changed.clear()

    def _book(self) -> None:
        try:
            self._enter()
        except (apsw.ReadOnlyError, *DAMAGED):  # The first is what a file that has been deleted gives.
            if self.books.path is None:
                raise
            log.error("%s has been lost, and is made again from the ledger", self.books.path)
            self.books.db.close()
            self.books = open_books(self.books.path.parent)
            self.unbooked = recovery.missing_from(self.books, self, time.time())
            self._unbooked_nodes |= self.away
            self._enter()
        if self.private is not None:
            self.books.show(to_everyone=not self.private)

    def _enter(self) -> None:
        vms = {node: self.launches[node] if node in self.away else None for node in self._unbooked_nodes}
        self.books.enter(self.unbooked, vms, self.summary.unknown_month)
        self.unbooked.clear()
        self._unbooked_nodes.clear()

    def close(self) -> None:
        self.db.close()
        self.books.db.close()


def open_ledger(state_dir: Path) -> StoredLedger:
    return _open_with(open_books(state_dir), state_dir)


def _open_with(books: Books, state_dir: Path) -> StoredLedger:
    """Only Slurm's user may enter its folder: a request can hold a VM's metadata, and the hook's socket is there."""
    path = state_dir / "launches" / "ledger.db"
    path.parent.mkdir(0o700, exist_ok=True)
    path.touch(0o600)
    for_the_agent(path.parent)
    for_the_agent(path)
    try:
        return _open(path, books)
    except DAMAGED:
        log.error("%s is corrupt, and is kept as %s", path, set_aside(path))
        return _open_with(books, state_dir)


def _open(path: Path, books: Books) -> StoredLedger:
    db = apsw.Connection(str(path))
    db.set_busy_timeout(5000)
    try:
        # With these a save outlasts the agent's death, and does not wait for the disk.
        db.pragma("locking_mode", "EXCLUSIVE")
        db.pragma("journal_mode", "WAL")
        db.pragma("synchronous", "NORMAL")
        return StoredLedger(db, books)
    except BaseException:
        db.close()
        raise
