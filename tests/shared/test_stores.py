"""One contract, for both stores."""

import json
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.history import RETENTION, Record
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report, Row
from capacity_circuit.sqlite_store import SqliteStore
from tests.helpers import POOL, T, failed, nodeset, succeeded


@pytest.fixture(params=["sqlite", pytest.param("firestore", marks=pytest.mark.cloud)])
def connect(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path / "state.db")
    from capacity_circuit.firestore_store import FirestoreStore

    request.getfixturevalue("emulators")
    project = f"p-{secrets.token_hex(4)}"
    return lambda: FirestoreStore(project, "named")


def test_a_new_store_is_empty(connect):
    store = connect()
    assert (store.circuits(), store.reports(), store.history(0)) == ({}, {}, [])


def test_a_merge_returns_the_whole_circuit_and_lasts(connect):
    first, second = Circuit.of(failed(text="né 'x'\n")), Circuit.of(failed(50))
    assert connect().merge(POOL, first, T).after == first
    assert connect().merge(POOL, second, T).after == first | second
    assert connect().merge(POOL, first, T) == (first | second, [], None)
    assert connect().circuits() == {POOL: first | second}


def test_concurrent_merges_lose_nothing(connect):
    connect()
    evidence = [failed(10 * n) for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda one: connect().merge(POOL, Circuit.of(one), T), evidence))
    assert connect().circuits() == {POOL: Circuit.of(*evidence)}


def test_an_outage_is_recorded_once_when_it_ends(connect):
    store = connect()
    for one in (failed(), failed(40), succeeded(90), succeeded(90), succeeded(200)):
        store.merge(POOL, Circuit.of(one), one.time)
    assert store.history(0) == [Record(T, POOL, "outage", T + 90, cause="stockout")]


def test_an_outage_that_lapsed_is_recorded_when_the_next_begins(connect):
    store = connect()
    for one in (failed(), failed(86400)):
        store.merge(POOL, Circuit.of(one), one.time)
    assert store.history(0) == [Record(T, POOL, "outage", T + 7200, cause="stockout")]


def test_history_is_in_order_without_duplicates(connect):
    store, records = connect(), [Record(T + n, POOL, "probe") for n in (5, 1, 9)]
    store.record(records, T)
    store.record(records, T)
    assert [record.time - T for record in store.history(T + 2)] == [5, 9]


def test_a_late_report_does_not_replace_a_newer_one(connect):
    store, newer = connect(), Report(cluster="hpc", time=T + 60, rows=[Row(nodeset(), Decision())])
    store.register(newer)
    store.register(Report(cluster="hpc", time=T))
    assert store.reports() == {"hpc": newer}


def test_a_stored_report_may_have_a_nodesets_nodes_beside_it():
    stored = json.loads(Report(cluster="hpc", time=T, rows=[Row(nodeset(), Decision())]).model_dump_json())
    stored["rows"][0]["nodeset"]["nodes"], stored["rows"][0]["masked_nodes"] = "", "hpc-a-[0-7]"
    assert Report.model_validate_json(json.dumps(stored)).rows[0].nodeset == nodeset()


def test_a_later_format_is_refused_and_left_alone(connect, tmp_path):
    store = connect()
    store.merge(POOL, Circuit.of(failed()), T)
    if isinstance(store, SqliteStore):
        store.db.execute("PRAGMA user_version = 2")
    else:
        store.client.document("circuits", POOL).update({"format": 2})
    with pytest.raises(Problem, match=r"format 2.*upgrade"):
        connect().merge(POOL, Circuit.of(failed(50)), T)


def test_sqlite_forgets_history_past_its_retention(tmp_path):
    store = SqliteStore(tmp_path / "state.db")
    store.record([Record(T, POOL, "probe")], T)
    store.record([Record(T + RETENTION + 1, POOL, "probe")], T + RETENTION + 1)
    assert sqlite3.connect(tmp_path / "state.db").execute("SELECT count(*) FROM history").fetchone() == (1,)
