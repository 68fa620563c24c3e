"""Has the product's own writers make a fixture's files. See README.md."""

import json
import os
import secrets
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from circuit_agent import last_good
from circuit_agent.config import checked
from circuit_agent.daemon.database import open_database
from circuit_agent.notify import news
from circuit_agent.slurm.ledger.file import open_ledger

T = 1_800_000_000
CONFIG = Path("/etc/hpc/capacity-circuit.toml")


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def _write_sql(path, database):
    with closing(sqlite3.connect(database)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        path.write_text("\n".join([f"PRAGMA user_version = {version};", *db.iterdump(), ""]))


def write_state(folder, report=None, notes=(), circuits=None, records=(), name="state.sql"):
    with TemporaryDirectory() as state_dir:
        database = open_database(Path(state_dir))
        for note in notes:
            database.remember(note)
        for key, circuit in (circuits or {}).items():
            database.add(key, circuit)
        database.record(list(records))
        database.save(T, report)
        database.store.db.close()
        database.ledger.close()
        _write_sql(folder / name, Path(state_dir, "state.db"))


def write_ledger(folder, fill):
    """`fill` is given an empty ledger."""
    with TemporaryDirectory() as state_dir:
        ledger = open_ledger(Path(state_dir))
        fill(ledger)
        ledger.save()
        ledger.close()
        _write_sql(folder / "ledger.sql", Path(state_dir, "launches/ledger.db"))
        _write_sql(folder / "costs.sql", Path(state_dir, "costs.db"))


def write_report(folder, report):
    (folder / "report.json").write_text(report.model_dump_json() + "\n")


def write_override(folder, override):
    with TemporaryDirectory() as state_dir:
        override.save(Path(state_dir))
        (saved,) = Path(state_dir, "overrides").iterdir()
        (folder / "override.json").write_text(saved.read_text() + "\n")


def write_last_config(folder, name, keys):
    checked(keys, CONFIG)
    with TemporaryDirectory() as state_dir:
        last_good.save(keys, CONFIG, Path(state_dir))
        saved = Path(state_dir, "last-config.private.json")
        (folder / f"last-config.{name}.json").write_text(saved.read_text() + "\n")


def notification(report):
    """What people are sent, when all that they have heard so far is that the nodeset `healthy` is out."""
    told = news.Told(
        open_since={"healthy": T - 900}, last_limited={"healthy": T - 60}, gathering_since=T - 60
    )
    _, changes = news.advance(told, report, T)
    return json.loads(json.dumps(news.message(report, changes, T)))


def empty_firestore():
    from capacity_circuit.firestore_store import FirestoreStore

    if "FIRESTORE_EMULATOR_HOST" not in os.environ:
        raise SystemExit("Start Firestore's emulator, and set FIRESTORE_EMULATOR_HOST.")
    return FirestoreStore(f"p-{secrets.token_hex(4)}", "d")


def firestore_documents(report, circuits=None, records=()):
    """By path, what the functions store of these. JSON has no times, so each is {"timestamp": ...}."""
    store = empty_firestore()
    store.register(report)
    for key, circuit in (circuits or {}).items():
        store.merge(key, circuit, T)
    store.record(records, T)
    documents = {
        document.reference.path: document.to_dict()
        for collection in store.client.collections()
        for document in collection.stream()
    }
    return json.loads(json.dumps(documents, default=lambda time: {"timestamp": datetime.isoformat(time)}))
