"""One line of config on a real Slurm: derived alternatives, the budget, going home, and `try`."""

import signal

import pytest

from lab.processes import Process
from lab.wait import until
from tests.helpers import (
    BOTH_GENERATIONS,
    ELSEWHERE,
    ZONE_A,
    ZONE_B,
    ZONE_C,
    a_pass,
    exits,
    login_node,
    made,
    reaches,
    webhook,
)

pytestmark = pytest.mark.slurm
ON_DEMAND = '[alternatives]\nallow = ["on-demand"]\n'
PRICES = '[prices]\n"a2-highgpu-1g" = 101\n"a2-highgpu-1g spot" = 1\n'
SHORT = "SuspendTime=300 SuspendTimeout=20 ResumeTimeout=60"


def no_spot(compute):
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)


@pytest.mark.cold
@BOTH_GENERATIONS
def test_another_family_is_found_and_gets_a_disk_that_it_can_boot(defended, compute, stack, later):
    settings = '[alternatives]\nallow = ["machines"]'
    cluster, product = defended(settings=settings, machine_type="c2-standard-4", later_toolkit=later)
    compute.run_out(ZONE_A, of=lambda shape: not shape.machine_type.startswith("c3"))
    assert exits(stack.enter_context(cluster.spawn("srun", "-N2", "true"))) == 0
    assert [one.shape.machine_type[:2] for one in compute.launches] == ["c2", "n2", "c3"]
    assert "of its 4 derived alternatives can be used" in product.ok("status")


def test_the_budget_covers_time_limits_and_holds_across_a_restart(defended, agent, compute):
    with webhook() as (url, received, _):
        settings = f'{ON_DEMAND}{PRICES}[budget]\nper_month = 250\n[notify]\nwebhook = "{url}"'
        cluster, product = defended(settings=settings, spot=["a"])
        no_spot(compute)
        jobs = [cluster.submit("-t60", "--no-requeue") for _ in range(2)]
        until(lambda: len(made(compute)) == 2, "two VMs")
        jobs.append(cluster.submit("-t60", "--no-requeue"))
        until(lambda: "budget" in cluster.run("scontrol", "show", "job", jobs[2]), "the third job to be told")
        assert "budget" in login_node(cluster)("why", jobs[2])
        until(lambda: any("of a budget of $250.00" in one["text"] for one in received), "the notification")
        product.running.stop()
        agent(cluster, config=product.config.read_text().replace("= 101", "= 100"), env=product.env)
        failures = len(compute.failures())
        until(lambda: len(compute.failures()) > failures, "another try at home")
    spending = product.status()["estimated_spending"]
    assert (len(made(compute)), spending["spent"] > 0, 200 < spending["committed"] < 250) == (2, True, True)
    cluster.run("scancel", jobs[0])
    reaches(cluster, jobs[2], "RUNNING")
    assert "Dollars that they cost" in product.ok("report", "-o", "-")


@pytest.mark.slow
def test_a_busy_shared_partition_goes_home_only_once_home_has_room(defended, compute):
    cluster, _ = defended(settings=ON_DEMAND, spot=["a"], exclusive=False, sizes={"a": 1}, timers=SHORT)
    compute.deletion_takes = 2
    no_spot(compute)
    cluster.submit("--exclusive", "--array=1-200", run="sleep 10")
    until(lambda: any(not one.shape.boots for one in compute.failures()), "a test of home that fails")
    assert cluster.toolkit.api.deleted == []
    compute.restock(ZONE_A)
    until(
        lambda: made(compute)[-1].shape.spot and made(compute)[-1].shape.boots,
        "the node to be spot again",
        240,
    )
    assert (cluster.toolkit.api.deleted, "on failed node" in cluster.log()) == (
        ["hpc-a-999999", "hpc-a-0"],
        False,
    )


@pytest.mark.slow
def test_a_vm_that_never_registers_does_not_end_its_job_and_is_set_aside(defended, compute, stack):
    cluster, product = defended(f'zones = ["{ZONE_B}", "{ZONE_C}"]', timers=SHORT)
    compute.deletion_takes = 2
    compute.run_out(ZONE_A)
    compute.mute_zones.add(ZONE_B)
    for _ in range(2):
        assert exits(stack.enter_context(cluster.spawn("srun", "true"))) == 0
    assert ([one.zone for one in made(compute)], compute.doubled) == ([ZONE_B, ZONE_C, ZONE_C], [])
    assert "never registered" in product.nodeset("a")["alternatives"][0]["unused_because"]


def test_try_boots_each_once_names_dns_and_leaves_no_vm(defended, compute):
    compute.routes["/projects/lab-project"] = {"vmDnsSetting": "ZONAL_ONLY"}
    cluster, product = defended(f'zones = ["{ZONE_B}", "{ZONE_C}", "us-central1-f"]', timers=SHORT)
    compute.deletion_takes = 2
    compute.mute_zones.add(ZONE_B)
    compute.run_out("us-central1-f")
    assert "[dns] The DNS setting of a is ZONAL_ONLY" in product.run("doctor").stdout
    reaches(cluster, job := cluster.submit(), "RUNNING")
    done = product.run("try", "a", "--yes")
    assert done.returncode == 1
    for part in (
        "estimated $1.84",
        "FAILED: its VM never registered",
        "PASSED",
        "POOL_EXHAUSTED",
        "1 of 3",
        "DNS",
    ):
        assert part in done.stdout
    until(
        lambda: list(compute.vms) == ["hpc-a-0"] and not cluster.reserved(), "the trials' VMs to be deleted"
    )
    assert (len(compute.launches), cluster.job(job)["JobState"]) == (4, "RUNNING")


def test_try_asks_first_and_its_vm_is_deleted_when_it_is_killed(defended, compute, stack):
    _, product = defended(ELSEWHERE)
    compute.deletion_takes = 2
    compute.mute_zones.add(ZONE_C)
    with Process([product.command, "try", "a"], product.env) as unanswered:
        assert (exits(unanswered), "Go on?" in unanswered.output(), compute.launches) == (1, True, [])
    command = stack.enter_context(Process([product.command, "try", "a", "--yes"], product.env))
    command.await_output("booting")
    command.popen.send_signal(signal.SIGKILL)
    until(lambda: not compute.vms, "its VM to be deleted")
    a_pass(product)
    assert product.nodeset("a")["alternatives"][0]["unused_because"] is None
