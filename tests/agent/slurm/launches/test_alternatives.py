"""The hook on a real Slurm: the job never meets the stockout."""

import json
import re

import pytest

from lab.product import Product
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
    made,
    reaches,
)

pytestmark = pytest.mark.slurm


@pytest.mark.slow
@pytest.mark.cold
@BOTH_GENERATIONS
def test_the_first_srun_runs_in_another_zone_and_launches_go_home_again(defended, compute, stack, later):
    cluster, product = defended(ELSEWHERE, later_toolkit=later)
    compute.run_out(ZONE_A)
    assert exits(stack.enter_context(cluster.spawn("srun", "-N2", "true"))) == 0
    job = cluster.submit()
    reaches(cluster, job, "RUNNING")
    assert cluster.job(job)["Restarts"] == "0"
    assert {one.zone for one in made(compute)} == {ZONE_C}
    assert "state set to DOWN" not in cluster.log()
    assert "Created reservation" not in cluster.log()

    (node,) = cluster.allocated(job)
    until(
        lambda: product.nodeset("a")["alternatives"][0]["nodes"] == node, "status to show the node", every=1
    )
    row = product.nodeset("a")
    assert (row["cause"], row["allowance"] in (0, 1), row["alternatives"][0]["state"]) == (
        "stockout",
        True,
        "closed",
    )
    assert f"{ZONE_C} can be used; it runs {node}" in product.ok("why", node)
    assert "[own choice] No VM for hpc-a-[0-1]" in cluster.toolkit.resume_log()

    compute.restock(ZONE_A)
    until(lambda: product.nodeset("a")["phase"] == "probing", "a probe to be due", every=1)
    a_pass(product)
    job = cluster.submit()
    reaches(cluster, job, "RUNNING")
    assert compute.vms[min(cluster.allocated(job))] == ZONE_A


@pytest.mark.no_hook
def test_without_the_hook_srun_dies_and_the_nodeset_is_excluded_until_it_is_installed(
    defended, compute, stack
):
    cluster, product = defended(ELSEWHERE)
    compute.run_out(ZONE_A)
    assert exits(stack.enter_context(cluster.spawn("srun", "true"))) != 0
    until(cluster.reserved, "the exclusion")
    a_pass(product)
    assert all(said in product.run("doctor").stdout for said in ("hook never saw", "hook install"))
    assert "do not go through the hook" in product.nodeset("a")["note"]
    product.ok("hook", "install")
    until(lambda: not cluster.reserved(), "the alternative to count again")
    assert exits(stack.enter_context(cluster.spawn("srun", "true"))) == 0
    assert "[resume]" not in product.run("doctor").stdout


@BOTH_GENERATIONS
def test_when_all_have_failed_the_job_is_told_the_nodesets_own_cause_and_a_probe_tries_one_pool(
    defended, compute, later
):
    cluster, product = defended(ELSEWHERE, later_toolkit=later, extra=NEVER)
    compute.run_out(ZONE_A)
    compute.run_out(ZONE_C, "quota")
    job = cluster.submit()
    until(cluster.reserved, "the exclusion")
    comment = until(
        lambda: re.search("AdminComment=.*held back(.*)", cluster.run("scontrol", "show", "job", job)),
        "the error",
    )
    assert ZONE_A in comment[1]
    row = product.nodeset("a")
    assert (row["cause"], row["alternatives"][0]["cause"]) == ("stockout", "quota")
    compute.restock(ZONE_C)
    reaches(cluster, job, "RUNNING")
    assert cluster.job(job)["Restarts"] == "1"
    assert (made(compute)[0].zone, made(compute)[0].shape.placed) == (ZONE_C, False)
    assert product.nodeset("a")["phase"] in ("blocked", "probing")


def test_on_demand_comes_later_for_jobs_only_and_within_max_nodes_across_a_restart(defended, agent, compute):
    cluster, product = defended('spot = false\nafter = "20s"\nmax_nodes = 2', spot=["a"])
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    jobs = [cluster.submit() for _ in range(3)]
    until(
        lambda: sum(cluster.job(job)["JobState"] == "RUNNING" for job in jobs) == 2,
        "two jobs to run",
        every=1,
    )
    assert made(compute)[0].shape.asked_at >= compute.failures()[0].time + 19
    a_pass(product)
    product.running.stop()
    agent(cluster, config=product.config.read_text())
    probes = len(compute.failures())
    until(lambda: len(compute.failures()) > probes, "a probe of the spot pool")
    assert [one.shape.spot for one in made(compute)] == [False, False]
    assert len(compute.vms) == 2
    assert product.nodeset("a")["alternatives"][0]["node_hours"] > 0


