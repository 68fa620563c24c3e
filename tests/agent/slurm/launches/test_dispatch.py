"""What the agent answers a script, from the last pass's picture."""

from math import inf

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.text import month_bounds
from circuit_agent.config import AlternativeConfig, Budget
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Insert,
    Progress,
    Recap,
    Telling,
)
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.needs import choices
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.snapshot import Group, Job, Needs, Snapshot
from tests.helpers import ZONE_A, ZONE_C, T, nodeset


@pytest.mark.parametrize(("age", "answers"), [(80, True), (100, False), (-100, False)])
def test_an_agent_that_has_not_read_slurm_lately_leaves_the_toolkit_to_itself(age, answers):
    dispatcher = Dispatcher(Ledger(), T)
    dispatcher.picture = Picture(Snapshot(T, [], {}), [nodeset()], {}, {})
    assert (dispatcher.answer(Telling("request"), T + age) is not None) == answers


@pytest.mark.parametrize(
    ("flags", "job", "at_once"),
    [
        ("idle powering_up", "", False),
        ("idle", "", False),
        ("allocated", "", False),
        ("allocated powering_up", "CONFIGURING", True),
        ("allocated", "RUNNING", True),
    ],
)
def test_a_healthy_launch_waits_for_a_pass_if_its_job_may_have_taken_a_vm_in_another_zone(
    flags, job, at_once
):
    """The ledger is newer than the picture: a pass that is still under way has seen that the VM is no longer spare."""
    own, ledger, other = nodeset(), Ledger(), "hpc-b-0"
    ledger.load(other, Launch(T, Stage.CREATED, hooked=True, offering=OfferingKey(ZONE_C)))
    jobs = [Job("1", job, "main", started=T, nodes=other)] if job else []
    snapshot = Snapshot(T, [Group(nodes=frozenset([other]), flags=frozenset(flags.split()))], {}, jobs)
    dispatcher = Dispatcher(ledger, T)
    dispatcher.picture = Picture(snapshot, [own], {"a": [Offering.own_choice(own)]}, {"a": Decision()})
    insert = Insert(f"zones/{ZONE_A}", {"perInstanceProperties": {"hpc-a-0": {}}})
    reply = dispatcher.answer(Progress("script", recap=Recap(["r"], []), new={"r": insert}), T + 1)
    assert bool(reply.orders) == at_once


@pytest.mark.parametrize(
    ("flags", "read", "chosen"), [("allocated", T, False), ("allocated", T + 2, True), ("idle", T, True)]
)
def test_nothing_is_chosen_for_a_node_whose_job_started_between_sinfos_answer_and_squeues(
    flags, read, chosen
):
    own, ledger, node = nodeset(), Ledger(), "hpc-a-0"
    ledger.advance([node], events.PoweredUp(T - 5), T)
    ledger.advance([node], events.Requested("r"), T + 1)
    snapshot = Snapshot(read, [Group(frozenset([node]), frozenset([flags, "powering_up"]))], {})
    picture = Picture(snapshot, [own], {"a": [Offering.own_choice(own)]}, {"a": Decision()})
    assert [choice.verdict is not None for choice in choices(picture, ledger, T + 2)] == [chosen]


MONTH_LEFT = month_bounds(T)[1] - T


@pytest.mark.parametrize(
    ("budget", "limit", "bought"),
    [
        ({"per_month": 50}, 3600, ""),
        ({"per_month": 250}, 3600, "01"),
        ({"per_month": 1000}, 3600, "01234"),
        ({"per_month": 1000, "accounts": {"Genomics": 150}}, 3600, "034"),
        ({"per_month": 250, "accounts": {"genomics": 150, "vision": 1000}}, 3600, "03"),
        ({"per_month": 1000}, inf, ""),
        ({"per_month": 250, "assume_time_limit": "1h"}, inf, "01"),
        ({"per_month": 250, "assume_time_limit": "1h"}, 7200, "0"),
        ({"per_month": 100 * MONTH_LEFT / 3600 + 10}, inf, "0"),
        ({"per_month": 100 * MONTH_LEFT / 3600 + 10}, 30 * 86400, "0"),
    ],
)
def test_a_burst_of_jobs_shares_what_is_left_of_the_budget(budget, limit, bought):
    """Each costs $100 an hour. The first three are one account's."""
    own, ledger = nodeset(spot=True), Ledger()
    (on_demand,) = resolve(Original(own), [AlternativeConfig(spot=False)])
    offerings = [Offering.own_choice(own), on_demand.model_copy(update={"extra": 100})]
    jobs = [
        Job(
            str(n),
            "CONFIGURING",
            "main",
            started=T,
            nodes=f"hpc-a-{n}",
            needs=Needs(time_limit=limit, account=account),
        )
        for n, account in enumerate(["genomics"] * 3 + ["vision"] * 2)
    ]
    for job in jobs:
        failure = Attempt(job.id, "a", OWN, job.nodes, T, answered=T + 1, cause=Cause.STOCKOUT)
        ledger.set("attempts", job.id, failure)
        ledger.load(job.nodes, Launch(T, Stage.WANTED, job=job.id, hooked=True, attempts=(job.id,)))
    decisions = {one.name: Decision() for one in offerings}
    picture = Picture(Snapshot(T + 2, [], {}, jobs), [own], {"a": offerings}, decisions, Budget(**budget))
    assert (
        "".join(
            choice.jobs[0].id for choice in choices(picture, ledger, T + 2) if choice.outcome == offerings[1]
        )
        == bought
    )
