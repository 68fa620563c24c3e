"""Topology and idle power-down, on a real Slurm."""

import re

import pytest

from capacity_circuit.hostlist import expand
from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import ZONE_A, ZONE_B, a_pass, lands, reaches, warm

pytestmark = pytest.mark.slurm
NEVER = "SuspendTime=1000000000 SuspendTimeout=10 ResumeTimeout=300"


def switches(cluster):
    """The nodes of each leaf switch or block, as Slurm has them."""
    lines = re.findall(
        r"(?m)^(?:SwitchName=(\S+) Level=0|BlockName=(\S+)) .*?Nodes=(\S+)",
        cluster.run("scontrol", "show", "topology"),
    )
    return {switch or block: expand(nodes) for switch, block, nodes in lines}


def test_twenty_nodes_come_and_go_under_a_running_job(slurm, compute, agent):
    first = "SwitchName=all Nodes=hpc-a-[0-19],hpc-b-[0-1]\n"
    cluster = slurm(
        partitions=WITH_FALLBACK,
        sizes={"a": 20, "b": 2},
        timers=NEVER,
        extra="TopologyPlugin=topology/tree",
        files={"topology.conf": first},
    )
    everyone, twenty = expand("hpc-a-[0-19],hpc-b-[0-1]"), expand("hpc-a-[0-19]")

    def instances(zone):
        def host(node):
            return {"physicalHost": f"/cluster/rack{int(node.split('-')[-1]) % 2}/{node}"}

        return lambda *_: (
            200,
            {
                "items": [
                    {"name": n, "resourceStatus": host(n)} for n, z in list(compute.vms.items()) if z == zone
                ]
            },
        )

    for zone in (ZONE_A, ZONE_B):
        compute.routes[f"/projects/lab-project/zones/{zone}/instances"] = instances(zone)
    job = cluster.submit("-w", "hpc-b-0")
    reaches(cluster, job, "RUNNING")
    settings = f'project = "lab-project"\n[topology]\nfile = "{cluster.dir}/topology.conf"\nwindow = 6'
    product = agent(cluster, settings, env={"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})

    def settled(leaves):
        found = switches(cluster)
        assert frozenset().union(*found.values()) == everyone
        return {name: len(nodes) for name, nodes in found.items()} == leaves

    until(lambda: settled({"unknown": 21, "cluster_rack0": 1}), "the first topology", every=1)
    assert (cluster.dir / "topology.conf.orig").read_text() == first
    reconfigures = cluster.log().count("Attempting to reconfigure")
    cluster.update("hpc-a-[0-19]", "state=power_up")
    until(
        lambda: settled({"unknown": 1, "cluster_rack0": 11, "cluster_rack1": 10}),
        "the placed nodes",
        240,
        every=1,
    )
    cluster.update("hpc-a-[0-19]", "state=power_down")
    until(lambda: twenty.isdisjoint(compute.vms), "the nodes to go")
    a_pass(product)
    a_pass(product)

    assert frozenset().union(*switches(cluster).values()) == everyone
    assert sorted(node for launch in compute.launches for node in launch.nodes) == sorted(
        {*twenty, "hpc-b-0"}
    )
    assert (cluster.job(job)["JobState"], cluster.job(job)["Restarts"]) == ("RUNNING", "0")
    assert cluster.log().count("Attempting to reconfigure") - reconfigures == (cluster.version < (25, 5))
    assert cluster.log().count("Running as primary") == cluster.log().count("Attempting to reconfigure") + 1


def test_the_newest_sort_of_file_that_this_slurm_reads_follows_the_placement(slurm, agent):
    first = "SwitchName=all Nodes=hpc-a-[0-7],hpc-b-[0-3]\n"
    cluster = slurm(extra="TopologyPlugin=topology/tree", files={"topology.conf": first})
    file = cluster.dir / ("topology.yaml" if cluster.version >= (25, 5) else "topology.conf")
    placement = cluster.dir / "placement"
    placement.write_text("hpc-a-[0-1] spine/leaf1\n")
    agent(cluster, f'[topology]\nfile = "{file}"\nplacement_file = "{placement}"\nwindow = 2')
    until(lambda: switches(cluster).get("spine_leaf1") == expand("hpc-a-[0-1]"), "the first leaf", every=1)
    placement.write_text("hpc-a-[0-1] spine/leaf2\n")
    until(lambda: switches(cluster).get("spine_leaf2") == expand("hpc-a-[0-1]"), "the second", every=1)
    assert cluster.log().count("Attempting to reconfigure") == (1 if cluster.version >= (25, 5) else 2)


def test_blocks_from_a_file_and_a_file_that_slurm_refuses(slurm, agent):
    first = "BlockName=all Nodes=hpc-a-[0-7],hpc-b-[0-3]\nBlockSizes=1\n"
    cluster = slurm(extra="TopologyPlugin=topology/block", files={"topology.conf": first})
    placement, file = cluster.dir / "placement", cluster.dir / "topology.conf"
    placement.write_text("hpc-a-[0-3] rack1\n")
    product = agent(
        cluster, f'[topology]\nfile = "{file}"\nshape = "block"\nplacement_file = "{placement}"\nwindow = 2'
    )
    until(lambda: switches(cluster).get("rack1") == expand("hpc-a-[0-3]"), "the block", every=1)
    accepted = file.read_text()

    product.running.stop()
    product = agent(
        cluster, config=product.config.read_text().replace("window = 2", "window = 2\nblock_sizes = [3, 5]")
    )
    placement.write_text("hpc-a-[0-3] rack2\n")
    product.running.await_output("so the old one is back")
    a_pass(product)
    assert file.read_text() == accepted
    assert "rack1" in switches(cluster)
    assert cluster.log().count("Attempting to reconfigure") == 2


def test_with_no_suspend_time_nodes_power_up_for_a_job_and_stay_up(slurm, compute, agent):
    cluster = slurm(timers=NEVER, exclusive=False)
    product = agent(cluster, "[power]")
    job = cluster.submit(run="true")
    (node,) = lands(cluster, job, "a")
    reaches(cluster, job, "COMPLETED")
    a_pass(product)
    assert (cluster.state(node), node in compute.vms) == ({"IDLE", "CLOUD"}, True)


@pytest.mark.parametrize("by_slurm", [False, True], ids=["by the agent", "by Slurm"])
def test_idle_nodes_power_down_and_static_and_drained_ones_do_not(slurm, compute, agent, by_slurm):
    cluster = slurm(
        timers=NEVER.replace("1000000000", "10") if by_slurm else NEVER,
        extra="SuspendExcNodes=hpc-a-0,b",
        sync_every=None,
    )
    product = agent(cluster, "[power]\nsuspend_time = 10")
    product.running.await_output("spare drained nodes")
    cluster.update("hpc-a-1", "state=drain", "reason=mine")
    cluster.update("hpc-a-1", "state=power_up")
    until(lambda: cluster.state("hpc-a-1") == {"IDLE", "CLOUD", "DRAIN"}, "the drained node to boot")
    warm(cluster, "hpc-a-0", "hpc-a-2")
    until(lambda: "hpc-a-2" not in compute.vms, "the idle node to power down")
    a_pass(product)
    assert set(compute.vms) == {"hpc-a-0", "hpc-a-1"}
    assert (cluster.state("hpc-a-1"), cluster.reason("hpc-a-1")) == ({"IDLE", "CLOUD", "DRAIN"}, "mine")
    assert ("power down hpc-a-2" in product.running.output()) != by_slurm
    assert cluster.starts() == 1