def test_a_static_node_never_gets_a_dearer_vm(defended, compute):
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    cluster, _ = defended("spot = false", spot=["a"], static={"a": 1}, exclusive=False, sync_every=5)
    until(lambda: "hpc-a-0" in cluster.reserved(), "the static node to be excluded")
    reaches(cluster, cluster.submit("--exclude=hpc-a-0"), "RUNNING")
    failed = len(compute.failures())
    until(lambda: len(compute.failures()) > failed, "the sync to try it again")
    assert "hpc-a-0" not in compute.vms


def test_another_machine_type_is_used_unless_it_is_too_small_or_refused(defended, compute):
    tables = ['machine_type = "f1-micro"', 'zones = ["europe-west4-a"]', f'zones = ["{ZONE_B}"]']
    cluster, product = defended(*tables, 'machine_type = "a2-ultragpu-1g"')
    compute.run_out(ZONE_A, of=lambda shape: shape.machine_type == "a2-highgpu-1g")
    compute.run_out(ZONE_B, "invalid")
    job = cluster.submit("--no-requeue")
    reaches(cluster, job, "RUNNING")
    tried = [(one.zone, one.shape.machine_type) for one in compute.launches]
    assert tried == [(ZONE_A, "a2-highgpu-1g"), (ZONE_B, "a2-highgpu-1g"), (ZONE_A, "a2-ultragpu-1g")]
    a_pass(product)
    said = product.run("doctor").stdout
    assert "f1-micro of a is never launched: it has 1 CPUs" in said
    assert "europe-west4-a of a is never launched" in said
    assert f"Alternative {ZONE_B} of a is set aside for a day" in said
    assert "[resume]" not in said


def test_a_mistake_in_the_nodesets_own_configuration_is_not_worked_around(defended, compute):
    cluster, _ = defended(ELSEWHERE)
    compute.run_out(ZONE_A, "invalid")
    reaches(cluster, cluster.submit("--no-requeue"), "NODE_FAIL")
    until(cluster.reserved, "the exclusion")
    assert {one.zone for one in compute.launches} == {ZONE_A}


def test_the_vms_of_a_partial_launch_are_given_back_before_their_names_are_used_again(defended, compute):
    cluster, _ = defended(ELSEWHERE, placement=False, later_toolkit=False)
    compute.run_out(ZONE_A, room=2)
    compute.boot_takes, compute.deletion_takes = 25, 10
    job = cluster.submit("-N4", "--no-requeue")
    until(lambda: list(compute.vms.values()) == [ZONE_A] * 2, "the partial launch")
    reaches(cluster, job, "RUNNING")
    assert (list(compute.vms.values()), compute.doubled) == ([ZONE_C] * 4, [])


@pytest.mark.slow
def test_a_name_is_not_used_while_its_last_vm_is_being_deleted_in_another_zone(defended, compute):
    cluster, product = defended(
        ELSEWHERE, sizes={"a": 1}, timers="SuspendTime=300 SuspendTimeout=5 ResumeTimeout=600"
    )
    compute.deletion_takes = 50
    first = cluster.submit()
    reaches(cluster, first, "RUNNING")
    a_pass(product)
    product.ok("open", "a", "--own-choice", "--for", "1h")
    a_pass(product)
    cluster.run("scancel", first)
    reaches(cluster, cluster.submit(), "RUNNING")
    assert (compute.vms, compute.doubled) == ({"hpc-a-0": ZONE_C}, [])


