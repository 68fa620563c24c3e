"""The embedded store: one SQLite file, which anyone may read and only the agent writes.

Cluster Toolkit's Python is built without `sqlite3`, so all our databases use apsw, which carries its own SQLite.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

import apsw

from capacity_circuit.errors import Problem
from capacity_circuit.history import RETENTION, SUMMABLE, Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report
from capacity_circuit.store import CIRCUIT, RECORD, Merge, merged, registration
from capacity_circuit.unlocked import read_unlocked

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS circuits (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS reports (cluster TEXT PRIMARY KEY, time REAL NOT NULL, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS history (id TEXT PRIMARY KEY, time REAL NOT NULL, json TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS history_by_time ON history (time);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# What reading a damaged file raises. Any other error, such as a full disk, leaves the file good.
DAMAGED = (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError)

_BY_END = "history by end 1"
_HOURLY = f"""SELECT json, total FROM history JOIN (
    SELECT max(rowid) AS latest, sum(coalesce(json ->> 'count', 1)) AS total FROM history WHERE time >= ? AND time < ?
    GROUP BY CASE WHEN json ->> 'what' IN {tuple(what.value for what in SUMMABLE)}
        THEN json_extract(json, '$.key', '$.what') || CAST(time / 3600 AS INTEGER) ELSE id END
) ON history.rowid = latest"""


def _version(db: apsw.Connection, path: Path | None) -> int:
    version = int(db.pragma("user_version"))
    if version > FORMAT:
        raise Problem(f"{path} has format {version}, from a later release: upgrade capacity-circuit")
    return version


def hourly_history(path: Path, since: float, now: float) -> list[Record]:
    """With each hour's tallies added together, as there may be millions. It is read a day at a time."""

    def earliest(db: apsw.Connection) -> float:
        if not _version(db, path):
            return inf
        by_end = db.execute("SELECT count(*) FROM notes WHERE name = ?", (_BY_END,)).get
        return (
            db.execute("SELECT min(time) FROM history WHERE time >= ?", (since if by_end else 0,)).get or inf
        )

    def between(start: float, end: float, db: apsw.Connection) -> list[tuple[str, int]]:
        return list(db.execute(_HOURLY, (start, end)))

    records, start = list[Record](), read_unlocked(path, earliest) if path.exists() else inf
    while start < inf:
        end = start + 86400 if start < now else inf
        rows = read_unlocked(path, partial(between, start, end))
        records += (replace(RECORD.validate_json(text), count=total) for text, total in rows)
        start = end
    return records


class SqliteStore:
    def __init__(self, path: Path | None = None) -> None:
        """The file is locked from now until the process ends. Anyone who can read it could otherwise hold up a write."""
        self.db = apsw.Connection(str(path.absolute()) if path else ":memory:", vfs="unix-excl")
        self.db.set_busy_timeout(1000)
        self.db.transaction_mode = "IMMEDIATE"
        if _version(self.db, path) == 0:
            self.db.execute(_SCHEMA)

    @classmethod
    def copy_of(cls, path: Path, history_since: float) -> "SqliteStore":
        """In memory."""

        def copy(source: apsw.Connection) -> "SqliteStore":
            store = cls()
            if _version(source, path):
                store._take(source, history_since)
            return store

        return read_unlocked(path, copy) if path.exists() else cls()

    def _take(self, source: apsw.Connection, since: float) -> None:
        """History may be far larger than all the rest, so only what is asked for is taken."""
        for table, marks in (("circuits", "?, ?"), ("reports", "?, ?, ?"), ("notes", "?, ?")):
            self.db.executemany(
                f"INSERT INTO {table} VALUES ({marks})", source.execute(f"SELECT * FROM {table}")
            )
        if since < inf:
            earliest = since if _BY_END in self.notes() else 0
            rows = source.execute("SELECT * FROM history WHERE time >= ?", (earliest,))
            self.db.executemany("INSERT INTO history VALUES (?, ?, ?)", rows)

    def index_history_by_end(self) -> None:
        """Release 0.1.0 filed an outage under its start, so a query for the last hour missed a long one."""
        if _BY_END not in self.notes():
            with self.transaction():
                outages = list(self.db.execute("SELECT json FROM history WHERE json LIKE '%\"outage\"%'"))
                self._file(RECORD.validate_json(text) for (text,) in outages)
                self.note(_BY_END, "{}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.db.in_transaction:
            yield
            return
        with self.db:
            yield

    def circuits(self) -> dict[CircuitKey, Circuit]:
        rows = self.db.execute("SELECT key, json FROM circuits")
        return {CircuitKey(key): CIRCUIT.validate_json(text) for key, text in rows}

    def changed_since(self, since: float) -> dict[CircuitKey, Circuit]:
        return self.circuits()

    def merge(self, key: CircuitKey, circuit: Circuit, now: float) -> Merge:
        with self.transaction():
            row = self.db.execute("SELECT json FROM circuits WHERE key = ?", (key,)).fetchone()
            merge = merged(key, row[0] if row else None, circuit, now)
            if merge.json:
                self.db.execute("REPLACE INTO circuits VALUES (?, ?)", (key, merge.json))
                self.record(merge.ended, now)
        return merge

    def forget_circuit(self, key: CircuitKey) -> None:
        self.db.execute("DELETE FROM circuits WHERE key = ?", (key,))

    def reports(self) -> dict[str, Report]:
        rows = self.db.execute("SELECT cluster, json FROM reports")
        return {cluster: Report.model_validate_json(text) for cluster, text in rows}

    def register(self, report: Report) -> None:
        self.db.execute(
            "INSERT INTO reports VALUES (?, ?, ?) ON CONFLICT (cluster) DO UPDATE"
            " SET time = excluded.time, json = excluded.json WHERE excluded.time > time",
            (report.cluster, report.time, registration(report)),
        )

    def forget_reports(self) -> None:
        self.db.execute("DELETE FROM reports")

    def record(self, records: Iterable[Record], now: float) -> None:
        if records := list(records):
            with self.transaction():
                self._file(records)
                self.db.execute("DELETE FROM history WHERE time < ?", (now - RETENTION,))

    def _file(self, records: Iterable[Record]) -> None:
        rows = [(one.id, one.end or one.time, RECORD.dump_json(one).decode()) for one in records]
        self.db.executemany("REPLACE INTO history VALUES (?, ?, ?)", rows)

    def history(self, since: float) -> list[Record]:
        rows = self.db.execute("SELECT json FROM history WHERE time >= ?", (since,))
        return sorted((RECORD.validate_json(text) for (text,) in rows), key=lambda one: one.time)

    def notes(self) -> dict[str, str]:
        """What the agent remembers between passes, as JSON by name."""
        return dict(self.db.execute("SELECT name, json FROM notes"))

    def note(self, name: str, text: str) -> None:
        self.db.execute("REPLACE INTO notes VALUES (?, ?)", (name, text))

    def forget_note(self, name: str) -> None:
        self.db.execute("DELETE FROM notes WHERE name = ?", (name,))
