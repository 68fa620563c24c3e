"""Google answers late, wrongly or never, and scripts are killed. No VM is lost or doubled, and no job dies."""

import json

import pytest

from lab.http import Response
from lab.wait import until
from tests.helpers import ELSEWHERE, NEVER, ZONE_A, ZONE_B, ZONE_C, a_pass, exits, made, reaches

pytestmark = pytest.mark.slurm
UNAVAILABLE = Response(
    503, json.dumps({"error": {"message": "Unavailable", "errors": [{"reason": "backendError"}]}})
)
TWO_MORE = f'zones = ["{ZONE_C}", "{ZONE_B}"]'


def lose_answers(cluster, part, times):
    """Regional requests whose URL has this part are carried out, and answered with a 503."""
    lost = []

    def fault(request, answer):
        response = answer()
        if part in request.url and "/regions/" in request.url and len(lost) < times:
            lost.append(request)
            return UNAVAILABLE
        return response

    cluster.toolkit.api.fault = fault
    return lost


@pytest.mark.parametrize(("part", "times"), [("bulkInsert", 1), ("bulkInsert", 99), ("/wait", 3)])
def test_a_vm_that_was_made_is_kept_whatever_google_answered(defended, compute, part, times):
    cluster, product = defended(TWO_MORE)
    lost = lose_answers(cluster, part, times)
    compute.run_out(ZONE_A)
    job = cluster.submit("-N2", "--no-requeue")
    reaches(cluster, job, "RUNNING")
    assert lost
    assert ([one.zone for one in made(compute)], compute.doubled, cluster.toolkit.api.deleted) == (
        [ZONE_B],
        [],
        [],
    )
    # If the VMs registered before Google's answer came, the sync's listing shows their zone.
    cluster.toolkit.run("slurmsync", env={"LAB_HAD_SPOT": "1"})
    a_pass(product)
    assert "WARNING" not in cluster.toolkit.resume_log()
    assert product.nodeset("a")["alternatives"][1]["nodes"] == "hpc-a-[0-1]"


@pytest.mark.parametrize(("sort", "tries"), [("internal", 3), ("odd", 1)])
def test_an_error_that_is_no_shortage_does_not_kill_an_srun(defended, compute, stack, sort, tries):
    cluster, _ = defended(ELSEWHERE)
    compute.run_out(ZONE_A, sort)
    assert exits(stack.enter_context(cluster.spawn("srun", "true"))) == 0
    assert [one.zone for one in compute.launches] == [ZONE_A] * tries + [ZONE_C]


@pytest.mark.slow
def test_a_third_zone_is_reached_though_failures_outlast_the_wait_for_a_probe(defended, compute):
    cluster, _ = defended(
        ELSEWHERE, f'zones = ["{ZONE_B}"]', timers="SuspendTime=300 SuspendTimeout=120 ResumeTimeout=80"
    )
    compute.failure_takes = 30
    compute.run_out(ZONE_A)
    compute.run_out(ZONE_C)
    compute.boot_takes = 30  # With the two failures, that is longer than ResumeTimeout.
    job = cluster.submit("--no-requeue")
    until(lambda: cluster.job(job)["JobState"] == "RUNNING", "the job to run", 240)
    assert [one.zone for one in compute.launches[:3]] == [ZONE_A, ZONE_C, ZONE_B]


def test_a_launch_that_never_answers_holds_up_no_later_job(defended, compute):
    cluster, _ = defended(extra=NEVER)
    compute.delay = 3000
    hung = cluster.submit("-N4")
    until(lambda: compute.under_way, "the launch")
    compute.delay = 1
    cluster.run("scancel", hung)
    cluster.update("hpc-a-[0-3]", "state=power_down_force", "reason=stuck")
    compute.run_out(ZONE_A)
    job = cluster.submit("-N2")
    until(compute.failures, "a stockout")
    compute.restock(ZONE_A)
    until(lambda: cluster.job(job)["JobState"] == "RUNNING", "the job to run", 240)


@pytest.mark.parametrize("vm_comes", [True, False])
def test_a_launch_whose_script_is_killed_is_picked_up_again(defended, compute, vm_comes):
    cluster, product = defended(
        ELSEWHERE, extra=NEVER, timers="SuspendTime=300 SuspendTimeout=120 ResumeTimeout=100"
    )
    compute.delay = 8
    for zone in (ZONE_A, ZONE_C)[: 2 - vm_comes]:
        compute.run_out(zone)
    job = cluster.submit()
    until(lambda: compute.under_way == [ZONE_C], "the second attempt")
    cluster.toolkit.kill_launches()
    if vm_comes:
        reaches(cluster, job, "RUNNING")
        a_pass(product)
        assert (product.nodeset("a")["alternatives"][0]["nodes"], len(made(compute))) == ("hpc-a-0", 1)
    else:
        until(lambda: cluster.job(job)["Restarts"] == "1", "the requeue")
        assert "ResumeTimeout" not in cluster.log()


def test_a_launch_outlasts_a_restart_of_the_agent(defended, agent, compute):
    cluster, product = defended(ELSEWHERE)
    compute.failure_takes = 8
    compute.run_out(ZONE_A)
    job = cluster.submit("--no-requeue")
    until(lambda: compute.under_way, "the first attempt")
    product.running.kill()
    agent(cluster, config=product.config.read_text())
    reaches(cluster, job, "RUNNING")
    assert [one.zone for one in compute.launches] == [ZONE_A, ZONE_C]


def test_a_late_failure_does_not_reach_the_nodes_next_job(defended, compute):
    cluster, _ = defended(sizes={"a": 1}, timers="SuspendTime=300 SuspendTimeout=5 ResumeTimeout=300")
    compute.failure_takes = 60
    compute.run_out(ZONE_A)
    first = cluster.submit()
    until(lambda: compute.under_way, "the launch")
    compute.restock(ZONE_A)
    cluster.run("scancel", first)
    cluster.update("hpc-a-0", "state=power_down_force", "reason=stuck")
    job = cluster.submit("--no-requeue")
    until(
        lambda: compute.failures() and "resume.py" not in cluster.toolkit.running_now(),
        "the first script to end",
    )
    reaches(cluster, job, "RUNNING")
