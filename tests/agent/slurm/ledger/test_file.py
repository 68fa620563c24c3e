"""The ledger on disk."""

import sqlite3
from contextlib import closing

import pytest

from capacity_circuit.errors import Problem
from capacity_circuit.offering import OfferingKey
from circuit_agent.slurm.ledger import events
from circuit_agent.slurm.ledger.file import open_ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt
from tests.helpers import ZONE_C, T


def test_what_was_saved_is_there_after_a_restart_and_what_was_forgotten_is_not(tmp_path):
    ledger = open_ledger(tmp_path)
    for node in ("a-0", "a-1"):
        ledger.load(node, Launch(T, Stage.UP, T, offering=OfferingKey(ZONE_C, spot=False)))
    ledger.save()
    ledger.advance(["a-1"], events.PoweredDown(), T)
    ledger.forget_old(T + 601)
    ledger.save()
    ledger.close()
    again = open_ledger(tmp_path)
    assert (again.launches, again.away) == (ledger.launches, {"a-0"})


def test_a_corrupt_one_is_kept_aside_and_a_later_one_is_refused(tmp_path):
    (path := tmp_path / "launches/ledger.db").parent.mkdir()
    path.write_bytes(b"nonsense" * 999)
    open_ledger(tmp_path).close()
    assert len(list(path.parent.glob("ledger.corrupt-*"))) == 1
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(Problem, match="from a later release"):
        open_ledger(tmp_path)


@pytest.mark.parametrize(
    ("damage", "launches"),
    [
        (
            """INSERT INTO entries VALUES ('launches', 'a-9', '{"began": 1, "stage": "new"}')""",
            {"a-0", "a-1"},
        ),
        ("UPDATE entries SET json = '{' WHERE key = 'a-0'", {"a-1"}),
        ("UPDATE entries SET json = '{}' WHERE sort = 'attempts'", {"a-0"}),
        ("UPDATE entries SET json = json_set(json, '$.saved', 7) WHERE sort = 'summary'", {"a-0", "a-1"}),
    ],
)
def test_an_entry_that_cannot_be_read_loses_nothing_else(tmp_path, caplog, damage, launches):
    ledger = open_ledger(tmp_path)
    ledger.load("a-0", Launch(T))
    ledger.load("a-1", Launch(T, hooked=True, attempts=("x",)))
    ledger.set("attempts", "x", Attempt("x", "a", OfferingKey(), "a-1", T))
    ledger.note(spent={"2027-01": 1990})
    ledger.save()
    ledger.db.execute(damage)
    ledger.close()
    again = open_ledger(tmp_path)
    assert (again.launches.keys(), again.summary.spent) == (launches, {"2027-01": 1990})
    assert "cannot be read" in caplog.text
