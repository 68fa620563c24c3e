"""No job dies of a stockout, on a real Slurm."""

import shutil
import time

import pytest

from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import (
    BOTH_GENERATIONS,
    ELSEWHERE,
    NEVER,
    ZONE_A,
    ZONE_B,
    ZONE_C,
    a_pass,
    exits,
    lands,
    login_node,
    made,
    reaches,
)

pytestmark = pytest.mark.slurm
SHORT = "SuspendTime=300 SuspendTimeout=120 ResumeTimeout=45"


def holder(cluster, stack, *options):
    srun = stack.enter_context(cluster.spawn("srun", *options, "true"))
    srun.await_output("so it waits")
    return srun


def holds_its_node(cluster):
    until(lambda: "waiting for a VM" in cluster.run("scontrol", "show", "job"), "the wait to begin")


@pytest.mark.slow
@BOTH_GENERATIONS
def test_jobs_outlast_resume_timeout_and_restarts_of_slurm_and_the_agent(
    defended, agent, compute, stack, later
):
    cluster, product = defended(later_toolkit=later, timers=SHORT.replace("45", "60"))
    compute.run_out(ZONE_A)
    began = time.time()
    shells = [
        stack.enter_context(cluster.spawn(*argv))
        for argv in (["srun", "-t1", "true"], ["salloc", "-N2", "srun", "true"])
    ]
    for shell in shells:
        shell.await_output("because of a stockout in us-central1-a, so it waits. Google said")

    def restart_slurm():
        cluster.stop_controller()
        cluster.start_controller()

    def restart_agent():
        product.running.stop()
        agent(cluster, config=product.config.read_text(), env=product.env)

    for upset in (lambda: cluster.run("scontrol", "reconfigure"), restart_slurm, restart_agent):
        failures = len(compute.failures())
        upset()
        until(lambda: len(compute.failures()) > failures, "another try")  # noqa: B023
    until(lambda: time.time() > began + 120, "two timeouts", 200)
    compute.restock(ZONE_A)
    assert [exits(shell) for shell in shells] == [0, 0]
    assert shells[0].output().count("so it waits") == 1


def test_with_the_agent_dead_a_waiting_node_times_out_as_usual(defended, compute, stack):
    cluster, product = defended(timers=SHORT)
    compute.run_out(ZONE_A, "quota")
    srun = holder(cluster, stack)
    product.running.stop()
    assert exits(srun) != 0


def test_a_holder_outlives_an_agent_that_dies_as_it_renews_it(defended, agent, compute, stack):
    cluster, product = defended()
    compute.run_out(ZONE_A)
    srun = holder(cluster, stack)
    holds_its_node(cluster)
    product.running.kill()
    cluster.toolkit.called_at.clear()
    cluster.update("hpc-a-0", "state=power_up")
    until(lambda: cluster.toolkit.called_at, "the script to be run")
    until(
        lambda: time.time() > min(cluster.toolkit.called_at.values()) + 20,
        "a launch to have had time to fail",
    )
    agent(cluster, config=product.config.read_text(), env=product.env)
    compute.restock(ZONE_A)
    assert exits(srun) == 0


@pytest.mark.parametrize("in_flight", [False, True], ids=["between tries", "during a try"])
def test_a_holder_outlives_the_loss_of_the_ledger(defended, agent, compute, stack, in_flight):
    """The nodeset is spot, since otherwise the imitation of the Toolkit does not show the hook its listings."""
    cluster, product = defended(spot=["a"], sync_every=None)
    compute.run_out(ZONE_A)
    srun = holder(cluster, stack)
    holds_its_node(cluster)
    if in_flight:
        compute.failure_takes = 10
        until(lambda: compute.under_way, "another try")
    product.running.kill()
    shutil.rmtree(cluster.state_dir)
    product = agent(cluster, config=product.config.read_text(), env=product.env)

    def chosen_for():
        cluster.toolkit.sync()
        return "for hpc-a-0 of job" in product.running.output()

    until(chosen_for, "a choice", every=6)
    compute.failure_takes = None
    compute.restock(ZONE_A)
    assert exits(srun) == 0
    assert len(made(compute)) == 1


def observe_only(product):
    product.config.write_text(f"observe_only = true\n{product.config.read_text()}")


def release(product):
    product.running.stop()
    assert "hand over hpc-a-0" in product.ok("release")


