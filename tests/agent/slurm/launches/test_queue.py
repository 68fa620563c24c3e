"""Batch jobs wait in Slurm's queue, and in its order, on a real Slurm."""

import re
import time

import pytest

from circuit_agent.config import load
from circuit_agent.daemon.database import open_database
from circuit_agent.slurm.actions import Requeue
from circuit_agent.slurm.ledger.records import Denial
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import (
    BOTH_GENERATIONS,
    NEVER,
    ZONE_A,
    ZONE_B,
    ZONE_C,
    a_pass,
    lands,
    login_node,
    made,
    reaches,
)

pytestmark = pytest.mark.slurm
ON_DEMAND = "spot = false"
# It runs inside the sandbox, where a call is quick enough to be made ten times a second.
POLL = "while [ ! -e stop ]; do {}; sleep 0.1; done > {}"
NEXTFLOW_POLLS = "squeue --noheader -o %t -t all"
NEXTFLOW_KNOWS = {"PD", "CF", "R", "CG", "CD"}  # Its SlurmExecutor takes these for pending, running or done.


def is_back_in_the_queue(cluster, job):
    found = cluster.job(job)
    return found["JobState"] == "PENDING" and found["Restarts"] != "0"


def back_in_the_queue(cluster, *jobs):
    until(lambda: all(is_back_in_the_queue(cluster, job) for job in jobs), "the jobs to be requeued")


def at_once(cluster, submit):
    """All get their nodes in one round of scheduling, or the exclusion could hold the last one back."""
    cluster.run("scontrol", "update", "partitionname=a", "state=down")
    jobs = submit()
    cluster.run("scontrol", "update", "partitionname=a", "state=up")
    return jobs


def every_sort(cluster):
    parts = ["-N1", "--no-requeue", ":", "-N1", "--no-requeue"]
    heterogeneous = cluster.run("sbatch", "--parsable", "-o", "/dev/null", *parts, "--wrap=true").strip()
    array = cluster.submit("--no-requeue", "--array=1-2", run="true")
    plain, task = cluster.submit(run="true"), cluster.submit("--no-requeue", "-N2", run="true")
    return [plain, task, f"{array}_1", f"{array}_2", f"{heterogeneous}+0", f"{heterogeneous}+1"]


@pytest.mark.slow
@pytest.mark.parametrize("accounting", [False, True], ids=["squeue", "sacct"])
def test_no_batch_job_of_any_sort_is_ever_shown_as_failed(defended, compute, accounting):
    layout = {"suite": "bookworm", "accounting": True} if accounting else {}
    cluster, _ = defended(extra="SchedulerParameters=bf_interval=2", **layout)
    compute.run_out(ZONE_A)
    compute.failure_takes = 6
    poll = "sacct -nXP -o State" if accounting else NEXTFLOW_POLLS
    cluster.run("setsid", "--fork", "sh", "-c", POLL.format(poll, "polled"))
    jobs = at_once(cluster, lambda: every_sort(cluster))
    back_in_the_queue(cluster, *jobs)
    until(lambda: "POWERING_UP" not in cluster.state("hpc-a-6"), "the nodes to be powered down")
    (cluster.dir / "stop").touch()
    seen = set((cluster.dir / "polled").read_text().split())
    assert seen <= ({"PENDING", "RUNNING", "REQUEUED"} if accounting else NEXTFLOW_KNOWS)
    assert len(seen) > 1
    assert not re.search("due to failure of node|Killing JobId", cluster.log())
    assert [cluster.job(job)["Requeue"] for job in jobs] == ["1", "0", "0", "0", "0", "0"]
    compute.restock(ZONE_A)
    until(lambda: not cluster.run("squeue", "--noheader"), "every job to end", 400, 2)
    assert set(cluster.run("squeue", "-h", "-t", "all", "-o", "%T").split()) == {"COMPLETED"}


@pytest.mark.no_hook
def test_with_the_toolkit_alone_that_poll_sees_a_failure(slurm, compute):
    cluster = slurm()
    compute.run_out(ZONE_A)
    cluster.submit("--no-requeue")
    until(lambda: "NF" in cluster.run(*NEXTFLOW_POLLS.split()), "the failure")


@pytest.mark.slow
def test_priority_holds_and_deadlines_work_in_an_outage(defended, compute):
    cluster, _ = defended(extra=NEVER)
    compute.run_out(ZONE_A)
    options = [["-t1", "--deadline=now+80"], ["--nice=1000"], []]
    late, low, held = at_once(cluster, lambda: [cluster.submit("--no-requeue", *its) for its in options])
    back_in_the_queue(cluster, low, held)
    cluster.run("scontrol", "hold", held)
    urgent = cluster.submit()
    cluster.run("scontrol", "update", f"jobid={urgent}", "priority=4294967000")
    reaches(cluster, late, "DEADLINE")
    compute.run_out(ZONE_A, room=1)
    reaches(cluster, urgent, "RUNNING")
    compute.restock(ZONE_A)
    until(lambda: cluster.job(low)["JobState"] == "RUNNING", "the next job to run", 200)
    assert cluster.job(held)["JobState"] == "PENDING"


