"""Every stored member has a fixture that sets it, and today's code reads each fixture whole. See README.md."""

import json
import re
import shutil
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import partial
from importlib import import_module
from pathlib import Path

import apsw
import pytest
from pydantic import TypeAdapter

import circuit_agent
from capacity_circuit.decision import Phase, State
from capacity_circuit.history import Record, What
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report
from capacity_circuit.store import _Stored as StoredCircuit
from circuit_agent.config import Config
from circuit_agent.daemon.database import open_database, read_database
from circuit_agent.daemon.overrides import Override
from circuit_agent.last_good import last_good
from circuit_agent.notify.news import Topic
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.asking import read_holders
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.pace import SharedPace
from circuit_agent.slurm.ledger.books import Books, read_costs
from circuit_agent.slurm.ledger.file import STORED, StoredLedger
from circuit_agent.slurm.ledger.recovery import Statement
from tests.formats import writing
from tests.formats.members import Members

HERE = Path(__file__).parent
NO_FIXTURE = "add a fixture, as tests/formats/README.md describes"
NOT_A_TYPE = "history by end 1"  # A note that only marks an upgrade as done.
STORED_APART = ("circuits", "records")  # Of a report.


def fixtures(pattern):
    """Folder 1 has forms that are upgraded when they are read, so test_formats.py has its tests."""
    return sorted(path for path in HERE.glob(f"*/{pattern}") if path.parent.name != "1")


def each_fixture(pattern):
    return pytest.mark.parametrize("path", fixtures(pattern), ids=lambda path: str(path.relative_to(HERE)))


def note_types():
    """By name, found in the source so that a new one cannot be forgotten."""
    found, package = {}, Path(circuit_agent.__file__).parent
    for path in package.rglob("*.py"):
        if re.search(r"(?m)^ +NAME\b.*=", path.read_text()):
            parts = path.relative_to(package.parent).with_suffix("").parts
            for value in vars(import_module(".".join(parts).removesuffix(".__init__"))).values():
                if isinstance(value, type) and hasattr(value, "NAME"):
                    found[value.NAME] = value
    return dict(sorted(found.items()))


NOTES = note_types()


def loads(text):
    """A set is written in any order."""

    def in_order(members):
        return {key: sorted(value) if key == "differs_in" else value for key, value in members.items()}

    return json.loads(text, object_hook=in_order)


def as_json(stored_type, value):
    return loads(TypeAdapter(stored_type).dump_json(value))


def restore(path, file=":memory:"):
    db = apsw.Connection(str(file))
    db.execute(path.read_text())
    return db


def table(path, name):
    """By its first column, each row's JSON."""
    return {row[0]: loads(row[-1]) for row in restore(path).execute(f"SELECT * FROM {name}")}


def entries(db):
    return {(sort, key): loads(text) for sort, key, text in db.execute("SELECT sort, key, json FROM entries")}


def collection(path, name):
    """By id, each document's JSON."""
    documents = loads(path.read_text())
    return {
        place.partition("/")[2]: loads(document["json"])
        for place, document in documents.items()
        if place.startswith(f"{name}/")
    }


