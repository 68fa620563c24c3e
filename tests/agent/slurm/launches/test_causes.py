"""Telling a broken nodeset from a bad host, and a shortage of placement groups from one of VMs."""

import pytest

from capacity_circuit.classify import SUCCESS, Diagnosis
from capacity_circuit.events import TIMED_OUT, Event
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.offering import OWN
from capacity_circuit.policy import decide
from circuit_agent.slurm.launches import groups, useless
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Attempt
from tests.helpers import STOCKOUT, T

GOOD, BAD = SUCCESS, Diagnosis(Cause.UNKNOWN, TIMED_OUT)


@pytest.mark.parametrize(
    ("vms", "shut"),
    [
        ([(0, 300, BAD)], False),
        ([(0, 300, BAD), (0, 300, BAD)], True),
        ([(0, 300, BAD), (400, 700, BAD)], True),
        ([(0, 60, GOOD), (0, 300, BAD), (0, 300, BAD)], False),
        ([(0, 300, BAD), (310, 350, GOOD), (400, 700, BAD)], False),
        ([(0, 60, GOOD), (100, 400, BAD), (100, 400, BAD)], True),
        ([(0, 300, BAD), (0, 300, BAD), (400, 450, GOOD)], False),
    ],
)
def test_two_useless_vms_with_no_good_one_beside_them_shut_a_nodeset(vms, shut):
    ledger, circuit = Ledger(), Circuit()
    for number, (asked, known, diagnosis) in enumerate(vms):
        launches = {f"hpc-a-{number}": Launch(T + asked, asked=T + asked, created=T + asked + 9)}
        for _ in range(2):  # A node's reason is read again on every pass.
            event = useless.count(Event(T + known, diagnosis, "", registration=True), "a", launches, ledger)
            circuit |= Circuit.of(event.evidence("hpc", T))
    assert decide(circuit, T + known + 1).out is shut


@pytest.mark.parametrize(
    ("story", "short"),
    [
        ("group-fails single-comes", True),
        ("group-fails single-comes group-fails", True),
        ("single-comes group-fails", False),
        ("group-fails single-comes single-fails", False),
        ("group-fails single-comes group-comes", False),
    ],
)
def test_only_groups_are_short_when_a_single_vm_comes_after_one_has_failed(story, short):
    ledger = Ledger()
    for time, word in enumerate(story.split(), T):
        outcome = {"cause": Cause.STOCKOUT, "text": STOCKOUT} if "fails" in word else {"cause": Cause.SUCCESS}
        ledger.attempts[str(time)] = Attempt(
            "", "a", OWN, "", time, answered=time, grouped="group" in word, **outcome
        )
    assert groups.only_groups_are_short("a", ledger) is short
