"""Situations in which an agent could do harm, or no good, on the Toolkit's default cluster."""

import time

import pytest

from lab import shapes
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, ZONE_B, a_pass, lands, reaches, warm

pytestmark = pytest.mark.slurm


def bought(compute):
    return sum(len(launch.nodes) for launch in compute.launches if not launch.failed)


@pytest.mark.parametrize(
    ("layout", "vms"),
    [
        pytest.param({"exclusive": True}, 5, id="exclusive"),
        pytest.param({"exclusive": False}, 5, id="shared"),
        pytest.param({"exclusive": False, "placement": False}, 4, id="shared, with no placement"),
        pytest.param({"exclusive": False}, 4, id="shared, with no hook", marks=pytest.mark.no_hook),
    ],
)
def test_a_job_that_needs_its_whole_nodeset_runs_when_capacity_returns(slurm, compute, agent, layout, vms):
    """A shared partition's job takes the probe's VM, unless the hook has kept that out of the placement group."""
    timers = "SuspendTime=300 SuspendTimeout=3000 ResumeTimeout=3000"  # Slurm alone would free no node.
    cluster = slurm(sizes={"a": 4}, timers=timers, extra=NEVER, sync_every=10, **layout)
    agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit("-N4")
    until(compute.failures, "the stockout")
    compute.restock(ZONE_A)
    lands(cluster, job, "a", 240, restarts=1)
    until(lambda: len(compute.vms) == 4, "the job's VMs")
    assert bought(compute) == vms


@pytest.mark.slow
def test_an_outages_failed_nodes_do_not_time_out_later_and_open_the_circuit_again(slurm, compute, agent):
    cluster = slurm(timers="SuspendTime=300 SuspendTimeout=120 ResumeTimeout=40")
    product = agent(cluster)
    for flap in range(3):
        compute.run_out(ZONE_A)
        job = cluster.submit()
        until(lambda flap=flap: len(compute.failures()) > flap, "the stockout")
        compute.restock(ZONE_A)
        lands(cluster, job, "a", restarts=1)
    until(lambda: product.nodeset("a")["state"] == "closed", "the circuit to close", 180, every=3)
    assert (product.nodeset("a")["unknown_errors"], "not resumed by" in cluster.log()) == (0, False)


def test_a_node_is_not_freed_while_its_vm_is_being_deleted(slurm, compute, agent):
    cluster = slurm(
        sizes={"a": 1}, timers="SuspendTime=300 SuspendTimeout=120 ResumeTimeout=15", sync_every=5
    )
    compute.deletion_takes = 45
    compute.mute_zones.add(ZONE_A)
    agent(cluster)
    cluster.run("scancel", lands_and_times_out(cluster))
    compute.mute_zones.clear()
    job = cluster.submit()
    until(lambda: len(compute.launches) == 2, "the next launch")
    assert [launch.error for launch in compute.launches] == ["", ""]
    assert cluster.job(job)["Restarts"] == "0"


def lands_and_times_out(cluster):
    job = cluster.submit()
    until(lambda: "not resumed by ResumeTimeout" in cluster.log(), "the timeout")
    return job


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
def test_a_cluster_at_its_quota_goes_on_when_vms_end(slurm, compute, agent, size):
    cluster = slurm(sync_every=5)
    compute.deletion_takes = 2
    compute.run_out(ZONE_A, "quota", room=2)
    product = agent(cluster)
    holder = cluster.submit("-N2")
    until(lambda: len(compute.vms) == 2, "the quota to be used up")
    reaches(cluster, holder, "RUNNING")
    job = cluster.submit(f"-N{size}")
    until(cluster.reserved, "the exclusion")
    assert product.nodeset("a")["cause"] == "quota"
    cluster.run("scancel", holder)
    lands(cluster, job, "a", 240, restarts=1)
    until(lambda: bought(compute) == 2 + size, "the job's VMs, and no other")


@pytest.mark.parametrize("flag", ["overlap", "maint"])
def test_a_job_that_no_exclusion_holds_back_keeps_slurms_delay(slurm, compute, agent, flag):
    cluster = slurm(exclusive=False, extra=NEVER)
    product = agent(cluster)
    terms = ("starttime=now", "duration=60", "users=root", "nodes=hpc-a-[0-7]", f"flags={flag}")
    cluster.run("scontrol", "create", "reservation", "reservationname=team", *terms)
    compute.run_out(ZONE_A)
    job = cluster.submit("-t", "5", "--reservation=team")
    until(lambda: cluster.job(job)["Restarts"] != "0", "the bounce")
    requeued = int(cluster.job(job)["SubmitTime"])
    until(lambda: time.time() > requeued + 8, "the job to be due to move")
    a_pass(product)
    assert (cluster.job(job)["Restarts"], "move job" in product.running.output()) == ("1", False)


