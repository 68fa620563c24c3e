"""Agents and functions are upgraded apart, so today's have to work beside the last release's."""

import json
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from capacity_circuit.hostlist import expand
from capacity_circuit.model import Circuit
from lab import released
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import NEVER, OWN, POOL, ZONE_A, a_pass, exits, lands, push, reaches

pytestmark = pytest.mark.slurm


@pytest.fixture
def old(tmp_path):
    return released.checkout(tmp_path / "released")


def status(product):
    """From the command of the product's own release."""
    return json.loads(product.ok("status", "--json"))


def nodeset_a(product):
    return next(one for one in status(product)["nodesets"] if one["name"] == "a")


def taken(cloud, entry):
    """One that comes before the agent's report of its launch is refused, and Pub/Sub would send it again."""
    try:
        urlopen(Request(cloud.entries_url, push(entry, published=time.time()))).close()
    except HTTPError as error:
        assert error.code == 429
        return False
    return True


def install_hook(cluster, release=None):
    """An agent talks only to the hook of its own release."""
    if release:
        cluster.toolkit.api.limits.stored_operations = 0  # That one lists them by a field with no index.
    Product(cluster.box, cluster.toolkit_config(), release, name="installer").ok("hook", "install")


def is_old(product):
    return product.ok("--version").split()[-1] == released.VERSION


@pytest.mark.cloud
@pytest.mark.parametrize("functions", ["old", "new"])
def test_an_old_and_a_new_agent_share_evidence(slurm, compute, agent, deploy, old, functions):
    cloud = deploy(old if functions == "old" else None, new="new-project", old="old-project")
    compute.sinks.append(cloud.publish)
    clusters = {
        name: slurm(partitions=WITH_FALLBACK, name=name, project=f"{name}-project") for name in ("new", "old")
    }
    install_hook(clusters["old"], old)
    agents = {
        name: agent(cluster, cloud.config(name), env=cloud.env | (old if name == "old" else {}))
        for name, cluster in clusters.items()
    }
    until(lambda: len(cloud.store.reports()) == 2, "both to register")
    assert (is_old(agents["old"]), is_old(agents["new"])) == (True, False)

    # The cluster whose code is not the functions' meets the stockout, and the other has to hear of it.
    witness, other = ("new", "old") if functions == "old" else ("old", "new")
    compute.run_out(ZONE_A)
    lands(clusters[witness], clusters[witness].submit(), "b")
    assert until(clusters[other].reserved, "the other's exclusion") == expand(f"{other}-a-[0-7]")

    def causes(product):
        fleet = json.loads(product.ok("status", "--all", "--json"))["clusters"]
        return [cluster["nodesets"][0]["cause"] for cluster in fleet]

    for product in agents.values():
        until(
            lambda product=product: causes(product) == ["stockout"] * 2, "each to read both reports", every=2
        )
    compute.restock(ZONE_A)
    for product in agents.values():
        until(lambda product=product: not nodeset_a(product)["next_probe"], "the recovery", 240, 2)
        assert "stockout" in product.ok("report", "--all", "-o", "-")
        assert status(product)["agent"]["problem"] is None
    assert cloud.logged("malformed") == cloud.logged("failed") == []
    assert {"moved", "requeued"} <= {one.what for one in cloud.store.history(0)}


PRICES = '[prices]\n"a2-highgpu-1g" = 361\n"a2-highgpu-1g spot" = 1\n'


def test_the_new_agent_takes_over_in_the_middle_of_an_outage(slurm, compute, agent, old):
    cluster = slurm(partitions=WITH_FALLBACK, sync_every=None)
    cluster.update("hpc-a-7", "state=drain", "reason=mine")
    install_hook(cluster, old)
    first = agent(cluster, env=old)
    compute.run_out(ZONE_A)
    job = cluster.submit("-p", "only-a")
    first.running.await_output("probe hpc-a-")
    since, created = nodeset_a(first)["since"], cluster.run("scontrol", "show", "res").split()[2]
    assert (is_old(first), first.running.stop()) == (True, 0)

    install_hook(cluster)
    second = agent(cluster)
    a_pass(second)
    assert (is_old(second), second.nodeset("a")["since"], second.nodeset("a")["note"]) == (False, since, None)
    assert (cluster.reserved(), cluster.run("scontrol", "show", "res").split()[2]) == (
        expand("hpc-a-[0-7]"),
        created,
    )
    assert "root: mine" in second.ok("why", "hpc-a-7")
    compute.restock(ZONE_A)
    lands(cluster, job, "a", 180)
    assert cluster.job(job)["Restarts"] == "1"


