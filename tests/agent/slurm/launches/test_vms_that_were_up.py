"""Slurm has given a job hpc-a-0, whose VM of an alternative was up, and other nodes that have none."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.offering import Offering, OfferingKey
from circuit_agent.config import AlternativeConfig, Budget
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.actions import EndWait
from circuit_agent.slurm.launches.choose import NoOffering
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.patience import Patience
from circuit_agent.slurm.snapshot import Job, Needs, Snapshot
from tests.helpers import ZONE_A, ZONE_B, ZONE_C, T, nodeset

IN_C, ON_DEMAND = OfferingKey(ZONE_C), OfferingKey(ZONE_A, spot=False)
WANTED = Launch(T, Stage.WANTED, job="1", hooked=True)


def with_vm(offering, stage=Stage.UP, **facts):
    return Launch(T, stage, job="1", hooked=True, offering=offering, zone=offering.zone or ZONE_B, **facts)


def pictured(launches, zones_of_b=(), batch=False, other_jobs=(), budget=None):
    """Nodeset a is in zone a, and may use c. Nodeset b is in zone b. The partition is exclusive."""
    nodesets, ledger = [nodeset(), nodeset("b", zones=[ZONE_B])], Ledger()
    offerings = {
        own.name: [
            Offering.own_choice(own),
            *resolve(Original(own), [AlternativeConfig(zones=[zone]) for zone in zones]),
        ]
        for own, zones in zip(nodesets, ([ZONE_C], zones_of_b), strict=True)
    }
    for node, launch in launches.items():
        ledger.load(node, launch)
    needs = Needs(time_limit=600, account="genomics")
    job = Job("1", "CONFIGURING", "main", started=T, nodes=",".join(launches), batch=batch, needs=needs)
    decisions = {offering.name: Decision() for listed in offerings.values() for offering in listed}
    snapshot = Snapshot(T + 2, [], {}, [job, *other_jobs])
    return Picture(snapshot, nodesets, offerings, decisions, budget, ledger=ledger)


def chosen(picture):
    """By node, its next zone or else what becomes of it. No VM may be given back."""
    found = list(choices(picture, picture.ledger, T + 2))
    assert not any(choice.give_back for choice in found)
    return {
        choice.nodes[0]: choice.outcome.zones[0] if isinstance(choice.outcome, Offering) else choice.outcome
        for choice in found
    }


@pytest.mark.parametrize(
    ("vm", "zones_of_b", "batch", "gets"),
    [
        (IN_C, [ZONE_C], False, ZONE_C),
        (ON_DEMAND, [ZONE_A], False, ZONE_A),
        (IN_C, [], False, ZONE_B),
        (ON_DEMAND, [], False, ZONE_B),
        (IN_C, [], True, NoOffering.REQUEUE),
    ],
)
def test_another_nodeset_joins_it_unless_it_never_could(vm, zones_of_b, batch, gets):
    picture = pictured({"hpc-a-0": with_vm(vm), "hpc-b-0": WANTED}, zones_of_b, batch)
    assert chosen(picture) == {"hpc-b-0": gets}


@pytest.mark.parametrize(
    "of_b", [WANTED, *(with_vm(OfferingKey(), stage) for stage in (Stage.CREATED, Stage.UP))]
)
def test_its_own_nodeset_joins_it_however_far_the_other_has_got_in_its_own_zone(of_b):
    picture = pictured({"hpc-a-0": with_vm(IN_C), "hpc-a-1": WANTED, "hpc-b-0": of_b})
    assert chosen(picture)["hpc-a-1"] == ZONE_C


def test_its_own_nodeset_joins_it_though_the_job_also_has_a_node_that_is_not_ours():
    picture = pictured({"hpc-a-0": with_vm(IN_C), "hpc-a-1": WANTED, "login-0": Launch(T, Stage.GONE)})
    assert chosen(picture) == {"hpc-a-1": ZONE_C}


RUNS_THERE = Job("2", "RUNNING", "main", started=T, nodes="hpc-a-0")


@pytest.mark.parametrize(
    ("budget", "denied", "case", "ended"),
    [
        (Budget(per_month=100), True, {}, True),
        (Budget(per_month=9000, accounts={"genomics": 100}), True, {}, True),
        (Budget(per_month=9000, accounts={"vision": 100}), True, {}, False),
        (None, True, {}, False),
        (Budget(per_month=100), False, {}, False),
        (Budget(per_month=100), True, {"batch": True}, False),
        (Budget(per_month=100), True, {"other_jobs": [RUNS_THERE]}, False),
    ],
)
def test_its_wait_is_ended_only_if_that_keeps_to_a_budget(budget, denied, case, ended):
    vm = with_vm(ON_DEMAND, extra=3600, until=T + 600, payers={"genomics": T + 600})
    picture = pictured({"hpc-a-0": vm, "hpc-a-1": WANTED}, budget=budget, **case)
    if denied:
        picture.ledger.deny("1", "a", T)
    plan = Patience(None, None, lambda *_: picture).plan(None, {}, T + 2)
    assert [action.jobs for action in plan.actions if isinstance(action, EndWait)] == [("1",)] * ended
