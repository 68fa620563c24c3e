"""Launches that may have a VM, though they are not to use it or nobody has heard of it."""

from dataclasses import replace

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import Line
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.offering import OWN, Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import (
    Answer,
    Insert,
    Outcome,
    Progress,
    Recap,
)
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm import job_comments
from circuit_agent.slurm.actions import Recall, Withhold
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.launches.budget import spending
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.giving_back import to_give_back
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.reconciler import plan
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage, Stray
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Needs, Reservation, Settings, Snapshot
from tests.helpers import STOCKOUT, ZONE_A, T, failed, nodeset, observed

NODE, NOW = "hpc-a-0", T + 20
SPOT = nodeset(spot=True, accelerators="gpu:1")
ON_DEMAND, FLEX = resolve(Original(SPOT), [AlternativeConfig(spot=False), AlternativeConfig(flex_start=True)])
JOB = Job("1", "CONFIGURING", "p", started=T, nodes=NODE, needs=Needs(time_limit=3600))
REQUEST = {
    "place": f"zones/{ZONE_A}",
    "body": {"perInstanceProperties": {NODE: {}}, "instanceProperties": {}},
}
UNHEARD_IF = {True: Stray.UNHEARD, False: Stray.NONE}
REFUSED = Launch(T, Stage.WANTED, T, job="1", hooked=True, request="first", attempts=("own",), timer=T)


def snapshot(state="allocated+powering_up", jobs=(JOB,), **reservations):
    groups, settings = [Group(expand(NODE), node_flags(state))], Settings(resume_timeout=300)
    return Snapshot(NOW, groups, {"p": SPOT.names}, jobs, reservations, settings)


def dispatcher_of(launch, *alternatives, seen=None):
    """The launch's own choice has had a stockout."""
    dispatcher, offerings = Dispatcher(Ledger(), NOW), [Offering.own_choice(SPOT), *alternatives]
    decisions = {one.name: Decision() for one in offerings}
    dispatcher.picture = Picture(seen or snapshot(), [SPOT], {"a": offerings}, decisions)
    failure = Attempt("own", "a", OWN, NODE, T, answered=NOW - 1, cause=Cause.STOCKOUT, text=STOCKOUT)
    dispatcher.ledger.set("attempts", "own", failure)
    dispatcher.ledger.set("requests", "first", BulkInsert(**REQUEST))
    dispatcher.ledger.load(NODE, launch)
    return dispatcher


def exchange(dispatcher, request, *, new=False, answer=None):
    inserts = {request: Insert(**REQUEST)} if new else {}
    return dispatcher.answer(
        Progress(request, Recap([request], []), inserts, answers=[answer] if answer else []), NOW
    )


def planned(dispatcher):
    return list(plan(dispatcher.picture, dispatcher.ledger, dispatcher.has_script, (), NOW))


def given_back():
    booting = replace(REFUSED, stage=Stage.CREATED, offering=ON_DEMAND.key, zone=ZONE_A, carrier="first")
    dispatcher = dispatcher_of(replace(booting, created=T + 5), ON_DEMAND)
    dispatcher.ledger.advance([NODE], events.GivenBack(), NOW)
    return dispatcher


def test_a_vm_that_boots_is_deleted_only_by_the_script_that_a_recall_brings():
    dispatcher = given_back()
    assert exchange(dispatcher, "first").orders == []
    assert planned(dispatcher) == Recall.of([NODE], nodeset="a")
    assert [one.doomed for one in exchange(dispatcher, "second", new=True).orders] == [[NODE]]


def test_the_next_vm_is_chosen_only_once_the_last_has_gone():
    dispatcher = given_back()
    (deletion,) = exchange(dispatcher, "second", new=True).orders
    assert (bool(deletion.body), dispatcher.ledger.away) == (False, {NODE})
    (launch,) = exchange(dispatcher, "second", answer=Answer(deletion, Outcome({}))).orders
    assert (bool(launch.body), launch.doomed) == (True, [])


def test_a_vm_that_registers_before_it_is_given_back_is_kept():
    dispatcher = given_back()
    observed(snapshot("allocated"), dispatcher.ledger, FailoverNotes(), of=SPOT)
    launch = dispatcher.ledger.launches[NODE]
    assert (launch.stage, launch.offering, launch.zone) == (Stage.UP, ON_DEMAND.key, ZONE_A)
    assert not launch.given_back


@pytest.mark.parametrize(("made", "stage"), [({}, Stage.WANTED), ({NODE: ZONE_A}, Stage.CREATED)])
def test_a_launch_that_a_script_may_have_made_alone_is_looked_for_before_its_job_is_requeued(made, stage):
    dispatcher = dispatcher_of(replace(REFUSED, stray=Stray.UNHEARD))
    assert planned(dispatcher) == Recall.of([NODE], nodeset="a")
    (look,) = exchange(dispatcher, "second", new=True).orders
    reply = exchange(dispatcher, "second", answer=Answer(look, Outcome(made)))
    assert (dispatcher.ledger.launches[NODE].stage, reply.finished) == (stage, {"second": False})
    assert [action.verb for action in planned(dispatcher)] == ([] if made else ["requeue"])


