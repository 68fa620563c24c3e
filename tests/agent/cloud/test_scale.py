"""A regional outage, and a fleet."""

import time
from contextlib import suppress
from dataclasses import replace

import pytest
from google.api_core.exceptions import DeadlineExceeded

from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.tracks import failing
from circuit_agent.cloud import link as link_module
from circuit_agent.cloud.link import CloudLink
from circuit_agent.cloud.sharing import for_the_cloud
from circuit_agent.config import Cloud
from lab import released
from lab.fleet import in_an_outage
from lab.wait import until
from tests.helpers import failed

pytestmark = pytest.mark.cloud


def link_of(cloud, cluster="hpc"):
    return CloudLink(Cloud(project=cloud.project, topic=f"agent-{cluster}"), cluster)


def test_500_nodesets_in_an_outage_all_show_as_out(deploy):
    cloud, report = deploy(), in_an_outage("hpc", 500, time.time() // 1)
    link = link_of(cloud)
    link.send(report)
    # The emulator is busy with the function's writes, so the read that follows the last part can take too long.
    until(lambda: link.exchange() or "Deadline Exceeded" not in link.problem, "an exchange", 400, every=5)
    assert link.problem == ""

    def all_out():
        with suppress(DeadlineExceeded):  # The emulator is busy with the function's writes.
            circuits = cloud.store.circuits()
            return sum(map(failing, circuits.values())) == 500 and circuits

    circuits = until(all_out, "every circuit", 400, every=5)
    shown = cloud.store.client.document("clusters", "hpc").get().get("nodesets")
    assert [one["state"] for one in shown.values()] == ["open"] * 500
    assert circuits["nodeset hpc n499"] == report.circuits["n499"]
    assert cloud.logged("malformed") == []


def test_all_of_a_long_history_reaches_the_cloud(deploy):
    cloud, now = deploy(), time.time() // 1
    history = [Record(now - n, CircuitKey.of_nodeset("hpc", "n0"), What.KILLED) for n in range(450)]
    link = link_of(cloud)
    link.send(for_the_cloud(in_an_outage("hpc", 1, now), {}, history))
    link.exchange()
    until(lambda: set(cloud.store.history(0)) >= set(history), "every record", every=2)


@pytest.mark.parametrize("functions", ["old", "new"])
def test_the_agent_learns_that_its_reports_are_refused_and_that_they_no_longer_are(
    deploy, monkeypatch, tmp_path, functions
):
    cloud = deploy(released.checkout(tmp_path / "released") if functions == "old" else None)
    monkeypatch.setattr(link_module, "REREAD", 0)
    monkeypatch.setattr(link_module, "STORED_WITHIN", 0)
    link, report = link_of(cloud), in_an_outage("hpc", 1, time.time() // 1)
    link.send(report.model_copy(update={"circuits": {"n0": Circuit.of(failed(cluster="far"))}}))
    link.exchange()
    until(lambda: cloud.logged("malformed"), "the refusal")
    link.exchange()
    assert "the cloud has stored no report since" in link.problem
    link.send(report)
    until(lambda: link.exchange() or not link.problem, "the problem to go", every=1)


def test_an_agent_reads_its_own_circuits_and_its_pools_and_who_else_wants_those(deploy):
    cloud, now = deploy(), time.time() // 1
    reports = {name: in_an_outage(name, 40, now) for name in ("hpc", "hpc-2", "hp", "idle")}
    reports["idle"].rows[:] = [replace(row, wanted=False) for row in reports["idle"].rows]
    pools = [pool for row in reports["hpc"].rows for pool in row.nodeset.pools.values()]
    for name, report in reports.items():
        cloud.store.register(report)
        cloud.store.merge(CircuitKey.of_nodeset(name, "n0"), report.circuits["n0"], now)
    for pool in pools:
        cloud.store.merge(pool, reports["hpc"].circuits["n0"], now)
    link = link_of(cloud)
    link.follow(pools[:35])
    link.exchange()
    assert link.shared.circuits.keys() == {"nodeset hpc n0", *pools[:35]}
    assert [sorted(link.shared.demand[pool]) for pool in pools[:35]] == ([["hp", "hpc", "hpc-2"]] * 35)
    assert cloud.store.demand(pools[:1], now + 3600) == {pools[0]: []}
