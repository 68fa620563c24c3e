"""Every stored format that has been released. Add a folder for a new one, and never edit an old one."""

import json
import secrets
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import apsw
import pytest
from pydantic import TypeAdapter

from capacity_circuit.offering import OfferingKey
from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.service.push import FunctionSettings, serve
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import NodesetConfig
from circuit_agent.daemon.circuits import LastCircumstances
from circuit_agent.daemon.database import Database, open_database, read_database
from circuit_agent.daemon.meters import Meters
from circuit_agent.htcondor.failover import reconciler as htcondor_failover
from circuit_agent.htcondor.reading import GroupNotes
from circuit_agent.htcondor.sizing.notes import SizingNotes
from circuit_agent.last_good import last_good
from circuit_agent.notify.news import Told
from circuit_agent.notify.outbox import Unsent
from circuit_agent.platforms.toolkit.discovery import MarketNotes, Templates
from circuit_agent.slurm.drain_watch import WatchNotes
from circuit_agent.slurm.failover.notes import FailoverNotes, Failure
from circuit_agent.slurm.job_comments import CommentNotes
from circuit_agent.slurm.ledger.books import Books
from circuit_agent.slurm.ledger.file import StoredLedger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.ledger.stored_launch import StoredLaunch
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.power import Idle
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reasons import ReasonHistory
from circuit_agent.slurm.topology.plan import Progress
from tests.helpers import POOL, ZONE_B, ZONE_C, T, push

ONE = Path(__file__).with_name("1")
SORTS = (
    CloudKnowledge, FailoverNotes, GroupNotes, htcondor_failover.PoolFailoverNotes, Idle,
    LastCircumstances, Position, Progress, ReasonHistory, SizingNotes, Templates, WatchNotes,
    CommentNotes, Meters, Preemptions, Told, Unsent,
)  # fmt: skip
NOTES = {sort.NAME: sort for sort in SORTS}


def check(store, history=("outage", "opened", "moved")):
    circuit = store.circuits()["nodeset hpc a"]
    evidence = decide(circuit, T + 1).evidence
    assert (evidence.cause, evidence.size, evidence.text, evidence.zones_available) == (
        "quota",
        4,
        'né "x"',
        (ZONE_B,),
    )
    assert [track.last - T for track in circuit.tracks[:6]] == [0, 0, -50, -100, -300, -200]
    (row,) = store.reports()["hpc"].rows
    assert (list(row.nodeset.pools.values()), row.decision.state, row.waiting, row.excluded) == (
        [POOL],
        "open",
        2,
        8,
    )
    assert tuple(one.what for one in store.history(0)) == history
    assert (store.history(0)[-2].by, store.history(0)[-1].count) == ("alice", 3)


def as_json(database, sort):
    return TypeAdapter(sort).dump_python(database.recall(sort), mode="json")


def as_far_as(old, new):
    """Without the fields that have been added since."""
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return {key: as_far_as(old[key], new[key]) for key in old} if isinstance(old, dict) else new


def assert_notes_read_whole(database, notes):
    for name, note in notes.items():
        assert as_far_as(note, as_json(database, NOTES[name])) == note


@pytest.mark.parametrize(
    "opened",
    [partial(read_database, history_since=0), open_database],
    ids=["status", "agent"],
)
def test_sqlite_1(tmp_path, opened):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript((ONE / "state.sql").read_text())
        notes = {name: json.loads(text) for name, text in db.execute("SELECT name, json FROM notes")}
    database = opened(tmp_path)
    check(database.store)
    slurm, htcondor = notes.pop("slurm"), notes.pop("htcondor")
    assert_notes_read_whole(database, notes)
    failover = database.recall(FailoverNotes)
    assert failover.failures == {"a": (Failure(T),)}
    kept = [value for sort in SORTS for value in as_json(database, sort).values()]
    assert all(value in kept for value in (*map(slurm.get, ("seen", "probed", "lifted")), *htcondor.values()))
    assert as_far_as(slurm["touched"], as_json(database, WatchNotes)["changes"]) == slurm["touched"]
    if opened is open_database:  # Only the agent has the ledger.
        ledger = database.ledger
        assert (ledger.launches.keys(), ledger.spare) == (
            {*slurm["launches"], *slurm["failed"]},
            slurm["probes"].keys(),
        )


