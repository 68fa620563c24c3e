"""A node is powering up when a new ledger begins, at T."""

import pytest

from capacity_circuit.loglines import Line
from capacity_circuit.offering import Offering
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.launches.orphans import adopt
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import State
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Snapshot
from tests.helpers import STOCKOUT, T, nodeset, observed

NODE = "hpc-a-0"


def state_after_a_listing(status=None, listed=T + 30, job_started=T - 100, lines=(), flex_start=False):
    ledger, own = Ledger(), nodeset(flex_start=flex_start)
    ledger.note(began=T)
    jobs = [Job("1", "CONFIGURING", "p", started=job_started, nodes=NODE)] if job_started else []
    group = Group(frozenset([NODE]), node_flags("allocated+powering_up" if jobs else "idle+powering_up"))
    snapshot = Snapshot(T + 2, [group], {"p": own.names}, jobs)
    observed(snapshot, ledger, FailoverNotes(), lines)
    picture = Picture(snapshot, [own], {"a": [Offering.own_choice(own)]}, {})
    adopt(Listing({NODE: status} if status else {}, [], listed), ledger, picture, listed + 1)
    return ledger.launches[NODE].state


@pytest.mark.parametrize(
    ("status", "state"),
    [
        (None, State.LOOKING),
        ("PENDING", State.DELETING),
        ("STAGING", State.UNHOOKED),
        ("RUNNING", State.UNHOOKED),
    ],
)
def test_it_is_taken_up_unless_it_has_a_vm_that_boots(status, state):
    assert state_after_a_listing(status) is state


@pytest.mark.parametrize("case", [{"listed": T + 3}, {"job_started": T + 1}, {"flex_start": True}], ids=str)
def test_it_is_left_alone_while_a_script_may_be_about_to_ask_for_its_vm(case):
    assert state_after_a_listing(**case) is State.UNHOOKED


@pytest.mark.parametrize(
    "line", [f"created 1 instances: nodes={NODE}", f"Marking nodes {NODE} as DOWN, reason: {STOCKOUT}"]
)
def test_with_no_job_to_date_it_an_old_line_of_the_log_is_not_its_outcome(line):
    assert state_after_a_listing(job_started=0, lines=[Line(T - 200, line)]) is State.LOOKING


def test_it_is_taken_up_though_the_log_tells_of_an_earlier_vm_for_its_job():
    assert state_after_a_listing(lines=[Line(T - 50, f"created 1 instances: nodes={NODE}")]) is State.LOOKING