@pytest.mark.parametrize("leave", [observe_only, release])
@pytest.mark.parametrize("settings", ["", '[alternatives]\nallow = ["flex-start"]'], ids=["parked", "queued"])
def test_a_holder_is_handed_to_the_toolkit_when_the_agent_leaves(defended, compute, stack, leave, settings):
    cluster, product = defended(settings=f'probe = "job"\n{settings}')
    compute.run_out(ZONE_A)
    compute.deletion_takes = 2
    srun = holder(cluster, stack, "-t30")
    until(
        lambda: cluster.toolkit.api.statuses() == (["PENDING"] if settings else []),
        "its request to be settled",
    )
    a_pass(product)
    compute.restock(ZONE_A)
    leave(product)
    assert (exits(srun), compute.doubled, cluster.toolkit.api.statuses().count("PENDING")) == (0, [], 0)


def test_a_holder_follows_a_redeploy(defended, compute, stack):
    cluster, _ = defended()
    compute.run_out(ZONE_A)
    srun = holder(cluster, stack)
    cluster.toolkit.redeploy("a", zone_policy_allow=[ZONE_C])
    assert (exits(srun), [launch.zone for launch in made(compute)]) == (0, [ZONE_C])


def test_a_holder_is_told_of_room_elsewhere_and_ends_when_its_owner_has_waited_long_enough(
    defended, compute, stack
):
    cluster, _ = defended(sizes={"a": 2, "b": 2})
    compute.run_out(ZONE_A)
    srun = holder(cluster, stack, "--comment=wait=30s")
    srun.await_output("Partition b has room now")
    assert exits(srun) != 0
    assert (
        "This job is ended after waiting 30s for a VM as its comment asks, because of a stockout"
        in srun.output()
    )


def test_a_cancelled_job_stops_the_tries(defended, compute, stack):
    cluster, _ = defended(settings='probe = "job"')
    compute.run_out(ZONE_A)
    holder(cluster, stack)
    cluster.run("scancel", "--partition=a")
    compute.restock(ZONE_A)
    until(lambda: "POWERING_UP" not in cluster.state("hpc-a-0"), "the node to be returned")
    assert ("ResumeTimeout" in cluster.log(), made(compute)) == (False, [])


def test_holders_are_served_by_priority_and_why_with_no_argument_explains_the_callers(
    defended, compute, stack
):
    cluster, _ = defended(sizes={"a": 3})
    compute.run_out(ZONE_A)
    # All get their nodes in one round of scheduling, or the exclusion could hold the last one back.
    cluster.run("scontrol", "update", "partitionname=a", "state=down")
    shells = [stack.enter_context(cluster.spawn("srun", "sleep", "600")) for _ in range(3)]
    until(lambda: len(cluster.run("squeue", "-h").splitlines()) == 3, "the jobs")
    cluster.run("scontrol", "update", "partitionname=a", "state=up")
    for shell in shells:
        shell.await_output("so it waits")
    cluster.run("scontrol", "update", "jobid=3", "priority=4294967000")
    queued = cluster.submit()
    until(lambda: cluster.run("scontrol", "show", "job").count("waiting for a VM") == 3, "their comments")
    said = " ".join(login_node(cluster, 0)("why").split())
    assert all(f"Job {job} holds hpc-a-{job - 1}, and is waiting for a VM" in said for job in (1, 2, 3))
    assert "It is behind job 3 and 2 others" in " ".join(login_node(cluster)("why", queued).split())
    assert said.count("has been unavailable") == 1
    assert login_node(cluster)("why") == "You have no job that waits.\n"
    compute.run_out(ZONE_A, room=1)
    reaches(cluster, "3", "RUNNING")


@BOTH_GENERATIONS
def test_with_a_second_nodeset_a_no_requeue_job_moves_and_an_srun_waits(defended, compute, stack, later):
    cluster, _ = defended(sizes={"a": 4, "b": 4}, partitions=WITH_FALLBACK, extra=NEVER, later_toolkit=later)
    compute.delay = 5
    compute.run_out(ZONE_A)
    srun = stack.enter_context(cluster.spawn("srun", "true"))
    task, job = cluster.submit("--no-requeue"), cluster.submit()
    for one in (job, task):
        lands(cluster, one, "b", restarts=1)
    assert (cluster.job(task)["Requeue"], srun.popen.poll()) == ("0", None)
    compute.restock(ZONE_A)
    assert exits(srun) == 0


def heterogeneous(cluster, *partitions):
    parts = [word for name in partitions for word in (":", "-N1", "--no-requeue", "-p", name)]
    return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *parts[1:], "--wrap=sleep 600").strip()


def all_run(cluster):
    until(
        lambda: cluster.run("squeue", "-h", "-o", "%T").split() == ["RUNNING"] * 2, "both components", 200, 1
    )