def as_far_as(old, new):
    """`new` without the members that have been added since. One that has been lost makes it differ from `old`."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    return new


def assert_whole(stored, read):
    assert as_far_as(stored, read) == stored


def in_state(name):
    return [row for path in fixtures("*state.sql") for row in table(path, name).values()]


def in_firestore(name):
    return [row for path in fixtures("firestore.json") for row in collection(path, name).values()]


def in_files(pattern):
    return [loads(path.read_text()) for path in fixtures(pattern)]


def assert_every_member(members, documents):
    missing = sorted(members.all() - members.set_in(documents))
    assert not missing, f"{NO_FIXTURE}: {', '.join(missing)}"


# Every member has a fixture.


@pytest.mark.parametrize("sort", STORED)
def test_every_member_of_the_ledger_has_a_fixture(sort):
    rows = [row for path in fixtures("ledger.sql") for row in entries(restore(path)).items()]
    assert_every_member(Members(STORED[sort]), [entry for (its_sort, _), entry in rows if its_sort == sort])


@pytest.mark.parametrize("name", NOTES)
def test_every_member_of_a_note_has_a_fixture(name):
    tables = [table(path, "notes") for path in fixtures("*state.sql")]
    assert_every_member(Members(NOTES[name]), [notes[name] for notes in tables if name in notes])


@pytest.mark.parametrize(("rows", "reports"), [(in_state, "reports"), (in_firestore, "clusters")])
def test_every_member_in_a_store_has_a_fixture(rows, reports):
    assert_every_member(Members(StoredCircuit), rows("circuits"))
    assert_every_member(Members(Report, without=STORED_APART), rows(reports))
    assert_every_member(Members(Record), rows("history"))
    # It is declared as text, so that a later release can add to it.
    assert {record["what"] for record in rows("history")} == set(What), NO_FIXTURE


@pytest.mark.parametrize(("stored_type", "file"), [(Report, "*report.json"), (Override, "override.json")])
def test_every_member_of_a_message_has_a_fixture(stored_type, file):
    assert_every_member(Members(stored_type), in_files(file))


def test_every_key_of_the_last_good_config_has_a_fixture():
    saved = in_files("last-config.*.json")
    assert_every_member(Members(Config, mode="validation"), [config["keys"] for config in saved])


def members_of_notifications(messages):
    found = {key for message in messages for key in message}
    for change in (change for message in messages for change in message["transitions"]):
        found |= {f"{change['kind']}.{key}" for key in change}
    return found


def test_every_member_of_a_notification_has_a_fixture():
    """It has no type, so today's are made from the fixtures' reports."""
    frozen = in_files("notification.json")
    today = [writing.notification(Report.model_validate(report)) for report in in_files("report.json")]
    assert members_of_notifications(today) == members_of_notifications(frozen), NO_FIXTURE
    assert {change["kind"] for message in frozen for change in message["transitions"]} == set(Topic)


def test_every_state_and_phase_that_the_console_shows_has_a_fixture():
    documents = [document for file in in_files("firestore.json") for document in file.values()]
    shown = [nodeset for document in documents for nodeset in document.get("nodesets", {}).values()]
    assert {nodeset["state"] for nodeset in shown} == set(State), NO_FIXTURE
    assert {nodeset["phase"] for nodeset in shown} == set(Phase), NO_FIXTURE


def test_a_member_counts_only_where_a_fixture_gives_it_another_value_than_its_default():
    class Colour(StrEnum):
        RED = "red"
        BLUE = "blue"

    @dataclass
    class Inner:
        colour: Colour = Colour.RED
        size: int = 1

    @dataclass
    class Outer:
        by_name: dict[str, tuple[Inner | None, ...]] = field(default_factory=dict)

    members = Members(Outer)

    def missing(*inner):
        return members.all() - members.set_in([{"by_name": {"a": list(inner)}}])

    assert members.set_in([{"by_name": {}}]) == set()
    assert missing({"colour": "red", "size": 1}) == {"Inner.colour", "Inner.size", "Colour = blue"}
    assert missing({"colour": "blue", "length": 2}) == {"Inner.size", "Colour = red"}
    assert missing({"colour": "blue"}, {"size": 2}) == set()


# Today's code reads each fixture whole.


@each_fixture("ledger.sql")
def test_the_ledger_saves_what_it_loaded(path):
    db = restore(path)
    stored, ledger = entries(db), StoredLedger(db, Books(apsw.Connection(":memory:")))
    db.execute("DELETE FROM entries")
    ledger.changed.update(stored)
    ledger.save()
    assert entries(db) == stored


@each_fixture("*state.sql")
@pytest.mark.parametrize(
    "opened", [partial(read_database, history_since=0), open_database], ids=["status", "agent"]
)
def test_the_state_is_read_whole(path, opened, tmp_path):
    restore(path, tmp_path / "state.db").close()
    database = opened(tmp_path)
    with closing(database.store.db):
        assert_store_whole(
            database.store, *(table(path, name) for name in ("circuits", "reports", "history"))
        )
        for name, note in table(path, "notes").items():
            if name != NOT_A_TYPE:
                assert_whole(note, as_json(NOTES[name], database.recall(NOTES[name])))


def assert_store_whole(store, circuits, reports, history):
    for key, stored in circuits.items():
        # Only a merge reads when it was decided.
        assert_whole(stored, as_json(StoredCircuit, TypeAdapter(StoredCircuit).validate_python(stored)))
        tracks = {name: track for name, track in stored.items() if name != "decided"}
        assert_whole(tracks, as_json(Circuit, store.circuits()[key]))
    assert_whole(reports, {name: as_json(Report, report) for name, report in store.reports().items()})
    assert_whole(history, {record.id: as_json(Record, record) for record in store.history(0)})


@each_fixture("*report.json")
def test_a_report_is_read_whole(path):
    sent = loads(path.read_text())
    sent.pop("later_records", None)  # No longer read. Only 0.2.0's agents filled it, and it was never stored.
    assert_whole(sent, as_json(Report, Report.model_validate_json(path.read_text())))


@each_fixture("holders.json")
def test_the_hooks_list_of_holders_is_read_whole(path):
    assert vars(read_holders(str(path.with_name("agent.sock")))) == loads(path.read_text())


@each_fixture("costs.sql")
def test_the_books_are_read_whole(path, tmp_path):
    restore(path, tmp_path / "costs.db").close()
    assert read_costs(tmp_path, 0) == {("a", "7", "alice", "genomics"): 6.5}
    books = Books(restore(path))
    assert (books.charged_until, books.unknown_month) == (writing.T, "2027-01")
    assert books.vms()["hpc-a-0"].payers == {"genomics": writing.T + 60}


@each_fixture("spent.json")
def test_an_administrators_figure_is_read_whole(path):
    assert Statement.model_validate_json(path.read_text()).model_dump() == loads(path.read_text())


@each_fixture("pause-of-launches")
def test_the_hooks_pause_is_read_whole(path):
    assert vars(SharedPace(str(path.with_name("agent.sock")), "launches")._read()) == loads(path.read_text())


@each_fixture("override.json")
def test_an_override_is_read_whole(path, tmp_path):
    (tmp_path / "overrides").mkdir()
    shutil.copy(path, tmp_path / "overrides/1.json")
    stored = loads(path.read_text())
    assert_whole(stored, as_json(Override, Override.model_validate_json(path.read_text())))
    circuits = read_database(tmp_path).circuits
    assert_whole(stored["circuits"], {key: as_json(Circuit, circuit) for key, circuit in circuits.items()})


@each_fixture("last-config.*.json")
def test_the_last_good_config_is_read_whole(path, tmp_path):
    (broken := tmp_path / "config.toml").write_text(f'state_dir = "{tmp_path}"\n[oops')
    saved = path.read_text().replace(str(writing.CONFIG), str(broken))
    (tmp_path / "last-config.private.json").write_text(saved)
    assert_whole(loads(saved)["keys"], as_json(Config, last_good(broken)))


@each_fixture("notification.json")
def test_a_notification_still_has_all_that_receivers_were_sent(path):
    def without_prose(members):
        return {key: type(value) if key in ("text", "summary") else value for key, value in members.items()}

    today = writing.notification(Report.model_validate_json(path.with_name("report.json").read_text()))
    frozen = json.loads(path.read_text(), object_hook=without_prose)
    assert_whole(frozen, json.loads(json.dumps(today), object_hook=without_prose))


def restore_firestore(path):
    def with_times(value):
        return datetime.fromisoformat(value["timestamp"]) if "timestamp" in value else value

    store = writing.empty_firestore()
    batch = store.client.batch()
    for place, document in json.loads(path.read_text(), object_hook=with_times).items():
        batch.set(store.client.document(place), document)
    batch.commit()
    return store


@pytest.mark.cloud
@each_fixture("firestore.json")
def test_firestore_is_read_whole(path, emulators):
    store = restore_firestore(path)
    assert_store_whole(store, *(collection(path, name) for name in ("circuits", "clusters", "history")))
    for place, document in loads(path.read_text()).items():
        kind, _, name = place.partition("/")
        if kind == "demand":
            assert store.demand([name], writing.T) == {name: list(document["clusters"])}
        elif kind == "clusters":
            assert store.heartbeat(name) == writing.T


def plain_fields(documents):
    found = set()
    for place, document in documents.items():
        found |= {f"{place.partition('/')[0]}.{key}" for key in document}
        found |= {f"nodesets.{key}" for nodeset in document.get("nodesets", {}).values() for key in nodeset}
    return found


@pytest.mark.cloud
def test_every_plain_field_in_firestore_has_a_fixture_and_is_still_written(emulators):
    """They have no type, so today's are made by storing again what the fixtures hold."""
    frozen, today = set(), set()
    for path in fixtures("firestore.json"):
        frozen |= plain_fields(loads(path.read_text()))
        store = restore_firestore(path)
        for report in store.reports().values():
            today |= plain_fields(writing.firestore_documents(report, store.circuits(), store.history(0)))
    assert today == frozen
