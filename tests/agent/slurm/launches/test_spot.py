"""Preemptions and flex-start, on a real Slurm."""

import threading
import time

import pytest

from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import (
    BOTH_GENERATIONS,
    ELSEWHERE,
    NEVER,
    ZONE_A,
    ZONE_C,
    a_pass,
    announcing,
    exits,
    lands,
    made,
    reaches,
    running_on,
)

pytestmark = pytest.mark.slurm
FLEX = '[alternatives]\nallow = ["flex-start"]'
SHORT = "SuspendTime=300 SuspendTimeout=20 ResumeTimeout=90"


def counted(product):
    a_pass(product)
    return sum(product.nodeset("a")["preemptions"].values())


def test_a_preemption_counts_once_however_its_vm_goes_and_nothing_else_counts(defended):
    cluster, product = defended(spot=["a"], sync_every=None)
    jobs, api = [announcing(cluster, "--no-requeue") for _ in range(6)], cluster.toolkit.api
    restarted, suspended, deleted, host_error, removed, _ = (running_on(cluster, job) for job in jobs)
    cluster.toolkit.sync()
    api.stop(restarted)
    api.stop(suspended)
    api.stop(deleted, delete=True)
    api.stop(host_error, "compute.instances.hostError")
    api.stop(removed, "delete", delete=True)
    cluster.run("scancel", jobs[1], jobs[5])
    for _ in range(2):
        cluster.toolkit.sync()
        assert counted(product) == 3


@pytest.mark.slow
@pytest.mark.parametrize("exclusive", [True, False])
def test_a_job_goes_to_a_calm_zone_and_after_two_preemptions_to_on_demand(defended, compute, exclusive):
    cluster, product = defended(
        ELSEWHERE, "spot = false", spot=["a"], exclusive=exclusive, sync_every=None, extra=NEVER
    )
    compute.deletion_takes, compute.boot_takes = 2, 5
    job = announcing(cluster, "--exclusive")
    for number in (1, 2):
        node = running_on(cluster, job)
        cluster.toolkit.api.stop(node)
        cluster.toolkit.sync()
        assert "RUNNING" not in cluster.toolkit.api.statuses()
        until(lambda: node not in compute.vms, "the VM to be deleted, and not restarted")  # noqa: B023
        assert counted(product) == number
        until(lambda: cluster.allocated(job), "the job to be given a node again, with no delay")
    reaches(cluster, job, "RUNNING")
    assert "(on-demand) after 2 preemptions" in cluster.run("scontrol", "show", "job", job)
    reaches(cluster, cluster.submit(), "RUNNING")
    bought = [(one.zone, one.shape.spot) for one in made(compute)]
    assert bought == [(ZONE_A, True), (ZONE_C, True), (ZONE_A, False), (ZONE_A, True)]


def queued(cluster, number=1):
    until(lambda: cluster.toolkit.api.statuses() == ["PENDING"] * number, "the request to queue")


@pytest.mark.slow
@BOTH_GENERATIONS
def test_an_srun_queues_at_google_past_resume_timeout_and_restarts_and_then_runs(
    defended, agent, compute, stack, later
):
    cluster, product = defended(settings=FLEX, timers=SHORT, later_toolkit=later)
    compute.run_out(ZONE_A)
    compute.boot_takes = 5
    srun = stack.enter_context(cluster.spawn("srun", "-t30", "true"))
    srun.await_output(f"queued at Google, in {ZONE_A}")
    a_pass(product)
    assert product.nodeset("a")["alternatives"][0]["queued_nodes"] == "hpc-a-0"
    product.running.stop()
    cluster.toolkit.kill_launches()
    agent(cluster, config=product.config.read_text(), env=product.env)
    until(lambda: cluster.log().count("power up request repeating") >= 5, "five renewals", 200)
    assert product.nodeset("a")["alternatives"][0]["state"] == "closed"
    compute.flex_room.release()
    assert (exits(srun), "(flex-start)" in srun.output()) == (0, True)
    (request,) = cluster.toolkit.api.queued
    assert request["scheduling"]["maxRunDuration"] == {"seconds": 1800 + 90 + 300}