@BOTH_GENERATIONS
def test_a_heterogeneous_job_is_in_one_zone(defended, compute, later):
    cluster, _ = defended(ELSEWHERE, later_toolkit=later, extra="SchedulerParameters=bf_interval=2")
    compute.run_out(ZONE_A, room=1)
    compute.boot_takes = 15
    heterogeneous(cluster, "a", "a")
    all_run(cluster)
    assert (list(compute.vms.values()), compute.doubled) == ([ZONE_C] * 2, [])


@pytest.mark.slow
def test_a_heterogeneous_job_of_two_nodesets_pays_for_neither_while_it_waits_and_then_has_both_in_one_zone(
    defended, compute
):
    both = f"{ELSEWHERE}\n[[nodesets.b.alternatives]]\n{ELSEWHERE}"
    cluster, _ = defended(both, sizes={"a": 2, "b": 2}, extra="SchedulerParameters=bf_interval=2")
    compute.boot_takes = 15
    compute.run_out(ZONE_B)
    compute.run_out(ZONE_C)
    heterogeneous(cluster, "a", "b")
    until(
        lambda: len(compute.failures()) > 2 and not compute.vms,
        "the VM of its first component to be given back",
    )
    assert [one.zone for one in made(compute)] == [ZONE_A]
    compute.restock(ZONE_C)
    all_run(cluster)
    assert list(compute.vms.values()) == [ZONE_C] * 2


OTHER_MACHINE = f'{ELSEWHERE}\nmachine_type = "a2-ultragpu-1g"'
RATE = " for an estimated 140 cents more an hour"
RECORD = f"launched in {ZONE_C} on a2-ultragpu-1g (on-demand)"


def test_the_owner_is_told_where_a_job_ran_and_nobodys_comment_is_lost(defended, compute, stack):
    cluster, _ = defended(OTHER_MACHINE)
    compute.run_out(ZONE_A)
    compute.boot_takes = 8
    job = cluster.submit("--hold", "--comment=run 7", run="true")
    cluster.run("scontrol", "update", f"jobid={job}", "admincomment=ticket 7.")
    cluster.run("scontrol", "release", job)
    srun = stack.enter_context(cluster.spawn("srun", "true"))
    assert (exits(srun), f"This job is {RECORD}" in srun.output()) == (0, True)
    reaches(cluster, job, "COMPLETED")
    shown = cluster.run("scontrol", "show", "job", job)
    assert f"AdminComment=capacity-circuit: {RECORD}{RATE}. ticket 7." in shown
    assert "Comment=run 7" in shown
    assert f"It was {RECORD}" in " ".join(login_node(cluster)("why", job).split())


def test_sacct_and_why_have_the_record_when_slurmctld_has_forgotten_the_job(defended, compute):
    cluster, _ = defended(OTHER_MACHINE, suite="bookworm", accounting=True, extra="MinJobAge=2")
    compute.run_out(ZONE_A)
    compute.boot_takes = 8
    job = cluster.submit(run="true")
    until(lambda: not cluster.run("squeue", "-h", "-t", "all"), "the job to be forgotten", 200, 2)
    assert (
        cluster.run("sacct", "-nXP", "-j", job, "-o", "AdminComment")
        == f"capacity-circuit: {RECORD}{RATE}.\n"
    )
    assert f"is completed on hpc-a-0. It was {RECORD}" in " ".join(login_node(cluster, 0)("why", job).split())


@pytest.mark.parametrize("exclusive", [True, False])
def test_a_job_gets_no_machine_that_it_refuses_even_one_that_is_up(defended, compute, exclusive):
    cluster, product = defended(OTHER_MACHINE, exclusive=exclusive)
    compute.run_out(ZONE_A)
    reaches(cluster, first := cluster.submit(), "RUNNING")
    a_pass(product)
    cluster.run("scancel", first)
    picky = [
        cluster.submit("--no-requeue", option)
        for option in ("--comment=Alternatives=None", "--comment=x alternatives=zones", "--constraint=fa")
    ]
    for job in picky:
        until(lambda: "because of a stockout" in cluster.run("scontrol", "show", "job", job), "the wait")  # noqa: B023
    assert len(made(compute)) == 1
    until(
        lambda: "allows only other zones" in " ".join(product.ok("why", picky[1]).split()),
        "the answer",
        every=2,
    )
    compute.restock(ZONE_A)
    for job in picky:
        reaches(cluster, job, "RUNNING")
        assert {compute.vms[node] for node in cluster.allocated(job)} == {ZONE_A}
