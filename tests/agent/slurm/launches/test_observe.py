"""What the agent makes of a snapshot and the logs."""

import pytest

from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import Line
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Insert, Progress, Recap
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Snapshot
from tests.helpers import STOCKOUT, ZONE_A, T, nodeset, observed

FAILURE = Line(T + 20, f"Marking nodes hpc-a-[2-3] as DOWN, reason: {STOCKOUT}")
CREATED = "created 2 instances: nodes=hpc-a-[0-1]"


def after(*passes, jobs=()):
    """The decision after some passes. Each is a time, the state of hpc-a-[0-1], and new log lines."""
    ledger, notes, circuit = Ledger(), FailoverNotes(), Circuit()
    for seconds, state, *lines in passes:
        group = Group(expand("hpc-a-[0-1]"), node_flags(state), STOCKOUT, T - 999, hostlist="hpc-a-[0-1]")
        snapshot = Snapshot(T + seconds, [group], {"p": nodeset().names}, jobs)
        notes, events = observed(snapshot, ledger, notes, lines)
        circuit |= Circuit.of(*(event.evidence("hpc", T) for _, event in events))
    return decide(circuit, T + passes[-1][0])


def test_a_stale_reason_on_a_node_that_is_not_down_is_no_evidence():
    assert after((0, "idle+powered_down")).evidence is None


def test_a_blank_reason_that_is_gone_before_the_job_is_told_the_cause_still_counts():
    blank = [Group(expand("hpc-a-0"), node_flags("idle+powering_down"), "Force clear booting state", T + 20)]
    job, notes, found = Job("1", "PENDING", "p", 1, 1, T + 20), FailoverNotes(), []
    ledger = Ledger()
    told = job._replace(comment="GCP Capacity Exhausted: ZONE_RESOURCE_POOL_EXHAUSTED")
    cold = [Group(nodeset().names, node_flags("idle+powered_down"))]
    for seconds, queued, groups in ((21, job, blank), (24, told, cold), (25, told, cold)):
        snapshot = Snapshot(T + seconds, groups, {"p": nodeset().names}, [queued])
        notes, events = observed(snapshot, ledger, notes)
        found.append([(event.time, event.diagnosis.cause, event.nodes) for _, event in events])
    assert found == [[], [(T + 20, "stockout", ("hpc-a-0",))], []]


def test_the_vms_that_a_partly_failed_launch_did_create_do_not_show_recovery():
    launch = (0, "idle+powered_down"), (5, "allocated+powering_up"), (21, "allocated+powering_up", FAILURE)
    assert after(*launch, (23, "idle+powering_up", Line(T + 22, CREATED)), (40, "idle")).next_probe


def test_a_launch_that_began_just_before_the_clock_was_set_back_is_still_evidence():
    ledger, job = Ledger(), Job("1", "CONFIGURING", "p", 2, started=T + 300, nodes="hpc-a-[2-3]")
    booting = [Group(expand(job.nodes), node_flags("allocated+powering_up"))]
    notes, _ = observed(Snapshot(T, booting, {"p": nodeset().names}, [job]), ledger, FailoverNotes())
    _, events = observed(Snapshot(T + 21, [], {"p": nodeset().names}), ledger, notes, [FAILURE])
    assert [event.diagnosis.cause for _, event in events] == ["stockout"]


def test_a_later_launch_does_whether_the_log_or_the_node_shows_it():
    outage = (21, "idle+powered_down", FAILURE), (55, "idle+powered_down"), (56, "idle+powering_up")
    assert after(*outage, (70, "idle+powering_up", Line(T + 69, CREATED))).allowance == 4
    assert after(*outage, (150, "idle")).allowance == 4


def test_the_size_that_was_refused_is_the_jobs_and_not_the_number_of_failed_nodes():
    failure = (21, "idle+powered_down", FAILURE)
    assert (
        after(
            failure, jobs=[Job("1", "NODE_FAIL", "p", 8, started=T, ended=T + 20, nodes="hpc-a-[0-7]")]
        ).refused
        == 8
    )
    assert after(failure, jobs=[Job("1", "PENDING", "p", 8, 1, T + 20, comment=STOCKOUT)]).refused == 8
    assert (
        after(
            failure,
            jobs=[Job(str(n), "NODE_FAIL", "p", started=T, ended=T + 20, nodes=f"hpc-a-{n}") for n in (2, 3)],
        ).refused
        is None
    )


@pytest.mark.parametrize("platform", ["parallelcluster", "soperator"])
def test_the_toolkits_lines_mean_nothing_on_another_platform(platform):
    snapshot = Snapshot(T + 21, [], {"p": nodeset().names})
    assert observed(snapshot, Ledger(), FailoverNotes(), [FAILURE], platform)[1] == []


def test_nothing_in_slurmctlds_log_is_evidence():
    snapshot = Snapshot(T + 21, [], {"p": nodeset().names})
    forged = Line(T + 20, f"update_node: node hpc-a-0 reason set to: {STOCKOUT}")
    assert observed(snapshot, Ledger(), FailoverNotes(), controller_lines=[forged, FAILURE])[1] == []


def test_an_old_failure_does_not_say_that_a_node_whose_vm_is_being_deleted_has_none():
    ledger, told = Ledger(), Job("1", "PENDING", "p", 1, 1, T + 20, comment=STOCKOUT)
    for seconds, state in (
        (21, "idle+powering_down"),
        (35, "idle+powered_down"),
        (60, "idle"),
        (62, "idle+powering_down"),
    ):
        group = Group(
            expand("hpc-a-0"), node_flags(state), "Force clear booting state", T + 20, hostlist="hpc-a-0"
        )
        observed(Snapshot(T + seconds, [group], {"p": nodeset().names}, [told]), ledger, FailoverNotes())
        assert ("hpc-a-0" in ledger.at(Stage.FAILED)) == (seconds == 21)


def test_a_failed_node_that_is_seen_half_returned_is_still_known_to_have_no_vm():
    ledger = Ledger()
    for seconds, state in (
        (21, "down+powering_up"),
        (22, "down+power_down"),
        (23, "idle+powering_down"),
        (40, "idle+powering_down"),
    ):
        group = Group(expand("hpc-a-0"), node_flags(state), STOCKOUT, T + 20, hostlist="hpc-a-0")
        observed(Snapshot(T + seconds, [group], {"p": nodeset().names}), ledger, FailoverNotes())
        assert "hpc-a-0" in ledger.at(Stage.FAILED)


def test_a_launch_with_no_job_that_the_first_pass_saw_is_not_taken_to_have_timed_out():
    of, ledger, notes = nodeset(), Ledger(), FailoverNotes()
    booting = [Group(expand("hpc-a-0"), node_flags("idle+powering_up"))]
    first, second = (Snapshot(T + seconds, booting, {"p": of.names}, []) for seconds in (0, 5))
    observed(first, ledger, notes)
    dispatcher = Dispatcher(ledger, T)
    dispatcher.picture = Picture(first, [of], {"a": [Offering.own_choice(of)]}, {"a": decide(Circuit(), T)})
    insert = Insert(f"zones/{ZONE_A}", {"perInstanceProperties": {"hpc-a-0": {}}})
    [order] = dispatcher.answer(Progress("s", Recap(["r"], []), {"r": insert}), T + 1).orders
    observed(second, ledger, notes)
    assert ledger.launches["hpc-a-0"].attempts == (order.attempt,)
