"""Drain reasons and the other platforms. Their commands are replayed on a real Slurm."""

import pytest

from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import ZONE_A, a_pass, lands

pytestmark = pytest.mark.slurm
MARKER = "Static node maintenance: unhealthy node is being replaced"
REASONS = {
    "hpc-a-0": "GPU0 Xid 79 fell off bus, job 12345",
    "hpc-a-1": '"quoted" it\'s a=b "again"',
    "hpc-a-2": "$(touch pwned) `id`; {marker} \\1 %s",
    "hpc-a-3": "first line\n[2026-01-01T00:00:00.000] update_node: node hpc-a-7 reason set to: forged\nlast",
    "hpc-a-4": "né 故障 🔥",
}


def drain(cluster, node, reason):
    cluster.update(node, "state=drain", f'reason="{reason}"')


def restored(cluster, reasons, marker=MARKER):
    wanted = {node: f"{reason} ({marker})" for node, reason in reasons.items()}
    until(
        lambda: {node: cluster.reason(node) for node in reasons} == wanted,
        f"the reasons to be {wanted}",
        every=1,
    )


@pytest.mark.no_hook
def test_parallelclusters_markers_go_after_each_original(slurm):
    cluster = slurm(partitions=WITH_FALLBACK, sync_every=None)
    product = Product(cluster.box, cluster.config('platform = "parallelcluster"'))
    with product.agent() as agent:
        for node, reason in REASONS.items():
            drain(cluster, node, reason)
        a_pass(product)
        cluster.update("hpc-a-[0-4]", "state=down", f"reason={MARKER}")
        restored(cluster, REASONS)
        assert agent.stop() == 0
    assert "GPU0 Xid 79 fell off" in cluster.run("sinfo", "-R")

    # While the agent is away: another marker, a reason that lasts an instant, a newer one, and a recovery.
    drain(cluster, "hpc-a-5", "gone in a flash")
    drain(cluster, "hpc-a-0", "a newer reason")
    drain(cluster, "hpc-a-6", "from before it was healthy")
    cluster.update("hpc-a-6", "state=resume")
    cluster.update("hpc-a-[0-7]", "state=down", "reason=Scheduler health check failed")
    cluster.update("hpc-b-0", "state=drain", "reason=mine")
    cluster.update(
        "hpc-b-[0-1]", "state=down", "reason=(Code:InsufficientInstanceCapacity)Failure when resuming nodes"
    )
    states = {node: cluster.state(node) for node in REASONS}
    with product.agent():
        restored(
            cluster,
            REASONS | {"hpc-a-0": "a newer reason", "hpc-a-5": "gone in a flash"},
            "Scheduler health check failed",
        )
        a_pass(product)
        assert "InsufficientInstanceCapacity" in product.ok("status")
    assert [cluster.reason(node) for node in ("hpc-a-6", "hpc-a-7")] == ["Scheduler health check failed"] * 2
    assert cluster.reason("hpc-b-0").startswith("(Code:")
    assert {node: cluster.state(node) for node in REASONS} == states
    assert not cluster.reserved()
    assert not (cluster.dir / "pwned").exists()
    assert "root: GPU0 Xid 79 fell off bus" in product.ok("why", "hpc-a-0")
    assert "from before it was healthy" in product.ok("why", "hpc-a-6")


@pytest.mark.parametrize("state", ["drain", pytest.param("down", marks=pytest.mark.no_hook)])
def test_a_reason_that_the_toolkits_failure_overwrites_comes_back_and_the_node_stays_out(
    slurm, compute, agent, state
):
    cluster = slurm(later_toolkit=False, sync_every=None)
    product = agent(cluster, '[reasons]\nformat = "{reason} | {marker}"')
    compute.delay = 5
    compute.run_out(ZONE_A)
    cluster.update("hpc-a-0", "state=power_up")
    until(lambda: "POWERING_UP" in cluster.state("hpc-a-0"), "the launch")
    cluster.update("hpc-a-0", f"state={state}", "reason=mine")
    until(
        lambda: cluster.reason("hpc-a-0").startswith("mine | GCP Error: VM_MIN_COUNT"),
        "the reason to come back",
    )
    a_pass(product)
    assert {"DOWN", state.upper()} <= cluster.state("hpc-a-0")
    assert product.nodeset("a")["cause"] == "stockout"


def test_the_hook_keeps_a_failure_from_a_node_that_an_administrator_has_set_down(slurm, compute, agent):
    cluster = slurm(later_toolkit=False, sync_every=None)
    product = agent(cluster)
    compute.delay = 30
    compute.run_out(ZONE_A)
    cluster.update("hpc-a-0", "state=power_up")
    until(lambda: compute.under_way, "the launch")
    cluster.update("hpc-a-0", "state=down", "reason=mine")
    until(
        lambda: compute.failures() and "resume.py" not in cluster.toolkit.running_now(), "the script to end"
    )
    a_pass(product)
    assert ("DOWN" in cluster.state("hpc-a-0"), cluster.reason("hpc-a-0")) == (True, "mine")


@pytest.mark.no_hook
def test_a_soperator_cluster_whose_node_never_answers_fails_over(slurm, compute, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
        timers="SuspendTime=1000000000 SuspendTimeout=20 ResumeTimeout=15",
        sync_every=None,
        toolkit_log=False,
    )
    compute.mute_zones.add(ZONE_A)
    product = agent(cluster, 'platform = "soperator"')
    job = cluster.submit()
    lands(cluster, job, "b")
    assert cluster.job(job)["Restarts"] == "1"
    assert (product.nodeset("a")["cause"], product.nodeset("a")["message"]) == (
        "stockout",
        "ResumeTimeout reached",
    )
    until(lambda: "DOWN" not in cluster.state("hpc-a-0"), "the node's return")
