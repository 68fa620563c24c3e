"""What Slurm's words mean. listings-25.11 has what a real 25.11.7 printed for our own commands, with @@ between cells.
The last column of squeue.txt, the job's name, was added by hand.

Partition `a` is the Toolkit's exclusive one, `whole` is like its A3 blueprints', and `flex` is a flex-start nodeset's.
"""

from math import inf
from pathlib import Path

import pytest

from capacity_circuit.hostlist import expand
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.config import Config
from circuit_agent.daemon.database import Database
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.matching import lacks_only_nodes
from circuit_agent.slurm.scheduler import Slurm
from circuit_agent.slurm.snapshot import Job
from tests.helpers import nodeset

FROZEN, NOW = Path(__file__).with_name("listings-25.11"), 1798802865
A, WHOLE, FLEX = map(expand, ["hpc-a-[0-3]", "hpc-b-[0-1]", "hpc-c-[0-1]"])


def client(old="", new=""):
    """It reads the frozen listings, with one text in place of another."""
    texts = {path.stem: path.read_text() for path in FROZEN.iterdir()}
    assert any(old in text for text in texts.values())

    def run(tool, *args):
        text = texts[args[-1] if tool == "scontrol" else tool].replace(old, new)
        return text.replace("@@", args[-1].rpartition(":")[2])

    made = Client(Path("/nowhere"))
    made.run = run
    return made


def read(old="", new=""):
    return client(old, new).read(NOW)


def job(snapshot, name):
    return next(job for job in snapshot.jobs if job.id == name)


def waiting(snapshot):
    return {
        job.id
        for want in Demand(snapshot, [nodeset(nodes="hpc-a-[0-3]")], (), NOW).wants
        for job in want.waiting
    }


def test_every_word_is_known():
    assert read().unknown_values == []


def test_an_expedited_job_waits_for_nodes_even_before_slurm_has_given_it_a_time():
    assert (job(read(), "4").state, job(read(), "4").over) == ("EXPEDITING", False)
    assert waiting(read()) == waiting(read("1798802856@@1798802855", "1798802856@@N/A")) == {"4", "7_[1-5%2]"}


def test_only_power_down_on_idle_means_that_a_vm_ends_with_its_job():
    for snapshot in (read(), read("OverSubscribe=EXCLUSIVE", "Exclusive=NODE OverSubscribe=NO")):  # 26.05's.
        assert [snapshot.shared(nodes) for nodes in (A, WHOLE, FLEX)] == [False, True, True]


def test_an_infinite_resume_timeout_never_ends_but_an_alternatives_vm_has_an_hour_to_boot():
    snapshot = read()
    assert [snapshot.resume_timeout(nodes) for nodes in (A, FLEX)] == [300, inf]
    assert [snapshot.boot_limit(nodes) for nodes in (A, FLEX)] == [300, 3600]
    assert read("ResumeTimeout=300", "ResumeTimeout=GLOBAL").resume_timeout(A) == inf
    assert read("25.11.7", "24.11.5").resume_timeout(FLEX) == 65535


def test_no_limit_is_taken_for_zero():
    snapshot = read()
    assert [job(snapshot, name).needs.time_limit for name in "146"] == [
        5400,
        inf,
        inf,
    ]  # The last is 400 days.
    assert job(read("INVALID", "NOT_SET"), "6").needs.time_limit == inf
    assert job(snapshot, "5").ended == inf
    assert [snapshot.over_time(nodes) for nodes in (A, WHOLE, FLEX)] == [0, 1800, inf]
    assert snapshot.settings.suspend_times == {"a": 300, "whole": 300, "flex": inf}
    assert read("EndTime=1830342455", "EndTime=Unlimited").reservations["ever"].end == inf


@pytest.mark.parametrize(
    "state",
    ["REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESIZING", "SIGNALING", "STOPPED", "?", "HIBERNATING"],
)
def test_a_job_that_may_yet_run_is_not_over(state):
    assert not job(read("1@@RUNNING", f"1@@{state}"), "1").over


@pytest.mark.parametrize(
    ("reason", "for_nodes"),
    [
        ("Resources", True),
        ("ReqNodeNotAvail, UnavailableNodes:hpc-a-0", True),
        ("MaxGRESPerAccount", False),
        ("MaxPoweredUpNodes", False),
        ("JobHoldMaxRequeue", False),
        ("BurstBufferStageIn", False),
    ],
)
def test_a_job_that_a_limit_holds_is_not_waiting_for_nodes(reason, for_nodes):
    assert lacks_only_nodes(Job("1", "PENDING", reason=reason)) is for_nodes


@pytest.mark.parametrize("state", ["idle+blocked+cloud", "error+cloud", "asleep+cloud"])
def test_a_node_that_no_job_could_have_is_not_idle(state):
    assert ("hpc-b-1" in read().idle, "hpc-b-1" in read("idle+cloud@@", f"{state}@@").idle) == (True, False)


def test_a_strange_flag_does_not_keep_a_node_from_being_probed():
    assert read("+cloud", "+cloud+shiny").ready == read().ready != frozenset()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("1@@RUNNING", "1@@HIBERNATING", "the job state HIBERNATING"),
        ("+cloud", "+cloud+shiny", "the node state shiny"),
        ("MAINT,", "MAINT,SECRET,", "the reservation flag SECRET"),
        ("State=UP", "State=AJAR", "the partition state AJAR"),
        ("1:30:00", "SOON", "TimeLimit=SOON"),
        ("ResumeTimeout=300", "ResumeTimeout=AGES", "ResumeTimeout=AGES"),
    ],
)
def test_a_word_that_is_not_known_is_the_agents_problem_and_is_never_zero(old, new, said):
    slurm = Slurm(Config(cluster="hpc"), Database(SqliteStore()), "agent", Ledger(), client(old, new))
    snapshot = slurm.read([], NOW).snapshot
    assert f"Slurm printed {said}, which this release does not know" in slurm.problem
    assert min(job(snapshot, "1").needs.time_limit, snapshot.resume_timeout(A)) >= 300