def test_notes_1_and_launch_records_1(tmp_path):
    notes = json.loads((ONE / "notes.json").read_text())
    store = SqliteStore(tmp_path / "state.db")
    for name, note in notes.items():
        store.note(name, json.dumps(note))
    (folder := tmp_path / "launches").mkdir()
    shutil.copy(ONE / "record.json", folder / "a.0123.json")
    shutil.copy(ONE / "orders.json", folder)
    database = open_database(tmp_path)

    del notes["config 1"]  # A copy of the config, which the agent writes afresh when it starts.
    # What is known of launches has moved to the ledger.
    vms, _, failover = notes.pop("vms 1"), notes.pop("launcher 1"), notes["slurm failover 1"]
    notes["slurm failover 1"] = {key: failover[key] for key in as_json(database, FailoverNotes)}
    assert_notes_read_whole(database, notes)
    ledger, summary = database.ledger, database.ledger.summary
    assert {node: one.stage for node, one in ledger.launches.items()} == {
        "hpc-a-0": Stage.UP, "hpc-a-1": Stage.WANTED, "hpc-a-2": Stage.WANTED, "hpc-b-0": Stage.UP, "hpc-b-1": Stage.ENDING,
    }  # fmt: skip
    assert (ledger.launches["hpc-a-0"].probe, ledger.spare) == (OfferingKey(ZONE_C), {"hpc-a-0"})
    assert (summary.node_seconds, summary.failed_at) == (vms["node_seconds"], {"a": T, f"a on {ZONE_C}": T})
    assert (summary.vm_ended, summary.cause_awaited, summary.excluded) == (
        T,
        failover["cause_awaited"],
        ("hpc-a-[0-7]",),
    )
    assert not list(folder.glob("*.json"))


def test_market_1():
    store = SqliteStore()
    store.note("market 1", text := (ONE / "market.json").read_text())
    assert as_json(Database(store), MarketNotes) == json.loads(text)


def test_ledger_1():
    db = apsw.Connection(":memory:")
    db.execute((ONE / "ledger.sql").read_text())
    stored = {(sort, key): json.loads(text) for sort, key, text in db.execute("SELECT * FROM entries")}
    ledger = StoredLedger(db, Books(apsw.Connection(":memory:")))
    for (sort, key), entry in stored.items():
        read = ledger.summary if sort == "summary" else getattr(ledger, sort)[key]
        read = StoredLaunch.of(read) if sort == "launches" else read
        assert as_far_as(entry, TypeAdapter(type(read)).dump_python(read, mode="json")) == entry


def test_a_report_from_a_later_release_is_read_as_far_as_it_is_known():
    known = json.loads((ONE / "report.json").read_text())
    later = json.loads(json.dumps(known), object_hook=lambda members: members | {"colour": "blue"})
    later["circuits"].pop("colour")
    assert Report.model_validate(later) == Report.model_validate(known)
    later["rows"][0]["decision"]["evidence"]["cause"] = later["records"][0]["what"] = "meteor"
    report = Report.model_validate(later)
    assert (report.rows[0].decision.evidence.cause, report.records[0].what) == ("unknown", "meteor")


def test_a_nodeset_is_sent_as_it_was_released_whatever_the_config_adds_to_it():
    released = json.loads((ONE / "report.json").read_text())
    report = Report.model_validate(released)
    configured = NodesetConfig(**report.rows[0].nodeset.model_dump(), cpus=8)
    report = report.model_copy(update={"rows": [replace(report.rows[0], nodeset=configured)]})
    (row,) = json.loads(report.model_dump_json())["rows"]
    assert row["nodeset"] == released["rows"][0]["nodeset"]


def test_report_1():
    store, senders = SqliteStore(), {"hpc": {"project": "p", "subscription": "hpc"}}
    service = ReportService(
        FunctionSettings(project="p", database="d", entries_subscription="e", clusters=senders), store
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
    store.client.document("demand", POOL).set(json.loads((ONE / "demand.json").read_text()))
    assert store.demand([POOL], T + 1) == {POOL: ["hpc"]}


def test_override_1_and_last_good_config_1(tmp_path):
    (tmp_path / "overrides").mkdir()
    shutil.copy(ONE / "override.json", tmp_path / "overrides/1.json")
    assert decide(read_database(tmp_path).circuits["nodeset hpc a"], T + 1).evidence.text == "drill"
    (config := tmp_path / "config.toml").write_text(f'state_dir = "{tmp_path}"\n[oops')
    (tmp_path / "last-config.json").write_text(
        (ONE / "last-config.json").read_text().replace("PATH", str(config))
    )
    assert last_good(config).nodesets["a"].nodes == "hpc-a-[0-7]"