def test_a_request_ends_with_its_job_and_a_job_with_no_limit_makes_none(defended, compute):
    cluster, _ = defended(settings=FLEX)
    compute.run_out(ZONE_A)
    compute.deletion_takes = 2
    unlimited, job = cluster.submit("--no-requeue"), cluster.submit("-t30")
    queued(cluster)
    cluster.run("scancel", job)
    queued(cluster, 0)
    assert (len(cluster.toolkit.api.queued), cluster.job(unlimited)["JobState"]) == (1, "PENDING")


def test_a_request_is_cancelled_when_home_has_room_again(defended, compute):
    cluster, _ = defended(settings=FLEX)
    compute.run_out(ZONE_A)
    compute.deletion_takes = 2
    job = cluster.submit("-t30")
    queued(cluster)
    compute.restock(ZONE_A)
    until(lambda: cluster.job(job)["JobState"] == "RUNNING", "the job to run", 200)
    assert (cluster.toolkit.api.statuses(), cluster.job(job)["Restarts"], compute.doubled) == (
        ["RUNNING"],
        "0",
        [],
    )


@pytest.mark.slow
def test_a_job_of_two_nodes_gets_both_or_gives_one_back_and_no_later_job_gets_them(defended, compute):
    cluster, _ = defended(settings=FLEX, exclusive=False)
    compute.run_out(ZONE_A)
    compute.deletion_takes, compute.boot_takes = 2, 600
    job = cluster.submit("-N2", "-t30", "--no-requeue", run="true")
    queued(cluster, 2)
    compute.flex_room.release()
    until(lambda: len(cluster.toolkit.api.queued) == 4, "both to be given back, and asked for again", 200)
    compute.boot_takes = 5
    compute.flex_room.release(2)
    until(lambda: len(compute.vms) == 2, "both VMs")
    later = cluster.submit("-t600")
    reaches(cluster, job, "COMPLETED")
    until(lambda: not compute.vms, "its VMs to be deleted")
    assert cluster.job(later)["JobState"] in ("PENDING", "CONFIGURING")


def test_a_vm_that_registers_while_it_is_being_given_back_costs_its_job_nothing(defended, compute):
    cluster, _ = defended(settings=FLEX)
    api, deleting, may_delete = cluster.toolkit.api, threading.Event(), threading.Event()

    def late_to_delete(request, answer):
        if request.method == "DELETE" and any(node in request.url for node in list(compute.vms)):
            deleting.set()
            may_delete.wait(120)
        return answer()

    api.fault = late_to_delete
    compute.run_out(ZONE_A)
    compute.deletion_takes, compute.boot_takes = 2, 600
    job = cluster.submit("-N2", "-t30", "--no-requeue", run="true")
    queued(cluster, 2)
    compute.flex_room.release()
    (node,), made_at = until(lambda: list(compute.vms), "one VM"), time.time()
    until(deleting.is_set, "it to be given back", 200)
    cluster.run("scontrol", "setdebug", "debug")
    api.boot(node, made_at)
    until(lambda: f"Still waiting for boot of node {node}" in cluster.log(), "Slurm to ignore the VM")
    may_delete.set()
    until(lambda: not compute.vms, "the VM to be deleted")
    cluster.toolkit.sync()
    assert ("POWERING_UP" in cluster.state(node), cluster.job(job)["JobState"]) == (True, "CONFIGURING")


def test_a_batch_job_moves_to_a_free_nodeset_and_does_not_queue(defended, compute):
    cluster, _ = defended("flex_start = true", sizes={"a": 4, "b": 4}, partitions=WITH_FALLBACK, extra=NEVER)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit("-t30"), "b", restarts=1)
    assert cluster.toolkit.api.queued == []


def test_try_proves_flex_start_and_doctor_finds_a_quota_that_would_only_make_it_wait(defended, compute):
    cluster, product = defended(settings=FLEX)
    compute.flex_room.release()
    assert "flex-start on hpc-a-7: PASSED" in product.ok("try", "a", "--yes")
    quota = {"metric": "PREEMPTIBLE_NVIDIA_A100_GPUS", "limit": 0}
    compute.routes["/projects/lab-project/regions/us-central1"] = {"quotas": [quota]}
    product.config.write_text(product.config.read_text().replace("agent-state", "fresh-state"))
    assert "PREEMPTIBLE_NVIDIA_A100_GPUS is zero" in product.run("doctor").stdout
    assert cluster.toolkit.api.queued[0]["scheduling"]["maxRunDuration"] == {"seconds": 600}
