"""Which nodes are free."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Needs, Snapshot, Wish
from tests.helpers import ZONE_C, T, failed, nodeset

A, B = nodeset(), nodeset("b", accelerators="gpu:1")
OUT = decide(Circuit.of(failed()), T + 2)


def picture_with(table, *, listening=True):
    """Both own choices are out, and nodeset b has this alternative."""
    (alternative,) = resolve(Original(B), [AlternativeConfig(**table)])
    snapshot = Snapshot(
        T + 2, [Group(A.names | B.names, node_flags("idle+powered_down"))], {"p": A.names | B.names}
    )
    offerings = {"a": [Offering.own_choice(A)], "b": [Offering.own_choice(B), alternative]}
    decisions = {"a": OUT, "b": OUT, alternative.name: Decision()}
    return Picture(snapshot, [A, B], offerings, decisions, listening=listening)


@pytest.mark.parametrize(
    ("table", "listening", "free"),
    [
        ({"zones": [ZONE_C]}, True, B.names),
        ({"zones": [ZONE_C]}, False, set()),
        ({"flex_start": True}, True, set()),
    ],
)
def test_a_nodeset_is_free_if_an_alternative_can_give_it_vms_at_once(table, listening, free):
    assert picture_with(table, listening=listening).free == free


@pytest.mark.parametrize(("wish", "free"), [(Wish.ZONES, B.names), (Wish.NONE, set())])
def test_but_not_for_a_job_that_may_not_have_that_alternative(wish, free):
    job = Job("1", "CONFIGURING", "p", needs=Needs(wish=wish))
    assert picture_with({"zones": [ZONE_C]}).free_elsewhere(job, "a") == free