@BOTH_GENERATIONS
def test_a_shared_partition_spills_and_no_job_is_split(defended, compute, later):
    cluster, product = defended(ELSEWHERE, exclusive=False, later_toolkit=later)
    jobs = [cluster.submit("--exclusive")]
    reaches(cluster, jobs[0], "RUNNING")
    compute.run_out(ZONE_A, room=1)
    jobs.append(cluster.submit("--exclusive"))
    reaches(cluster, jobs[1], "RUNNING")
    assert (sorted(compute.vms.values()), cluster.job(jobs[1])["Restarts"]) == ([ZONE_A, ZONE_C], "0")
    cluster.run("scancel", *jobs)
    until(lambda: not cluster.run("squeue", "-h"), "both VMs to be idle")
    a_pass(product)
    assert "once it has been seen" in product.nodeset("a")["note"]
    large = cluster.submit("-N2", "--no-requeue")
    reaches(cluster, large, "RUNNING")
    assert {compute.vms[node] for node in cluster.allocated(large)} == {ZONE_C}
    product.ok("open", "a", "--for", "1h")
    until(lambda: len(cluster.reserved() - compute.vms.keys()) == 5, "the rest to be excluded")


@BOTH_GENERATIONS
def test_array_tasks_that_meet_a_stockout_together_all_get_vms_from_one_run_of_the_script(
    defended, compute, later
):
    cluster, _ = defended(ELSEWHERE, sizes={"a": 20}, later_toolkit=later)
    compute.mute_zones.add(ZONE_C)
    compute.run_out(ZONE_A)
    cluster.submit("--array=1-20", "--no-requeue")
    until(lambda: len(compute.vms) == 20, "every VM")
    assert (set(compute.vms.values()), "state set to DOWN" in cluster.log()) == ({ZONE_C}, False)
    assert cluster.toolkit.resume_log().count("INFO: resume ") == len(cluster.toolkit.called_at)


def test_slurm_hears_once_of_each_of_many_nodes_that_fail_with_no_job(defended, compute):
    cluster, _ = defended(sizes={"a": 300}, exclusive=False, sync_every=None)
    compute.run_out(ZONE_A)
    cluster.update("hpc-a-[0-299]", "state=power_up")
    until(
        lambda: len(cluster.reserved()) == 300 and cluster.log().count("state set to DOWN") >= 300,
        "the failures",
    )
    assert (cluster.log().count("state set to DOWN"), len(compute.launches)) == (300, 1)


def test_one_nodesets_slow_launch_does_not_delay_anothers(defended, compute):
    cluster, _ = defended(sizes={"a": 2, "b": 2})
    compute.failure_takes = 600
    compute.run_out(ZONE_A)
    cluster.update("hpc-a-0,hpc-b-0", "state=power_up")
    until(lambda: "hpc-b-0" in compute.vms, "b's VM")
    assert not compute.failures()


def test_alternatives_that_add_nothing_or_cannot_be_used_are_told(defended):
    _, product = defended(f'zones = ["{ZONE_A}"]', 'zones = ["europe-west4-a"]')
    assert "Alternative 1 of a only repeats its own choice" in " ".join(product.run("doctor").stdout.split())
    said = " ".join(product.ok("open", "a", "--own-choice", "--for", "1h").split())
    assert "until an alternative can be used" in said


def test_init_says_what_one_line_would_find_and_alternatives_lists_it(slurm, compute):
    cluster = slurm(sizes={"a": 2}, machine_type="c2-standard-4")
    product = Product(cluster.box, "", {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
    text = product.ok("init", "--print", "--toolkit-config", str(cluster.toolkit.config))
    assert "#   a: c2-standard-4 on-demand, n2-standard-4 on-demand" in text
    product.config.write_text(re.sub(r"# (\[alternatives]\n)# ", r"\1", text))
    (listed,) = json.loads(product.ok("alternatives", "a", "--json"))["nodesets"]
    assert [one["name"] for one in listed["alternatives"][2:4]] == [
        "us-central1-f",
        f"{ZONE_A} n2-standard-4",
    ]
    said = product.ok("alternatives")
    assert re.search(r"4 +us-central1-a +n2-standard-4 +on-demand +\$0.19", said)
    assert "its CPU is AMD Milan, which may lack instructions of the nodeset's Intel Cascade Lake" in said
    assert "No other machine type" not in said
    assert "did you mean a" in product.run("alternatives", "aa").stderr


def test_alternatives_says_when_no_other_machine_would_do(slurm, compute):
    cluster = slurm(sizes={"a": 2}, machine_type="a3-highgpu-8g")
    config = cluster.toolkit_config('[alternatives]\nallow = ["zones", "machines"]')
    product = Product(cluster.box, config, {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
    assert "No other machine type" in product.ok("alternatives")
