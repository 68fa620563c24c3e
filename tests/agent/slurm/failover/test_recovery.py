"""Probes and the gradual return, on a real Slurm."""

import pytest

from lab.layout import WITH_FALLBACK
from lab.roots import SLURM_SUITE
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, lands, reaches

pytestmark = pytest.mark.slurm


def probes(compute):
    return [launch for launch in compute.launches if launch.zone == ZONE_A][1:]


@pytest.mark.parametrize(
    "hooked", [True, pytest.param(False, marks=pytest.mark.no_hook)], ids=["with the hook", "without it"]
)
@pytest.mark.parametrize("suite", [SLURM_SUITE, "bookworm"])
def test_a_job_with_nowhere_else_to_go_bounces_once_and_takes_the_probe(slurm, compute, agent, suite, hooked):
    """With placement, the hook would keep the probe's VM out of the group that the job's two nodes need."""
    cluster = slurm(
        partitions=WITH_FALLBACK,
        sizes={"a": 3, "b": 1},
        suite=suite,
        exclusive=False,
        sync_every=None,
        placement=not hooked,
    )
    cluster.update("hpc-a-0", "state=drain", "reason=keep off")
    next_week = ("starttime=now+7days", "duration=120", "users=root", "flags=maint,ignore_jobs", "nodes=ALL")
    cluster.run("scontrol", "create", "reservation", "reservationname=maintenance", *next_week)
    product = agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit("-N2", "-p", "only-a", "-t", "10")
    until(lambda: probes(compute), "a probe")
    compute.restock(ZONE_A)
    assert lands(cluster, job, "a") == {"hpc-a-1", "hpc-a-2"}
    reaches(cluster, job, "RUNNING")
    assert cluster.job(job)["Restarts"] == "1"
    assert not any("hpc-a-0" in launch.nodes for launch in compute.launches)
    before, recovering, after = product.running.output().partition("recovering from stockout")
    assert (bool(recovering), "power down" in after) == (True, False)
    # With the hook, the node of a probe that failed is powered down just before Slurm is told of the failure.
    assert hooked or "power down" not in before


def test_a_waiting_job_takes_the_probes_vm_on_an_exclusive_partition(slurm, compute, agent):
    cluster = slurm(extra=NEVER)
    agent(cluster)
    compute.run_out(ZONE_A)
    job = cluster.submit()
    until(lambda: probes(compute), "a probe")
    compute.restock(ZONE_A)
    lands(cluster, job, "a", restarts=1)
    assert cluster.allocated(job) == set(compute.vms)
    until(lambda: len(cluster.reserved()) == 3, "an allowance of four more")


def test_a_probe_that_no_job_needs_is_powered_down_and_the_circuit_closes(slurm, compute, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit("--exclusive"), "b")
    compute.restock(ZONE_A)
    (node,) = until(lambda: probes(compute), "a probe")[0].nodes
    until(lambda: node not in compute.vms, "the probe's VM to go")
    until(lambda: product.nodeset("a")["state"] == "closed", "the circuit to close", every=3)
    until(lambda: not cluster.reserved(), "the exclusion to end")
    lands(cluster, cluster.submit("--exclusive"), "a")


def test_a_refused_large_launch_does_not_starve_small_jobs(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, sizes={"a": 64, "b": 1}, later_toolkit=True)
    product = agent(cluster)
    compute.run_out(ZONE_A, "quota", room=4)
    large = cluster.submit("-N64", "-p", "only-a")
    until(cluster.reserved, "the exclusion")
    for job in [cluster.submit("--exclusive", "-p", "only-a") for _ in range(3)]:
        lands(cluster, job, "a", timeout=180)
    a_pass(product)
    assert [len(launch.nodes) for launch in compute.failures()] == [64]
    assert (cluster.job(large)["JobState"], product.nodeset("a")["refused_size"]) == ("PENDING", 64)


def test_a_static_node_that_a_probe_boots_stays_up(slurm, compute, agent):
    cluster = slurm(partitions=WITH_FALLBACK, sizes={"a": 1, "b": 1}, extra="SuspendExcNodes=hpc-a-0")
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    compute.restock(ZONE_A)
    until(lambda: cluster.state("hpc-a-0") == {"IDLE", "CLOUD"}, "the probe to boot and be let in")
    a_pass(product)
    assert "hpc-a-0" in compute.vms
    assert "power down" not in product.running.output().partition("probe hpc-a-0")[2]