@pytest.mark.parametrize(("picked_up", "cancelled"), [(False, 0), (True, 1)])
def test_a_request_whose_script_was_killed_before_it_spoke_is_still_cancelled(picked_up, cancelled):
    queued = replace(REFUSED, stage=Stage.ASKED, offering=FLEX.key, stray=UNHEARD_IF[picked_up])
    dispatcher = dispatcher_of(queued, FLEX, seen=snapshot("idle+powering_up", jobs=()))
    assert len(list(to_give_back(dispatcher.picture, dispatcher.ledger, NOW))) == cancelled


@pytest.mark.parametrize(("claimed", "offering"), [([], ON_DEMAND.key), ([NODE], OWN)])
def test_no_dearer_vm_is_bought_for_a_node_whose_drain_is_being_put_back(claimed, offering):
    untried = replace(REFUSED, attempts=(), carrier="first")
    dispatcher = dispatcher_of(untried, ON_DEMAND, seen=snapshot().claimed_too(claimed))
    dispatcher.picture.decisions["a"] = decide(Circuit.of(failed(19)), NOW)
    exchange(dispatcher, "first")
    assert dispatcher.ledger.launches[NODE].offering == offering


@pytest.mark.parametrize(
    ("flag", "state", "set_aside"),
    [("OVERLAP", "idle", True), ("MAINT", "idle+maintenance", False), ("IGNORE_JOBS", "idle", False)],
)
def test_a_probe_that_a_job_could_take_is_set_aside_before_it_is_failed(flag, state, set_aside):
    """The agent changes no node that is in maintenance, so there the script has to tell Slurm."""
    seen = snapshot(f"{state}+powering_up", jobs=(), team=Reservation(expand(NODE), flags=frozenset([flag])))
    dispatcher = dispatcher_of(replace(REFUSED, job="", probe=OWN, carrier="first"), seen=seen)
    assert exchange(dispatcher, "first").finished == {"first": not set_aside}
    assert planned(dispatcher) == Withhold.of([NODE] * set_aside, nodeset="a")


def test_no_vm_is_asked_for_until_the_script_has_looked_for_one():
    dispatcher = dispatcher_of(replace(REFUSED, stray=Stray.UNHEARD), FLEX)
    (look,) = exchange(dispatcher, "second", new=True).orders
    (launch,) = exchange(dispatcher, "second", answer=Answer(look, Outcome({}))).orders
    assert (bool(look.body), bool(launch.body), dispatcher.ledger.launches[NODE].may_have_unheard_vm) == (
        False,
        True,
        False,
    )


@pytest.mark.parametrize("unsure", [False, True])
def test_the_failure_of_a_launch_that_a_script_made_alone_is_evidence_against_the_own_choice(unsure):
    ledger = dispatcher_of(replace(REFUSED, offering=ON_DEMAND.key, stray=UNHEARD_IF[unsure])).ledger
    line = Line(NOW, f"Marking nodes {NODE} as DOWN, reason: {STOCKOUT}")
    _, evidence = observed(snapshot("down+powering_up", jobs=()), ledger, FailoverNotes(), [line], of=SPOT)
    assert [its.name for its, event in evidence if event.time == NOW] == ["a"] * unsure


def test_a_failure_does_not_wait_for_a_look_that_no_script_will_make():
    job = JOB._replace(size=2, nodes="hpc-a-[0-1]")
    seen = snapshot(jobs=[job]).claimed_too(["hpc-a-1"])
    dispatcher = dispatcher_of(replace(REFUSED, carrier="first"), seen=seen)
    dispatcher.ledger.load("hpc-a-1", replace(REFUSED, stray=Stray.GIVEN_BACK))
    assert exchange(dispatcher, "first").finished == {"first": True}


def test_a_vm_that_the_script_made_alone_is_not_taken_for_the_one_that_it_deleted():
    ledger = (dispatcher := given_back()).ledger
    exchange(dispatcher, "second", new=True)
    Dispatcher(ledger, NOW)
    observed(snapshot("allocated"), ledger, FailoverNotes(), of=SPOT)
    assert (ledger.launches[NODE].stage, ledger.away) == (Stage.UP, set())


def test_a_vm_that_was_given_back_counts_until_its_node_has_powered_down():
    """Its job has gone, so its launch fails, and only the platform's suspend script deletes it."""
    ledger = given_back().ledger
    ledger.load(NODE, replace(ledger.launches[NODE], stage=Stage.FAILED, extra=1.2))
    counted = []
    for state, later in (("idle+powering_down", 5), ("idle+powering_down", 70), ("idle+powered_down", 300)):
        seen = replace(snapshot(state, jobs=()), time=NOW + later)
        observed(seen, ledger, FailoverNotes(), of=SPOT)
        counted.append((set(ledger.away), spending(ledger, None, seen.time).committed))
    assert counted == [({NODE}, 0.1), ({NODE}, 0.1), (set(), 0)]


@pytest.mark.parametrize(("stage", "told"), [(Stage.CREATED, [JOB]), (Stage.FAILED, [])])
def test_a_job_whose_launch_has_failed_is_not_told_that_it_is_on_the_vm_that_was_given_back(stage, told):
    ledger = given_back().ledger
    stray = Stray.GIVEN_BACK if stage is Stage.FAILED else Stray.NONE
    ledger.load(NODE, replace(ledger.launches[NODE], stage=stage, stray=stray))
    picture = Picture(snapshot(), [SPOT], {}, {}, ledger=ledger)
    assert [job for job, _ in job_comments._away(picture)] == told
