"""Whole passes over a job that holds a node of nodeset a, which is out, when something else goes wrong too."""

from math import inf

import pytest

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import Line
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.config import Config
from circuit_agent.daemon import agent as agent_module
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import Database
from circuit_agent.slurm.client import LogNews
from circuit_agent.slurm.launches.observe import Observer
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.scheduler import Slurm
from circuit_agent.slurm.snapshot import Group, Job, Needs, Reservation, Settings, Snapshot
from tests.helpers import STOCKOUT, ZONE_A, ZONE_B, T

NODE = "hpc-a-0"
NODESETS = {
    name: {"nodes": f"hpc-{name}-[0-1]", "machine_type": "c2-standard-4", "zones": [zone]}
    for name, zone in (("a", ZONE_A), ("b", ZONE_B))
}


class World:
    """To the agent, this is Slurm's client."""

    flagged = ""
    following, position, resume_from = True, Position(), Position()

    def __init__(self, *, batch=True, refuse_once="", patience=inf, **settings):
        self.job = Job(
            "1", "CONFIGURING", "p", started=T, nodes=NODE, needs=Needs(time_limit=600, patience=patience)
        )
        self.job = self.job._replace(batch=batch, requeues=False)
        self.now, self.refuse_once, self.ran, self.lines = T, refuse_once, [], []
        self.holders = []
        config, database = (
            Config.model_validate({"cluster": "hpc", "nodesets": NODESETS, **settings}),
            Database(SqliteStore()),
        )
        scheduler = Slurm(config, database, "agent", database.ledger, self)
        scheduler.take_launches(T)
        scheduler.launcher.list_holders = self.holders.append
        self.agent, self.ledger = Agent(config, scheduler, database, lambda: self.now), database.ledger
        self.ledger.load(NODE, Launch(T, Stage.WANTED, T, job="1", hooked=True, attempts=("x",), timer=T))
        self.ledger.deny("1", "a", T)

    def a_pass(self, seconds):
        """The commands about the job and its node. Its launch has just failed again."""
        self.now, self.ran = T + seconds, []
        failure = Attempt("x", "a", OWN, NODE, T, answered=self.now - 2, cause=Cause.STOCKOUT, text=STOCKOUT)
        self.ledger.set("attempts", "x", failure)
        self.agent.run_pass()
        return self.ran

    def settings(self, now):
        return Settings(resume_timeout=300)

    def news(self):
        lines, self.lines = self.lines, []
        return LogNews("", (), lines)

    def read(self, now, **_):
        groups = [
            Group(
                expand(NODE),
                node_flags(f"{'allocated' if self.job.nodes else 'idle'}+powering_up{self.flagged}"),
            ),
            Group(expand("hpc-a-1,hpc-b-[0-1]"), node_flags("idle+powered_down")),
        ]
        excluded = {"capacity-circuit-a": Reservation(expand("hpc-a-[0-1]"))}
        return Snapshot(
            now, groups, {"p": expand("hpc-a-[0-1],hpc-b-[0-1]")}, [self.job], excluded, self.settings(now)
        )

    def run(self, *argv):
        if self.refuse_once in argv:
            self.refuse_once = ""
            raise Problem("Socket timed out")
        if argv[-1].startswith("requeue="):
            self.job = self.job._replace(requeues=argv[-1] == "requeue=1")
        if "requeue" in argv and not self.job.requeues:
            raise Problem("Requested operation is presently disabled")
        if "requeue" in argv:
            self.job = self.job._replace(state="PENDING", nodes="", restarts=1, submitted=self.now)
        if "state=power_down" in argv:
            self.flagged = "+power_down"
        self.ran += [word for word in argv if word.startswith(("state=", "requeue", "scancel"))]
        return ""


MOVED = ["requeue=1", "requeue", "requeue=0"]


def test_a_job_that_may_not_be_requeued_is_lent_a_requeue_and_its_node_is_withheld_before_it_is_forced_down():
    world = World()
    assert [world.a_pass(seconds) for seconds in (10, 11, 12)] == [
        MOVED,
        ["state=power_down"],
        ["state=power_down_force"],
    ]


@pytest.mark.parametrize("command", MOVED)
def test_if_slurm_refuses_a_command_the_job_lives_and_the_next_pass_goes_on(command):
    world = World(refuse_once=command)
    commands = [*world.a_pass(10), *world.a_pass(15)]
    assert (world.job.state, world.job.requeues, world.job.restarts) == ("PENDING", False, 1)
    assert "state=down" not in commands


def test_a_node_that_another_job_takes_after_it_was_withheld_is_not_forced_down():
    world = World()
    world.a_pass(10), world.a_pass(11)
    world.job = Job("2", "CONFIGURING", "p", started=T + 11, nodes=NODE, batch=False, requeues=False)
    assert "state=power_down_force" not in world.a_pass(12)


def test_a_holder_is_listed_for_the_hook_and_renewed_with_minutes_to_spare():
    world = World(batch=False)
    assert [world.a_pass(seconds) for seconds in (90, 101)] == [[], ["state=power_up"]]
    assert [(holders.nodes, holders.handed_over) for holders in world.holders] == [([NODE], 0)]


def test_with_observe_only_a_holder_is_handed_over_once():
    world = World(batch=False, observe_only=True)
    assert [world.a_pass(seconds) for seconds in (10, 40)] == [["state=power_up"], []]
    assert [(holders.nodes, holders.handed_over) for holders in world.holders] == [([NODE], T + 10)]


def test_a_dry_run_hands_nothing_over():
    world = World(batch=False, observe_only=True)
    world.agent.keeps_state = False
    assert (world.a_pass(10), world.holders) == ([], [])


def test_a_holder_is_ended_once_its_owners_patience_has_run_out():
    world = World(batch=False, patience=60)
    assert [world.a_pass(seconds) for seconds in (59, 61)] == [[], ["scancel"]]


def test_a_timer_is_renewed_though_the_pass_has_no_time_left(monkeypatch):
    monkeypatch.setattr(agent_module, "ACTING", -1)
    assert World(batch=False).a_pass(280) == ["state=power_up"]


def test_a_bug_in_following_launches_stops_no_renewal(monkeypatch):
    world = World(batch=False)
    world.a_pass(10)
    monkeypatch.setattr(Observer, "observe", lambda *_: 1 / 0)
    assert world.a_pass(280) == ["state=power_up"]
    assert "a bug in following launches: ZeroDivisionError" in world.agent.report.problem


def test_a_line_of_the_platforms_log_that_was_cut_short_is_passed_over():
    world = World()
    world.lines = [
        Line(T, "created 3 instances: nodes=hpc-a-[0-2027-01-01 08:00:00,000 INFO: resume hpc-a-4")
    ]
    assert world.agent.scheduler.has_news() is False
    assert (world.a_pass(10), world.agent.problems) == (MOVED, [])
