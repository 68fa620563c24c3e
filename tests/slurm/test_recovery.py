"""Probes and the gradual return, on a real Slurm."""

import pytest

from lab.roots import SLURM_SUITE
from lab.wait import until
from tests.helpers import ZONE_A, a_pass, lands, reaches

pytestmark = pytest.mark.slurm


def probes(compute):
    return [launch for launch in compute.launches if launch.zone == ZONE_A][1:]


@pytest.mark.parametrize("suite", [SLURM_SUITE, "bookworm"])
def test_a_job_with_nowhere_else_to_go_bounces_once_and_takes_the_probe(slurm, compute, agent, suite):
    cluster = slurm(sizes={"a": 3, "b": 1}, suite=suite, sync_every=None)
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
    assert "power down" not in product.running.output()


def test_a_probe_that_no_job_needs_is_powered_down_and_the_circuit_closes(slurm, compute, agent):
    cluster = slurm()
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit("--exclusive"), "b")
    compute.restock(ZONE_A)
    (node,) = until(lambda: probes(compute), "a probe")[0].nodes
    until(lambda: node not in compute.vms, "the probe's VM to go")
    until(lambda: len(cluster.reserved()) == 4, "an allowance of four")
    until(lambda: product.nodeset("a")["state"] == "closed", "the circuit to close", every=3)
    assert not cluster.reserved()
    lands(cluster, cluster.submit("--exclusive"), "a")


def test_a_refused_large_launch_does_not_starve_small_jobs(slurm, compute, agent):
    cluster = slurm(sizes={"a": 64, "b": 1}, later_toolkit=True)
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
    cluster = slurm(sizes={"a": 1, "b": 1}, extra="SuspendExcNodes=hpc-a-0")
    product = agent(cluster)
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    compute.restock(ZONE_A)
    until(lambda: cluster.state("hpc-a-0") == {"IDLE", "CLOUD"}, "the probe to boot and be let in")
    a_pass(product)
    assert "hpc-a-0" in compute.vms
    assert "power down" not in product.running.output()
