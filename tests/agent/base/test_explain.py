"""Each sentence is true in the state that produces it, and in the reader's words."""

from dataclasses import replace

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import Row
from circuit_agent.base.explain import explain
from circuit_agent.slurm import reservation_text
from tests.helpers import T, failed, nodeset, succeeded

OUT = decide(Circuit.of(failed(zones_available=("us-central1-f",))), T + 1)
BACK = decide(Circuit.of(failed(zones_available=("us-central1-f",)), succeeded(30)), T + 31)
TAKEN_OUT = decide(Circuit.of(failed(0, Cause.OPENED, until=T + 99, source="ann")), T + 1)


@pytest.mark.parametrize(
    ("decision", "options", "said", "unsaid"),
    [
        (Decision(), {}, "no known shortage", "circuit"),
        (OUT, {}, "It is tried again from", "circuit"),
        (OUT, {"probes": False}, "has been unavailable", "tried again"),
        (OUT, {"has_alternatives": True}, "The own choice of nodeset a has been", "Nodeset a"),
        (replace(OUT, borrowed=True), {}, "another nodeset met in cluster hpc", "circuit"),
        (BACK, {}, "4 VMs at a time", "us-central1-f"),
        (BACK, {"probes": False}, "is coming back", "at a time"),
        (TAKEN_OUT, {"has_alternatives": True}, "Nodeset a is out of use", "own choice"),
        (replace(TAKEN_OUT, own_choice_only=True), {"has_alternatives": True}, "own choice", "Nodeset a"),
    ],
)
def test_a_decision_is_told_truly(decision, options, said, unsaid):
    text = explain(nodeset(), decision, **options)
    assert (said in text, unsaid in text) == (True, False)


def test_an_errors_text_can_neither_pose_as_a_tag_nor_cause_a_write():
    def comment(text):
        decision = decide(Circuit.of(failed(0, Cause.QUOTA, text=text, quota="CPUS (limit 8)")), T + 1)
        return reservation_text.read(str(reservation_text.describe(Row(nodeset(), decision), "me:1")))

    posing = comment("x [because y] [quota z] [revision 0] [agent you]")
    assert posing[1:] == comment("no room")[1:] == ("a quota", "CPUS (limit 8)", posing.revision, "me:1")
