"""Whole passes over a job that holds a node of nodeset a, which is out, when something else goes wrong too."""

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
from circuit_agent.slurm.ledger.launch import Launch, Stage, State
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

    following, position, resume_from = True, Position(), Position()

    def __init__(self, *, batch=True, refuse_once=""):
        self.job = Job("1", "CONFIGURING", "p", started=T, nodes=NODE, needs=Needs(time_limit=600))
        self.job = self.job._replace(batch=batch, requeues=False)
        self.now, self.refuse_once, self.ran, self.lines = T, refuse_once, [], []
        config, database = (
            Config.model_validate({"cluster": "hpc", "nodesets": NODESETS}),
            Database(SqliteStore()),
        )
        scheduler = Slurm(config, database, "agent", database.ledger, self)
        scheduler.take_launches(T)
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
            Group(expand(NODE), node_flags("allocated+powering_up")),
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
        if "state=down" in argv:
            assert self.job.requeues, "the job was killed"
        self.ran += [word for word in argv if word.startswith(("state=", "requeue="))]
        return ""


MOVED = ["requeue=1", "state=down", "requeue=0"]


def test_a_job_that_may_not_be_requeued_is_lent_a_requeue_to_move():
    assert World().a_pass(10) == MOVED


@pytest.mark.parametrize("command", ["requeue=1", "state=down"])
def test_if_slurm_refuses_a_command_the_job_waits_and_the_next_pass_moves_it(command):
    world = World(refuse_once=command)
    world.a_pass(10)
    assert (world.ledger.launches[NODE].state, world.job.requeues) == (State.PARKED, False)
    assert world.a_pass(15) == MOVED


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
