"""Launches that go wrong for other reasons than a stockout, on a real Slurm."""

import pytest

from lab.http import Response
from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import (
    ELSEWHERE,
    NEVER,
    ZONE_A,
    ZONE_B,
    ZONE_C,
    a_pass,
    calendar,
    exits,
    lands,
    made,
    reaches,
)

pytestmark = pytest.mark.slurm
ON_DEMAND = '[alternatives]\nallow = ["on-demand"]'


def said(product, *arguments):
    return " ".join(product.ok(*arguments).split())


def test_an_alternative_that_fails_the_prolog_is_set_aside_and_its_job_goes_to_the_next(defended, compute):
    cluster, product = defended(
        f'zones = ["{ZONE_B}"]', ELSEWHERE, extra=f"{NEVER}\nProlog={{dir}}/prolog", exclusive=False
    )
    cluster.box.script("prolog", f"test ! -e {cluster.dir}/unfit")
    (cluster.dir / "unfit").touch()
    compute.run_out(ZONE_A)
    compute.deletion_takes = 1
    job = cluster.submit()
    until(lambda: "release the hold" in product.running.output(), "the job to be released")
    (cluster.dir / "unfit").unlink()
    until(lambda: ZONE_C in compute.vms.values(), "a VM of the next alternative")
    reaches(cluster, job, "RUNNING")
    assert [launch.zone for launch in made(compute)] == [ZONE_B, ZONE_C]
    assert "DRAIN" not in cluster.state("hpc-a-0")
    assert f"The site's prolog failed on hpc-a-0, in {ZONE_B}" in said(product, "why", "a")
    assert "Prolog error" in said(product, "why", "hpc-a-0")


def test_a_prolog_that_fails_on_the_own_choice_is_left_to_the_administrator(defended):
    cluster, product = defended(ELSEWHERE, extra="Prolog=/bin/false", exclusive=False)
    job = cluster.submit()
    until(lambda: "held" in cluster.job(job)["Reason"], "the job to be held")
    a_pass(product)
    assert (cluster.reason("hpc-a-0"), cluster.job(job)["Priority"]) == ("Prolog error", "0")


def test_one_batch_of_vms_that_never_start_slurmd_shuts_the_nodeset(defended, compute):
    timers = "SuspendTime=300 SuspendTimeout=120 ResumeTimeout=30"
    cluster, product = defended(sizes={"a": 4, "b": 2}, partitions=WITH_FALLBACK, timers=timers, extra=NEVER)
    compute.mute_zones.add(ZONE_A)
    for job in [cluster.submit(), cluster.submit()]:
        lands(cluster, job, "b", restarts=1)
    assert "Its start-up script or its image may be broken" in said(product, "why", "a")


@pytest.mark.parametrize(
    ("record", "words"),
    [(calendar("2024-05-01T00:00:00.000-07:00", "4"), "has ended"), (None, "has been deleted")],
)
def test_an_srun_leaves_a_reservation_that_has_gone(defended, stack, record, words):
    cluster, product = defended(settings=ON_DEMAND, reservation="spring", placement=False)
    cluster.toolkit.api.reservations |= {"spring": record} if record else {}
    assert exits(stack.enter_context(cluster.spawn("srun", "-t5", "true"))) == 0
    why = said(product, "why", "a")
    assert f"a Compute Engine reservation that {words}" in why
    assert "'spring'" in why


def test_an_srun_waits_for_a_reservation_to_begin(defended, compute, stack):
    cluster, _ = defended(reservation="autumn", placement=False)
    cluster.toolkit.api.reservations["autumn"] = calendar("2099-10-01T00:00:00Z", "0")
    srun = stack.enter_context(cluster.spawn("srun", "-N2", "true"))
    srun.await_output("a Compute Engine reservation that has not begun")
    assert compute.launches == []
    cluster.toolkit.api.reservations["autumn"] = calendar("2099-10-01T00:00:00Z", "4")
    assert exits(srun) == 0


@pytest.mark.parametrize("how", ["at once", "in its Operation"])
def test_the_quota_of_placement_groups_is_a_quota(defended, how):
    cluster, product = defended()
    cluster.toolkit.api.refuses_groups = how
    job = cluster.submit("-N3", "--no-requeue")
    until(lambda: cluster.job(job)["Restarts"] == "1", "the job to be put back in the queue")
    a_pass(product)
    assert "The quota to raise is AFFINITY_GROUPS (limit 40" in said(product, "why", job)


def test_an_srun_whose_group_was_never_made_gets_another_when_the_quota_is_raised(defended, compute, stack):
    cluster, product = defended()
    cluster.toolkit.api.refuses_groups = "in its Operation"
    srun = stack.enter_context(cluster.spawn("srun", "-N2", "true"))
    srun.await_output("because of a quota")
    cluster.toolkit.api.refuses_groups = ""
    product.ok("close", "a")
    assert (exits(srun), [launch.shape.placed for launch in compute.launches]) == (0, [True])


