"""Audit entries through the emulators and the functions, to agents on real clusters."""

import json
import time

import pytest

from capacity_circuit.hostlist import expand
from lab import shapes
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import ELSEWHERE, POOL, ZONE_A, ZONE_C, a_pass, lands, reaches, warm

pytestmark = [pytest.mark.cloud, pytest.mark.slurm]


def join(cloud, agent, cluster, settings="", **nodesets):
    name = cluster.layout.name
    product = agent(cluster, cloud.config(name) + settings, env=cloud.env, **nodesets)
    until(lambda: name in cloud.store.reports(), f"{name} to register")
    return product


def test_an_agent_that_saw_no_failure_excludes_the_nodeset(slurm, compute, agent, deploy):
    cloud, cluster = deploy(), slurm(partitions=WITH_FALLBACK, sync_every=5)
    warm(cluster, "hpc-a-6", "hpc-a-7")
    running = cluster.submit("-w", "hpc-a-7", "--exclusive")
    reaches(cluster, running, "RUNNING")
    cluster.update("hpc-a-5", "state=drain", "reason=GPU0 Xid 79")
    product, starts = join(cloud, agent, cluster), cluster.starts()
    compute.run_out(ZONE_A)

    cloud.publish(compute.finish("lab-project", ZONE_A, "hpc-a-3", shapes.error("stockout", ZONE_A)))
    assert until(cluster.reserved, "the exclusion") == expand("hpc-a-[0-5]")
    assert product.nodeset("a")["source"] == "audit log"
    document = cloud.store.client.document("circuits", POOL).get().to_dict()
    assert {"format": 1, "pool": POOL.removeprefix("pool "), "cause": "stockout"}.items() <= document.items()
    assert document["since"] < document["next_probe"]

    assert lands(cluster, cluster.submit("--exclusive"), "a") == {"hpc-a-6"}
    lands(cluster, cluster.submit("--exclusive"), "b")
    assert (cluster.job(running)["JobState"], cluster.job(running)["Restarts"]) == ("RUNNING", "0")
    assert ("DRAIN" in cluster.state("hpc-a-5"), cluster.reason("hpc-a-5")) == (True, "GPU0 Xid 79")
    assert cluster.starts() == starts

    compute.restock(ZONE_A)
    cloud.publish(compute.finish("lab-project", ZONE_A, "hpc-a-3", None, time.time() + 1))
    until(lambda: product.nodeset("a")["next_probe"] is None, "the success to arrive", every=1)


def test_only_a_pools_stockout_reaches_another_cluster(slurm, compute, agent, deploy):
    cloud = deploy(hpc="lab-project", far="far-project")
    compute.sinks.append(cloud.publish)
    # Nodesets aq and ad draw on the same pool as a. Nodeset c is the only one in its partition.
    partitions = {"main": "a,b Default=YES", "quota": "aq", "disk": "ad", "lone": "c"}
    first = slurm(sizes={"a": 2, "b": 2, "aq": 1, "ad": 1, "c": 1}, partitions=partitions)
    second = slurm(
        name="far",
        project="far-project",
        sizes={"a": 4, "b": 2, "c": 2},
        partitions={"main": "a,b Default=YES", "lone": "c"},
    )
    here, there = join(cloud, agent, first), join(cloud, agent, second)

    for sort, name in (("quota", "aq"), ("disk", "ad")):
        compute.run_out(ZONE_A, sort)
        job = first.submit("-p", sort)
        until(lambda name=name: here.nodeset(name)["source"] == "audit log", f"the {sort} failure", every=1)
        first.run("scancel", job)
        assert here.nodeset(name)["cause"] == sort
    a_pass(there)
    assert POOL not in cloud.store.circuits()
    assert not second.reserved()

    compute.run_out(ZONE_A)
    lands(first, first.submit(), "b")
    assert until(second.reserved, "the second cluster's exclusion") == expand("far-a-[0-3]")
    assert there.nodeset("a")["seen_by"] == "hpc"  # Before it has a job, which would let it probe for itself.
    assert second.run("srun", "printenv", "SLURMD_NODENAME").strip() == "far-b-0"

    cloud.publish(
        compute.finish("lab-project", "us-central1-c", "hpc-c-0", shapes.error("stockout", "us-central1-c"))
    )
    until(lambda: there.nodeset("c")["cause"] == "stockout", "the second pool to open", every=1)
    assert second.run("srun", "-p", "lone", "printenv", "SLURMD_NODENAME").startswith("far-c-")
    assert "failed node" not in second.log()


def test_a_gke_nodes_stockout_shows_in_pools_and_the_next_launch_goes_straight_to_another_zone(
    defended, compute, deploy
):
    cloud = deploy()
    cluster, product = defended(ELSEWHERE, settings=cloud.config("hpc"), env=cloud.env)
    compute.run_out(ZONE_A)
    cloud.publish(
        compute.finish("lab-project", ZONE_A, "gke-prod-pool-1f2e-x9zq", shapes.error("stockout", ZONE_A))
    )
    until(lambda: "The audit log has a recent stockout" in product.ok("status"), "the agent to hear", every=2)
    anyone = Product(cluster.box, "", cloud.env, name="none")
    anyone.config.unlink()
    first = json.loads(anyone.ok("pools", "--project", cloud.project, "--json"))["pools"][0]
    assert (first["pool"], first["state"]) == (POOL.label, "out")
    reaches(cluster, cluster.submit(), "RUNNING")
    assert ([one.zone for one in compute.launches], cluster.reserved()) == ([ZONE_C], set())
    until(
        lambda: any("audit log" in one["seen_by"] for one in cloud.logged("pool")),
        "the Console to be told",
        150,
        2,
    )