def test_an_upgrade_loses_no_job_exclusion_cap_or_dollar(slurm, compute, agent, old, stack):
    cluster = slurm(sizes={"a": 8}, spot=["a"], extra=NEVER)
    cluster.toolkit.api.honours_nulls = (
        True  # The last release needs that to get on-demand from a spot template.
    )
    config = cluster.toolkit_config(f"{PRICES}[[nodesets.a.alternatives]]\nspot = false\nmax_nodes = 2")
    env = {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url}
    install_hook(cluster, old)
    first = agent(cluster, config=config, env=env | old)
    until(lambda: nodeset_a(first)["pools"], "the template to be read", every=2)
    compute.run_out(ZONE_A, of=lambda shape: shape.spot)
    jobs = [cluster.submit(), cluster.submit()]
    for job in jobs:
        reaches(cluster, job, "RUNNING")
    # The last release keeps them on their nodes, if they have been given any.
    first.ok("close", "a")
    until(lambda: not cluster.reserved(), "the nodeset to be open")
    jobs.append(cluster.submit("--no-requeue"))
    srun = stack.enter_context(cluster.spawn("srun", "true"))
    until(lambda: "so it waits" in srun.output(), "the srun to wait")
    until(
        lambda: nodeset_a(first)["alternatives"][0]["node_hours"] and cluster.reserved(),
        "the cap",
        every=2,
    )
    first.running.stop()
    spent = json.loads(first.ok("status", "--json"))["estimated_spending"]["spent"]
    before, created = nodeset_a(first), cluster.run("scontrol", "show", "res").split()[2]

    install_hook(cluster)
    second, failures = agent(cluster, config=config, env=env), len(compute.failures())
    a_pass(second)
    until(lambda: len(compute.failures()) > failures, "a probe of the spot pool")
    after = second.nodeset("a")
    assert (after["since"], after["alternatives"][0]["nodes"]) == (
        before["since"],
        before["alternatives"][0]["nodes"],
    )
    assert json.loads(second.ok("costs", "--json"))["total"] > spent > 0
    assert after["alternatives"][0]["node_hours"] > before["alternatives"][0]["node_hours"]
    assert (len(compute.vms), cluster.run("scontrol", "show", "res").split()[2]) == (2, created)
    compute.restock(ZONE_A)
    assert exits(srun) == 0
    until(lambda: all(cluster.job(job)["JobState"] == "RUNNING" for job in jobs), "every job to run", 240)


@pytest.mark.cloud
@pytest.mark.parametrize("functions", ["old", "new"])
def test_a_vm_made_on_an_alternative_is_no_success_for_the_home_pool(
    defended, compute, deploy, old, functions
):
    """Its audit entry has the home zone and a name of the nodeset's, and no machine type."""
    cloud = deploy(old if functions == "old" else None)
    cluster, _ = defended('machine_type = "a2-ultragpu-1g"', settings=cloud.config("hpc"), env=cloud.env)
    until(
        lambda: any(report.rows[0].nodeset.pools for report in cloud.store.reports().values()), "registration"
    )
    entries = []
    compute.sinks.append(entries.append)
    compute.run_out(ZONE_A, of=lambda shape: shape.machine_type == compute.machine_type)
    reaches(cluster, cluster.submit("--no-requeue"), "RUNNING")
    assert compute.launches[-1].shape.machine_type == "a2-ultragpu-1g"

    for entry in entries:  # A function answers only once it has stored the evidence.
        until(lambda entry=entry: taken(cloud, entry), "the function to take the entry", 180)
    assert [one["cause"] for one in cloud.logged("failure")] == ["stockout"]
    circuits = cloud.store.circuits()
    assert [circuits.get(key, Circuit()).success.last for key in (POOL, OWN)] == [0, 0]