def test_with_no_placement_a_job_that_can_have_no_group_runs_without(defended, compute):
    cluster, _ = defended(settings='[alternatives]\nallow = ["no-placement"]')
    compute.run_out(ZONE_A, of=lambda shape: shape.placed)
    job = cluster.submit("-N3", "--no-requeue")
    reaches(cluster, job, "RUNNING")
    until(lambda: "group." in cluster.run("squeue", "-hO", "admin_comment:200"), "its owner to be told")
    assert [launch.shape.placed for launch in compute.launches] == [True, False]


def test_a_static_spot_node_that_cannot_be_restarted_comes_back_in_another_zone(defended, compute):
    cluster, product = defended(
        ELSEWHERE, sizes={"a": 1}, static={"a": 1}, spot=["a"], exclusive=False, placement=False, sync_every=6
    )
    compute.deletion_takes = 1
    until(lambda: cluster.state("hpc-a-0") == {"IDLE", "CLOUD"}, "the static node to boot")
    compute.run_out(ZONE_A)
    cluster.toolkit.api.stop("hpc-a-0")
    until(lambda: product.nodeset("a")["cause"] == "stockout", "the failed start to be evidence", every=1)
    until(lambda: compute.vms == {"hpc-a-0": ZONE_C}, "the node to move", 240)


def test_a_vm_that_could_not_be_deleted_is_not_taken_for_the_nodes_next(defended, compute):
    timers = "SuspendTime=300 SuspendTimeout=5 ResumeTimeout=300"
    cluster, product = defended(ELSEWHERE, sizes={"a": 1}, timers=timers, sync_every=None)
    api, compute.deletion_takes = cluster.toolkit.api, 1
    compute.run_out(ZONE_A)
    reaches(cluster, first := cluster.submit(), "RUNNING")
    api.fault = lambda request, answer: Response(400, "{}") if request.method == "DELETE" else answer()
    cluster.run("scancel", first)
    reaches(cluster, job := cluster.submit("--no-requeue"), "CONFIGURING")
    api.fault = lambda _, answer: answer()
    reaches(cluster, job, "RUNNING")
    assert (api.deleted, len(made(compute)), compute.doubled) == (["hpc-a-0"], 2, [])
    assert "set aside" not in said(product, "status")


def test_removing_the_hook_gives_up_a_place_in_googles_queue_first(defended, compute):
    cluster, product = defended(f"{ELSEWHERE}\nflex_start = true")
    api, compute.deletion_takes = cluster.toolkit.api, 1
    compute.run_out(ZONE_A)
    job = cluster.submit("--no-requeue", "-t30")
    until(lambda: api.statuses() == ["PENDING"], "a place in the queue")
    a_pass(product)
    compute.restock(ZONE_A)
    product.ok("hook", "remove")
    reaches(cluster, job, "RUNNING")
    assert (api.statuses(), compute.vms) == (["RUNNING"], {"hpc-a-0": ZONE_A})


def test_after_release_a_more_expensive_vm_takes_no_new_job(defended, compute):
    cluster, product = defended("spot = false", sizes={"a": 1}, spot=["a"], exclusive=False)
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    reaches(cluster, first := cluster.submit("--exclusive"), "RUNNING")
    second = cluster.submit("--exclusive")
    product.running.popen.terminate()
    exits(product.running)
    assert f"Still up in {ZONE_A} on-demand, until their present jobs end: hpc-a-0" in said(
        product, "release"
    )
    assert cluster.job(first)["JobState"] == "RUNNING"
    cluster.run("scancel", first)
    until(lambda: cluster.toolkit.api.deleted, "the VM to be deleted")
    assert cluster.job(second)["JobState"] == "PENDING"


def test_someone_elses_admin_comment_comes_back_byte_for_byte(defended, compute):
    cluster, _ = defended(ELSEWHERE)
    compute.run_out(ZONE_A)
    theirs, job = "\"cost centre\" 'x'  é \\n ", cluster.submit("--hold")
    cluster.run("scontrol", "update", f"jobid={job}", f"admincomment={theirs}")
    cluster.run("scontrol", "release", job)

    def comment():
        return cluster.run("squeue", "-hO", "admin_comment:|").removesuffix("|\n")

    until(lambda: "launched in" in comment(), "our record")
    assert comment() == f"capacity-circuit: launched in {ZONE_C} on a2-highgpu-1g (on-demand). {theirs}"


def test_status_does_not_call_a_killed_agent_healthy(defended):
    _, product = defended()
    product.running.popen.kill()
    exits(product.running)
    assert product.status()["agent"]["healthy"] is False


def test_the_agent_stops_without_waiting_for_a_test_of_home(defended, compute):
    cluster, product = defended("spot = false", spot=["a"], exclusive=False)
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    job = cluster.submit("--exclusive")
    until(compute.failures, "the stockout")
    compute.failure_takes = 600
    reaches(cluster, job, "RUNNING")
    until(lambda: compute.under_way, "the test of home")
    product.running.popen.terminate()
    assert (exits(product.running), compute.under_way) == (0, [ZONE_A])