@BOTH_GENERATIONS
def test_a_no_requeue_job_moves_to_the_other_partition_that_it_names(defended, compute, later):
    cluster, _ = defended(sizes={"a": 2, "b": 2}, extra=NEVER, later_toolkit=later)
    compute.run_out(ZONE_A)
    lands(cluster, job := cluster.submit("--no-requeue", "-p", "a,b"), "b", restarts=1)
    assert cluster.job(job)["Requeue"] == "0"


def test_the_requeue_does_not_bring_back_a_job_that_has_just_been_cancelled(slurm):
    cluster = slurm()
    cluster.run("scancel", job := cluster.submit("--hold"))
    cluster.run(*Requeue((job,), (), "").argv)
    assert cluster.job(job)["JobState"] == "CANCELLED"


def test_release_takes_back_a_requeue_that_a_killed_agent_had_lent(slurm):
    cluster = slurm()
    product = Product(cluster.box, cluster.toolkit_config())
    task = cluster.submit("--hold", "--requeue", "--array=1-3") + "_2"
    ledger = open_database(load(product.config).state_dir).ledger
    ledger.set("denials", task, Denial("a", time.time(), lent_requeue=True))
    ledger.save()
    ledger.db.close()
    product.ok("release")
    assert cluster.job(task)["Requeue"] == "0"


def test_a_queued_job_ends_when_its_owner_has_waited_long_enough(defended, compute):
    cluster, _ = defended()
    compute.run_out(ZONE_A)
    hasty, patient = cluster.submit("--comment=wait=15s"), cluster.submit("--comment=wait=1h")
    reaches(cluster, hasty, "CANCELLED")
    said = " ".join(login_node(cluster)("why", hasty).split())
    assert "ended after waiting 15s for a VM as its comment asks, because of a stockout" in said
    assert cluster.job(patient)["JobState"] == "PENDING"


def test_after_a_redeploy_no_job_or_probe_goes_to_the_old_zone(defended, compute):
    cluster, product = defended(extra=NEVER)
    compute.run_out(ZONE_A)
    back_in_the_queue(cluster, waiter := cluster.submit("--no-requeue"))
    until(lambda: "move job" in product.running.output(), "its delay to be lifted")
    cluster.toolkit.redeploy("a", zone_policy_allow=[ZONE_C])
    reaches(cluster, waiter, "RUNNING")
    assert (product.nodeset("a")["state"], {launch.zone for launch in made(compute)}) == ("closed", {ZONE_C})


def out_of_spot(compute):
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)


def tasks_done(cluster):
    return cluster.log().count("WEXITSTATUS 0")


@pytest.mark.slow
def test_a_sweep_goes_on_beside_a_job_that_may_not_have_its_vms_and_release_puts_that_job_back(
    defended, compute
):
    cluster, product = defended(ON_DEMAND, spot="a", sizes={"a": 2}, exclusive=False)
    out_of_spot(compute)
    cluster.submit("--array=1-500", "--exclusive", run="sleep 2")
    until(lambda: tasks_done(cluster) > 2, "the sweep to begin", 200)
    picky = cluster.submit("--comment=alternatives=none", "--hold")
    cluster.run("scontrol", "update", f"jobid={picky}", "starttime=now+20")
    cluster.run("scontrol", "release", picky)
    until(lambda: int(cluster.job(picky)["EligibleTime"]) > time.time() + 60, "the job to be put off")
    a_pass(product)
    before, bought = tasks_done(cluster), len(made(compute))
    until(lambda: tasks_done(cluster) > before + 6, "the sweep to go on")
    assert (cluster.reserved(), len(made(compute)), cluster.job(picky)["JobState"]) == (
        set(),
        bought,
        "PENDING",
    )
    said = " ".join(login_node(cluster)("why", picky).split())
    assert "is held back from nodeset a, because of a stockout" in said and "allows no alternative" in said
    product.running.stop()
    product.ok("release")
    assert int(cluster.job(picky)["EligibleTime"]) <= time.time()


@pytest.mark.slow
def test_a_job_that_the_budget_does_not_cover_keeps_no_node_from_one_that_it_does(defended, compute):
    settings = '[budget]\nper_month = 100\n[prices]\n"a2-highgpu-1g" = 3\n"a2-highgpu-1g spot" = 1'
    layout = {"sizes": {"a": 2, "b": 1}, "partitions": WITH_FALLBACK, "extra": NEVER}
    cluster, _ = defended(ON_DEMAND, settings=settings, spot="a", **layout)
    out_of_spot(compute)
    compute.deletion_takes = 2
    reaches(cluster, blocker := cluster.submit("-w", "hpc-b-0"), "RUNNING")
    endless = [cluster.submit("--no-requeue") for _ in range(3)]
    back_in_the_queue(cluster, endless[0])
    short = cluster.submit("-t10", "--nice=1000")
    until(lambda: cluster.job(short)["JobState"] == "RUNNING", "the short job to run", 300)
    cluster.run("scancel", blocker)
    cluster.update("hpc-b-0", "state=power_down")
    until(
        lambda: all(cluster.job(job)["ExcNodeList"] == "(null)" for job in endless),
        "their lists to be put back",
    )
    assert [(launch.zone, launch.shape.spot) for launch in made(compute)][:2] == [
        (ZONE_B, False),
        (ZONE_A, False),
    ]
