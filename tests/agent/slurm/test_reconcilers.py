"""One reconciler's trouble stops no other."""

import pytest

from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import ZONE_A, lands, warm, with_a_bug_in

pytestmark = pytest.mark.slurm
RECONCILERS = {
    "failover": "slurm.failover.reconciler:Failover",
    "the drain watch": "slurm.drain_watch:DrainWatch",
    "drain reasons": "slurm.reasons:DrainReasons",
    "idle power-down": "slurm.power:IdlePower",
    "topology": "slurm.topology.reconciler:TopologyFile",
}


@pytest.mark.parametrize("method", ["observe", "plan"])
@pytest.mark.parametrize("broken", RECONCILERS)
def test_a_bug_in_one_leaves_the_others_working_and_shows_in_status(
    slurm, compute, agent, tmp_path, broken, method
):
    cluster = slurm(partitions=WITH_FALLBACK, sync_every=None)
    file, placement = cluster.dir / "ours.conf", cluster.dir / "placement"
    placement.write_text("hpc-a-0 leaf\n")
    settings = f'[power]\nsuspend_time = 1\n[topology]\nfile = "{file}"\nplacement_file = "{placement}"'
    warm(cluster, "hpc-b-3")
    cluster.update("hpc-b-2", "state=drain", "reason=mine")
    compute.run_out(ZONE_A)
    product = agent(cluster, settings, env=with_a_bug_in(tmp_path, RECONCILERS[broken], method))
    until(
        lambda: f"a bug in {broken}: ZeroDivisionError" in " ".join(product.in_process("status").split()),
        "status",
    )
    cluster.update("hpc-b-2", "reason=Unbacked instance")
    cluster.update("hpc-a-0", "state=power_up")
    signs_of_life = {
        "failover": cluster.reserved,
        "drain reasons": lambda: cluster.reason("hpc-b-2") == "mine (Unbacked instance)",
        "idle power-down": lambda: "hpc-b-3" not in compute.vms,
        "topology": file.exists,
    }
    for name, sign in signs_of_life.items():
        if name != broken:
            until(sign, f"{name} to do its work")
    assert broken not in signs_of_life or not signs_of_life[broken]()


def test_a_topology_folder_that_cannot_be_entered_does_not_stop_failover(slurm, compute, agent):
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    (cluster.dir / "loop").symlink_to("loop")  # Not even root can enter this.
    product = agent(
        cluster, f'[topology]\nfile = "{cluster.dir}/loop/topology.conf"\nplacement_file = "/dev/null"'
    )
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    assert "topology.conf: Too many levels of symbolic links" in product.status()["agent"]["problem"]