def test_no_more_jobs_are_let_in_while_launches_are_slow_to_fail(slurm, compute, agent):
    cluster = slurm(sizes={"a": 24})
    product = agent(cluster)
    compute.run_out(ZONE_A)
    cluster.submit()
    until(cluster.reserved, "the exclusion")
    compute.run_out(ZONE_A, room=1)
    compute.failure_takes = 280
    jobs = [cluster.submit() for _ in range(19)]
    until(lambda: compute.vms, "a probe to succeed")
    until(lambda: time.time() > compute.launches[-1].time + 65, "two rounds of the gradual return to go by")
    a_pass(product)
    assert 0 < sum(bool(cluster.allocated(job)) for job in jobs) <= 5


def test_a_drained_node_that_has_its_vm_does_not_starve_small_jobs(slurm, compute, agent):
    cluster = slurm(exclusive=False)
    warm(cluster, "hpc-a-0")
    cluster.update("hpc-a-0", "state=drain", "reason=GPU0 Xid 79")
    product = agent(cluster)
    compute.run_out(ZONE_A, "quota")
    cluster.submit("-N2", "--exclusive")
    until(lambda: cluster.reserved() and product.nodeset("a")["refused_size"], "the refusal", every=1)
    compute.restock(ZONE_A)
    for job in [cluster.submit("--exclusive") for _ in range(3)]:
        lands(cluster, job, "a", 180)


def test_a_success_from_a_clock_that_was_fast_hides_no_stockout(slurm, compute, agent, tmp_path):
    cluster = slurm(partitions=WITH_FALLBACK, extra=NEVER)
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nnow = time.time\ntime.time = lambda: now() + 3600\n"
    )
    fast = Product(cluster.box, cluster.config(), {"PYTHONPATH": str(tmp_path)})
    fast.ok("agent", "--once")
    reaches(cluster, cluster.submit(), "RUNNING")
    fast.ok("agent", "--once")
    agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)


@pytest.mark.slow
def test_vms_that_never_register_are_bought_one_at_a_time_and_for_no_job(slurm, compute, agent):
    timers = "SuspendTime=300 SuspendTimeout=10 ResumeTimeout=20"
    cluster = slurm(sizes={"a": 8, "b": 8}, partitions=WITH_FALLBACK, timers=timers, sync_every=10)
    compute.mute_zones.add(ZONE_A)
    product = agent(cluster)
    for number in range(1, 5):
        if not cluster.reserved():
            cluster.submit()
            until(
                lambda n=number: cluster.reserved() or cluster.log().count("not resumed by") >= n, "a timeout"
            )
            a_pass(product)
    cluster.submit("-p", "only-a")
    product.running.await_output("probe hpc-a-", 240)
    launches = len(compute.launches)
    until(lambda: [one for one in compute.launches[launches - 1 :] if one.time > time.time() - 9], "its VM")
    a_pass(product)
    assert product.nodeset("a")["allowance"] in (0, 1)
    assert cluster.reserved() >= {f"hpc-a-{n}" for n in range(8)}
    assert "never register" in product.ok("why", "a")


def test_idle_static_nodes_are_capacity_and_the_missing_one_comes_up(slurm, compute, agent):
    cluster = slurm(sizes={"a": 4}, static={"a": 4}, exclusive=False, sync_every=10)
    compute.run_out(ZONE_A, room=3)
    product = agent(cluster)
    until(lambda: cluster.reserved() == {"hpc-a-3"}, "the fourth alone to be excluded")
    a_pass(product)
    assert product.status()["stranded_partitions"] == []
    lands(cluster, cluster.submit("-N3", "--exclusive"), "a")
    compute.restock(ZONE_A)
    lands(cluster, cluster.submit("--exclusive"), "a", 180)


def test_a_nodeset_of_several_zones_is_excluded_only_when_its_region_refuses(slurm, compute, agent):
    cluster = slurm(zone_letters={"a": "ac"}, partitions=WITH_FALLBACK, extra=NEVER)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "a")
    until(lambda: list(compute.vms.values()) == ["us-central1-c"], "a VM in the other zone")
    compute.run_out("us-central1-c")
    lands(cluster, cluster.submit(), "b", restarts=1)
    assert product.nodeset("a")["message"].endswith("sufficient capacity for the requested resources.")


def test_the_gradual_return_does_not_split_a_job(slurm, compute, agent):
    cluster = slurm(sizes={"a": 16, "b": 4}, partitions=WITH_FALLBACK)
    agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    jobs = [cluster.submit("-N6"), cluster.submit("-N4")]
    compute.restock(ZONE_A)
    for job in jobs:
        assert (
            len({node.split("-")[1] for node in until(lambda job=job: cluster.allocated(job), "nodes", 240)})
            == 1
        )


def test_the_vms_of_a_partial_launch_do_not_split_a_job(slurm, compute, agent):
    cluster = slurm(sizes={"a": 8, "b": 8}, partitions=WITH_FALLBACK, exclusive=False, extra=NEVER)
    agent(cluster)
    compute.run_out(ZONE_A, room=3)
    lands(cluster, cluster.submit("-N8", "--exclusive"), "b", restarts=1)
    until(lambda: set(compute.vms.values()) == {ZONE_B}, "the three VMs to be given back")
    assert shapes.TAKEN not in [launch.error for launch in compute.launches]
