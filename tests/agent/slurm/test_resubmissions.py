"""A task that a workflow engine submits again, as a new job, each time that a preemption ends it."""

from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Ending, Launch, Stage
from circuit_agent.slurm.preemptions import Preemptions, follow
from circuit_agent.slurm.snapshot import Job, Needs, Snapshot
from tests.helpers import T, nodeset


def job(number, submitted, state="PENDING", name="align", user="alice"):
    return Job(str(number), state, submitted=T + submitted, needs=Needs(user=user), name=name)


def seen(known, seconds, *jobs, preempted=None):
    ledger = Ledger()
    if preempted:
        ledger.load("hpc-a-0", Launch(T, Stage.UP, ending=Ending(T + seconds, True, {preempted: 0})))
    return follow(
        known, Snapshot(T + seconds, [], {}, jobs), [nodeset()], ledger, PLATFORMS["cluster-toolkit"]
    )[0]


def losses(known):
    return {name: len(its) for name, its in known.by_job.items()}


def test_its_preemptions_add_up():
    known = seen(Preemptions(), 100, job(1, 0, "RUNNING"), preempted="1")
    known = seen(known, 105, job(1, 0, "NODE_FAIL"))
    known = seen(known, 500, job(2, 490))
    known = seen(known, 600, job(2, 490, "NODE_FAIL"), preempted="2")
    assert known.most_losses == 2
    known = seen(known, 610, job(2, 490, "NODE_FAIL"), job(3, 605))
    assert losses(known)["3"] == 2
    assert "alice" not in repr(known)


def test_only_one_later_job_of_that_user_and_name_takes_them_over():
    dead = job(1, 0, "NODE_FAIL")
    known = seen(Preemptions(), 100, dead, preempted="1")
    others = [job(2, 50), job(3, 110, user="bob"), job(4, 110, name="sort"), job(5, 110), job(6, 110)]
    for seconds in (120, 125):
        known = seen(known, seconds, dead, *others)
        assert losses(known) == {"1": 1, "5": 1}


def test_they_are_forgotten_after_an_hour():
    known = seen(Preemptions(), 100, job(1, 0, "NODE_FAIL"), preempted="1")
    assert seen(known, 4000, job(2, 3990)).most_losses == 0
