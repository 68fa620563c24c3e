"""Every way into and out of an outage is told once, to the log and to history."""

import json

import pytest

from capacity_circuit.model import Cause, Circuit
from capacity_circuit.service import writer
from capacity_circuit.sqlite_store import SqliteStore
from capacity_circuit.tracks import LAPSE
from tests.helpers import OWN, T, failed, succeeded

DAY = 86400


@pytest.fixture
def told(monkeypatch, capsys):
    """Writes evidence as a function does. A number is a heartbeat at that time, which brings none."""
    monkeypatch.setattr(writer, "PACE", 0)

    def write(*steps, late_by=0):
        store = SqliteStore()
        into = writer.Writer(store)
        for step in steps:
            circuit, now = (Circuit(), T + step) if isinstance(step, int) else (Circuit.of(step), step.time)
            into.write(OWN, circuit, now + late_by)
        entries = map(json.loads, capsys.readouterr().out.splitlines())
        states = [entry["state"] for entry in entries if entry["event"] == "transition"]
        return states, [(one.time - T, one.end - T, one.cause) for one in store.history(0)]

    return write


def test_failed_probes_are_no_transition_and_the_last_failure_gives_the_cause(told):
    steps = failed(), 61, failed(100, Cause.QUOTA), succeeded(200), 300
    assert told(*steps) == (["open", "closed"], [(0, 200, "quota")])


def test_a_lapse_is_told_once(told):
    assert told(failed(), DAY, 2 * DAY) == (["open", "closed"], [(0, LAPSE, "stockout")])


@pytest.mark.parametrize("heartbeats", [[], [DAY]])
def test_an_outage_after_a_lapse_is_a_new_one(told, heartbeats):
    assert told(failed(), *heartbeats, failed(DAY + 1)) == (
        ["open", "closed", "open"],
        [(0, LAPSE, "stockout")],
    )


def test_an_override_and_its_end_are_told_and_are_no_outage(told):
    assert told(failed(0, Cause.OPENED, until=T + 999), 500, 1000) == (["open", "closed"], [])


def test_an_outage_goes_on_behind_an_override_until_close_dismisses_it(told):
    steps = failed(), failed(50, Cause.OPENED, until=T + 999), failed(400, Cause.CLOSED)
    assert told(*steps) == (["open", "open", "closed"], [(0, 400, "stockout")])


def test_an_outage_of_unknown_errors_runs_from_the_first(told):
    errors = [failed(seconds, Cause.UNKNOWN) for seconds in (0, 300, 600)]
    assert told(*errors, succeeded(900)) == (["open", "closed"], [(0, 900, "unknown")])


def test_evidence_that_comes_days_late_gives_the_same_history(told):
    assert told(failed(), failed(100), succeeded(200), late_by=3 * DAY)[1] == [(0, 200, "stockout")]
