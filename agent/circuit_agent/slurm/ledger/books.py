"""The books: what each job has cost in each hour, and the VMs that are costing more now.

`costs` reads them. They are a file apart from the ledger, so that the month's spending outlives the loss of either.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import apsw
from pydantic import TypeAdapter, ValidationError

from capacity_circuit.errors import Problem
from capacity_circuit.sqlite_store import DAMAGED
from capacity_circuit.unlocked import read_unlocked
from circuit_agent.base.files import for_the_agent, set_aside, write_whole
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Charge, Payer
from circuit_agent.slurm.ledger.stored_launch import StoredLaunch

log = logging.getLogger(__name__)

FILE, FORMAT = "costs.db", 1
KEPT = 400 * 86400  # Seconds.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE charges (
    hour INTEGER, nodeset TEXT, job TEXT, user TEXT, account TEXT, dollars REAL NOT NULL,
    PRIMARY KEY (hour, nodeset, job, user, account)
) WITHOUT ROWID;
CREATE TABLE vms (node TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD = "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET dollars = dollars + excluded.dollars"
_LAUNCH = TypeAdapter(StoredLaunch)


class Books:
    def __init__(self, db: apsw.Connection, path: Path | None = None) -> None:
        self.db, self.path = db, path
        if not _version(db):
            db.execute(_SCHEMA)
        self._vms: dict[str, str] = dict(db.execute("SELECT node, json FROM vms"))
        self._facts = dict(db.execute("SELECT name, value FROM facts"))

    @property
    def charged_until(self) -> float:
        return float(self._facts.get("charged until", 0))

    @property
    def unknown_month(self) -> str:
        return str(self._facts.get("unknown month", ""))

    def vms(self) -> dict[str, Launch]:
        return {node: _LAUNCH.validate_json(text).loaded() for node, text in self._vms.items()}

    def by_account(self, start: float, end: float) -> dict[str, float]:
        query = "SELECT account, sum(dollars) FROM charges WHERE hour >= ? AND hour < ? GROUP BY 1"
        return dict(self.db.execute(query, (start // 3600, end // 3600)))

    def enter(self, charges: Iterable[Charge], vms: Mapping[str, Launch | None], unknown_month: str) -> None:
        """`vms` has None for a node that has no such VM. Raises apsw.Error, and then enters nothing."""
        rows, facts = [], self._facts | {"unknown month": unknown_month}
        for time, payer, dollars in charges:
            rows.append((int(time // 3600), *payer, dollars))
            facts["charged until"] = time
        texts = {
            node: launch and _LAUNCH.dump_json(StoredLaunch.of(launch), exclude_defaults=True).decode()
            for node, launch in vms.items()
        }
        changed = {node: text for node, text in texts.items() if text != self._vms.get(node)}
        if not rows and not changed and unknown_month == self.unknown_month:
            return
        with self.db:
            self.db.executemany(_ADD, rows)
            self.db.executemany("DELETE FROM vms WHERE node = ?", [(node,) for node in changed])
            self.db.executemany("INSERT INTO vms VALUES (?, ?)", [row for row in changed.items() if row[1]])
            self.db.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())
            self.db.execute("DELETE FROM charges WHERE hour < ?", ((self.charged_until - KEPT) // 3600,))
        self._vms = {node: text for node, text in (self._vms | changed).items() if text}
        self._facts = facts

    def show(self, *, to_everyone: bool) -> None:
        mode = 0o644 if to_everyone else 0o600
        if self.path and self.path.exists() and self.path.stat().st_mode & 0o777 != mode:
            self.path.chmod(mode)


def _version(db: apsw.Connection) -> int:
    if (found := int(db.pragma("user_version"))) > FORMAT:
        raise Problem(f"{FILE} has format {found}, from a later release: upgrade capacity-circuit")
    return found


def open_books(state_dir: Path) -> Books:
    """For the agent. Books that are corrupt are set aside."""
    path = state_dir / FILE
    try:
        return _open(path)
    except (*DAMAGED, ValidationError):
        log.error("%s is corrupt, and is kept as %s", path, set_aside(path))
    except apsw.BusyError:
        write_whole(path, path.read_bytes(), 0o600)  # Some user has locked it, and is left with the old file.
    except (OSError, apsw.FullError, apsw.IOError):
        log.error(
            "%s cannot be written, so until the next start only the ledger has the month's spending", path
        )
        return Books(apsw.Connection(":memory:"))
    return _open(path)


def _open(path: Path) -> Books:
    path.touch(0o600)
    for_the_agent(path)
    db = apsw.Connection(str(path.absolute()), vfs="unix-excl")
    try:
        books = Books(db, path)
        if db.pragma("quick_check") != "ok":
            raise apsw.CorruptError("database disk image is malformed")
        books.vms()
    except BaseException:
        db.close()
        raise
    return books


def costs_in(db: apsw.Connection, since: float) -> dict[Payer, float]:
    query = (
        "SELECT nodeset, job, user, account, sum(dollars) FROM charges WHERE hour >= ? GROUP BY 1, 2, 3, 4"
    )
    return {Payer(*row[:4]): row[4] for row in db.execute(query, (since // 3600,))} if _version(db) else {}


def read_costs(state_dir: Path, since: float) -> dict[Payer, float]:
    """For a command. Raises OSError if this user may not."""
    path = state_dir / FILE
    if path.exists() and not path.stat().st_size:
        raise Problem(f"the agent could not write {path}: free some space, and restart it")
    try:
        return read_unlocked(path, lambda db: costs_in(db, since)) if path.exists() else {}
    except (apsw.Error, *DAMAGED) as error:
        raise Problem(f"{path}: {error}; restart the agent, which puts that right") from None
