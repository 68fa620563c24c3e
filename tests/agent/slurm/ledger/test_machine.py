"""The table of a launch's states and events."""

import inspect
import logging
import re
from pathlib import Path

import pytest

import circuit_agent
from capacity_circuit.offering import OWN
from circuit_agent.slurm.ledger import Ledger, events, machine
from circuit_agent.slurm.ledger.launch import State
from lab import diagram
from tests.helpers import ZONE_A, T

NODE = "hpc-a-0"
ASKED, MADE = events.Asked("attempt", OWN), events.Made(ZONE_A, OWN)


def states(*happenings):
    ledger, seen = Ledger(), []
    for event in happenings:
        ledger.advance([NODE], event, T)
        seen.append(ledger.launches[NODE].state.name)
    return " ".join(seen)


def test_a_healthy_launch():
    life = [events.PoweredUp(T), events.Requested("r"), ASKED, MADE, events.Registered(), events.Stopped()]
    assert states(*life, events.PoweredDown()) == "UNHOOKED CHOOSING ASKED BOOTING UP ENDING GONE"


def test_a_launch_that_waits_with_no_script():
    life = [events.Requested("r"), ASKED, events.Refused(), events.ScriptLeft(), events.Recalled()]
    assert states(*life, events.PickedUp("s")) == "CHOOSING ASKED CHOOSING PARKED RECALLED CHOOSING"


def test_a_script_that_follows_one_which_was_killed_looks_first():
    life = [events.Requested("r"), events.Recalled(), events.PickedUp("s"), events.NoneFound()]
    assert states(*life) == "CHOOSING RECALLED LOOKING CHOOSING"


def test_an_illegal_pair_raises_in_tests():
    with pytest.raises(machine.IllegalChange, match="Asked cannot take the launch of hpc-a-0 from BOOTING"):
        states(events.Requested("r"), ASKED, MADE, ASKED)


def test_in_service_it_is_logged_and_applied(monkeypatch, caplog):
    monkeypatch.setattr(machine, "STRICT", False)
    assert states(events.Requested("r"), ASKED, MADE, ASKED).endswith("BOOTING ASKED")
    assert "a bug: Asked cannot take" in caplog.text


def test_each_change_of_state_is_one_debug_line(caplog):
    caplog.set_level(logging.DEBUG)
    Ledger().advance(["hpc-a-0", "hpc-a-1"], events.Requested("r"), T)
    assert caplog.messages == ["hpc-a-[0-1]: Requested, so from GONE to CHOOSING"]


def test_every_event_has_a_row_and_every_state_can_be_reached():
    classes = inspect.getmembers(events, inspect.isclass)
    concrete = {
        kind for _, kind in classes if issubclass(kind, events.Event) and not inspect.isabstract(kind)
    }
    assert {row.event for row in machine.TABLE} == concrete
    assert {state for row in machine.TABLE if row.usual for state in row.after} == set(State)


def test_only_the_ledger_writes_a_launch():
    package = Path(circuit_agent.__file__).parent
    writes = re.compile(r'ledger\.load\(|\.launches\[[^]]*\] *=[^=]|\.set\("launches"')
    writers = {path.parent.name for path in package.rglob("*.py") if writes.search(path.read_text())}
    assert writers == {"ledger"}


def test_the_manuals_diagram_is_drawn_from_the_table():
    page = diagram.PAGE.read_text()
    assert page == diagram.redrawn(page), "run: python -m lab.diagram"
