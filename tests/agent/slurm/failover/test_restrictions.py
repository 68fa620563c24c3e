"""Keeping one job off nodes that stay open to the rest. Home is out, and on-demand VMs can be had."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig, Budget
from circuit_agent.platforms import PLATFORMS
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm import restrictions
from circuit_agent.slurm.actions import KeepOff, LetStart, PutOff
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site, Situation
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.restrictions import Restrictions
from circuit_agent.slurm.snapshot import Group, Job, Needs, Snapshot, Wish, patience_in
from tests.helpers import T, failed, nodeset

A, B = nodeset(spot=True), nodeset("b")
(ON_DEMAND,) = (
    offering.model_copy(update={"extra": 1})
    for offering in resolve(Original(A), [AlternativeConfig(spot=False)])
)
SWEEP = Job("1_[1-99]", "PENDING", "p", eligible=T, reason="Resources", needs=Needs(time_limit=600))
PICKY = SWEEP._replace(id="2", needs=Needs(time_limit=600, wish=Wish.NONE))


class Queue:
    """It carries out the commands about jobs, as Slurm would."""

    def __init__(self, *jobs, vms="hpc-a-[0-7]", state="allocated", with_b=False):
        self.jobs, self.vms, self.state, self.notes, self.now = (
            list(jobs),
            expand(vms),
            state,
            Restrictions(),
            T + 1,
        )
        self.partition, self.home_is_out, self.listening = (
            A.names | B.names if with_b else A.names,
            True,
            True,
        )

    def a_pass(self):
        """The nodes that it excludes."""
        ledger = Ledger()
        for node in self.vms:
            ledger.load(node, Launch(T, Stage.UP, T, offering=ON_DEMAND.key, created=T, extra=1))
        cold = Group(A.names - self.vms, node_flags("idle+powered_down"))
        groups = [Group(self.vms, node_flags(self.state)), Group(B.names, node_flags("allocated")), cold]
        read = Snapshot(self.now, groups, {"p": self.partition}, self.jobs)
        snapshot, restricted = restrictions.without_ours(read, self.notes)
        home = decide(Circuit.of(failed(self.now - T - 1)), self.now) if self.home_is_out else Decision()
        decisions, offerings = (
            {"a": home, ON_DEMAND.name: Decision()},
            {"a": [Offering.own_choice(A), ON_DEMAND]},
        )
        picture = Picture(
            snapshot,
            [A],
            offerings,
            decisions,
            Budget(per_month=100),
            ledger=ledger,
            listening=self.listening,
            restricted=restricted,
        )
        actions = plan(Situation(picture, FailoverNotes(), Site(PLATFORMS["cluster-toolkit"]))).actions
        self.notes = restrictions.intend(self.notes, actions, read, self.now)
        self.jobs = [self._changed(job, actions) for job in self.jobs]
        return fold([node for action in actions if action.verb == "exclude" for node in action.nodes])

    def _changed(self, job, actions):
        for action in actions:
            if isinstance(action, KeepOff) and job.id in action.jobs:
                job = job._replace(needs=job.needs._replace(avoided=action.nodes))
            if isinstance(action, PutOff | LetStart) and job.id in action.jobs:
                job = job._replace(eligible=getattr(action, "until", self.now))
        return job


@pytest.mark.parametrize(
    "picky",
    [PICKY, PICKY._replace(needs=Needs(time_limit=30 * 86400), reason="Dependency", eligible=0)],
    ids=["it opts out", "a last step that the budget would not cover"],
)
def test_the_vms_are_closed_only_until_a_job_with_no_other_node_is_seen_to_be_put_off(picky):
    queue = Queue(SWEEP, picky)
    assert (queue.a_pass(), queue.a_pass()) == ("hpc-a-[0-7]", "")
    assert queue.jobs == [SWEEP, picky._replace(eligible=T + 301)]


def test_that_is_renewed_for_one_lease_at_a_time_and_ends_when_the_job_can_have_a_node():
    queue = Queue(SWEEP, PICKY)
    queue.a_pass()
    queue.now += 200
    assert (queue.a_pass(), queue.jobs[1].eligible) == ("", queue.now + 300)
    queue.vms, queue.home_is_out = frozenset(), False
    queue.a_pass()
    assert queue.jobs[1].eligible == queue.now


def test_a_job_that_has_other_nodes_keeps_its_turn_at_those_and_gets_its_own_list_back():
    own = PICKY._replace(needs=PICKY.needs._replace(avoided="hpc-b-1,hpc-b-0"))
    queue = Queue(SWEEP, own, with_b=True)
    queue.a_pass()
    assert (queue.jobs[1].eligible, expand(queue.jobs[1].needs.avoided)) == (
        T,
        A.names | {"hpc-b-0", "hpc-b-1"},
    )
    queue.listening = False
    queue.a_pass()
    assert queue.jobs == [SWEEP, own]


def test_what_its_owner_adds_meanwhile_stays():
    queue = Queue(SWEEP, PICKY, with_b=True)
    queue.a_pass()
    queue.jobs[1] = PICKY._replace(needs=PICKY.needs._replace(avoided="hpc-a-[0-7],hpc-b-3"))
    queue.listening = False
    queue.a_pass()
    assert queue.jobs[1].needs.avoided == "hpc-b-3"


def test_a_start_time_that_its_owner_sets_is_left_alone():
    queue = Queue(SWEEP, PICKY)
    queue.a_pass()
    queue.jobs[1] = tomorrow = PICKY._replace(eligible=T + 86400)
    queue.vms, queue.home_is_out = frozenset(), False
    queue.a_pass()
    assert queue.jobs[1] == tomorrow


def test_a_job_that_can_launch_nothing_is_kept_from_the_nodes_that_are_open_for_others():
    queue = Queue(PICKY, SWEEP, vms="")
    assert (queue.a_pass(), queue.jobs) == ("", [PICKY._replace(eligible=T + 301), SWEEP])


def test_alone_it_needs_only_the_exclusion():
    queue = Queue(PICKY, vms="")
    assert (queue.a_pass(), queue.jobs) == ("hpc-a-[0-7]", [PICKY])


def test_idle_vms_that_no_job_may_have_are_given_up_one_job_at_a_time():
    queue = Queue(PICKY, state="idle")
    queue.a_pass()
    assert queue.a_pass() == "hpc-a-0"


@pytest.mark.parametrize(
    ("comment", "seconds"),
    [
        ("wait=10m", 600),
        ("run 7, WAIT = 1h30m.", 5400),
        ("wait=2h wait=90s", 90),
        ("wait=10", None),
        ("wait=soon", None),
        ("no_wait=1m", None),
    ],
)
def test_an_owners_limit_on_waiting(comment, seconds):
    assert patience_in(comment) == (seconds or float("inf"))
