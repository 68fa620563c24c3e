"""Every stored format that has been released. Add a folder for a new one, and never edit an old one."""

import json
import re
import secrets
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.service.push import Settings, serve
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import NodesetConfig
from circuit_agent.daemon.circuits import LastCircumstances
from circuit_agent.daemon.database import Database, open_database, read_database
from circuit_agent.daemon.meters import Meters
from circuit_agent.daemon.reload import GoodConfig
from circuit_agent.htcondor.failover import reconciler as htcondor_failover
from circuit_agent.htcondor.reading import GroupNotes
from circuit_agent.htcondor.sizing.notes import SizingNotes
from circuit_agent.notify.news import Told
from circuit_agent.notify.outbox import Unsent
from circuit_agent.platforms.toolkit.discovery import Templates
from circuit_agent.resume import orders, record
from circuit_agent.slurm.drain_watch import WatchNotes
from circuit_agent.slurm.failover.notes import FailoverNotes, Failure, Launch
from circuit_agent.slurm.job_comments import CommentNotes
from circuit_agent.slurm.launcher.reconciler import LauncherNotes
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.power import Idle
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reasons import ReasonHistory
from circuit_agent.slurm.topology.plan import Progress
from circuit_agent.slurm.vms import VMs
from tests.helpers import POOL, ZONE_B, T, push

ONE = Path(__file__).with_name("1")
SORTS = (
    CloudKnowledge, FailoverNotes, GroupNotes, htcondor_failover.FailoverNotes, Idle,
    LastCircumstances, Position, Progress, ReasonHistory, SizingNotes, Templates, WatchNotes,
    CommentNotes, GoodConfig, LauncherNotes, Meters, Preemptions, Told, Unsent, VMs,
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
    [partial(read_database, history_since=0), partial(open_database, as_agent=True)],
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
    assert (failover.launches, failover.failures) == ({"hpc-a-0": Launch(T)}, {"a": (Failure(T),)})
    del slurm["launches"], slurm["failures"], slurm["requeues"]  # Anyone could have forged those requeues.
    kept = [value for sort in SORTS for value in as_json(database, sort).values()]
    assert all(value in kept for value in (*slurm.values(), *htcondor.values()))


def test_notes_1():
    store, notes = SqliteStore(), json.loads((ONE / "notes.json").read_text())
    for name, note in notes.items():
        store.note(name, json.dumps(note))
    assert_notes_read_whole(Database(store), notes)
    source = "".join(path.read_text() for path in (ONE.parents[2] / "agent").rglob("*.py"))
    assert set(re.findall(r'NAME: ClassVar\[str\] = "(.* 1)"', source)) == notes.keys()


@pytest.mark.parametrize(("name", "module"), [("orders", orders), ("record", record)])
def test_the_resume_programs_files_1(name, module):
    text = (ONE / f"{name}.json").read_text()
    assert as_far_as(json.loads(text), json.loads(module.dumps(module.loads(text)))) == json.loads(text)
    with pytest.raises(ValueError, match="format 2"):
        module.loads(text.replace('"format": 1', '"format": 2'))
    later = re.sub(r'"(format|nodes|zones)":', r'"colour": "blue", \g<0>', text)
    assert module.loads(later) == module.loads(text)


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
    store.client.document("demand", POOL).set(json.loads((ONE / "demand.json").read_text()))
    assert store.demand([POOL], T + 1) == {POOL: ["hpc"]}
