"""Every stored format that has been released. Add a folder for a new one, and never edit an old one."""

import json
import secrets
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from capacity_circuit.policy import decide
from capacity_circuit.service.push import Settings, serve
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.daemon.database import open_database
from circuit_agent.htcondor.sizing.notes import Memory as PoolMemory
from circuit_agent.platforms.toolkit.discovery import Templates
from circuit_agent.slurm import power, reasons
from circuit_agent.slurm.failover import notes as memory
from circuit_agent.slurm.topology import reconciler as topology
from tests.helpers import POOL, ZONE_B, T, push

ONE = Path(__file__).with_name("1")
NOTES = {
    "cloud": CloudKnowledge,
    "htcondor": PoolMemory,
    "idle": power.Idle,
    "reasons": reasons.Reasons,
    "slurm": memory.Memory,
    "templates": Templates,
    "topology": topology.Progress,
}


def check(store, history=("outage", "opened", "moved")):
    circuit = store.circuits()["nodeset hpc a"]
    evidence = decide(circuit, T + 1).evidence
    assert (evidence.cause, evidence.size, evidence.text, evidence.zones_available) == (
        "quota",
        4,
        'né "x"',
        (ZONE_B,),
    )
    assert [track.last - T for track in circuit.tracks] == [0, 0, -50, -100, -300, -200]
    (row,) = store.reports()["hpc"].rows
    assert (list(row.nodeset.pools.values()), row.decision.state, row.waiting, row.excluded) == (
        [POOL],
        "open",
        2,
        8,
    )
    assert tuple(record.what for record in store.history(0)) == history
    assert (store.history(0)[-2].by, store.history(0)[-1].count) == ("alice", 3)


def test_sqlite_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript((ONE / "state.sql").read_text())
        notes = dict(db.execute("SELECT name, json FROM notes"))
    database = open_database(tmp_path)
    check(database.store)
    for name, text in notes.items():
        kept = TypeAdapter(NOTES[name]).dump_python(database.recall(name, NOTES[name]), mode="json")
        assert json.loads(text).items() <= kept.items()


def test_report_1():
    store, senders = SqliteStore(), {"hpc": {"project": "p", "subscription": "hpc"}}
    service = ReportService(
        Settings(project="p", database="d", entries_subscription="e", clusters=senders), store
    )
    serve(push((ONE / "report.json").read_bytes(), "hpc"), lambda: service)
    check(store, ("opened", "moved"))


@pytest.mark.cloud
def test_firestore_1(emulators):
    from capacity_circuit.firestore_store import FirestoreStore

    def with_times(value):
        return datetime.fromisoformat(value["timestamp"]) if "timestamp" in value else value

    store = FirestoreStore(f"p-{secrets.token_hex(4)}", "d")
    for path, document in json.loads((ONE / "firestore.json").read_text(), object_hook=with_times).items():
        store.client.document(path).set(document)
    check(store)
