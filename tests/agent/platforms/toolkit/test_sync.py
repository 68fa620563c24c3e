"""`capacity-circuit-sync`, in front of the Toolkit's."""

import pytest

from lab.product import Product
from lab.wait import until

pytestmark = pytest.mark.slurm
RESTART = "sudo systemctl restart slurmctld.service"


@pytest.mark.parametrize(("sync", "restarts"), [("slurmsync", 2), ("our sync", 0)])
def test_a_new_topology_gets_a_reconfigure_and_no_restart(slurm, compute, sync, restarts):
    cluster = slurm(physical_hosts=True, sync_every=10**6)
    Product(cluster.box, cluster.toolkit_config())
    for vms in (2, 4):
        starts = cluster.starts()
        cluster.submit("-N2")
        until(lambda vms=vms: len(compute.vms) == vms, "the job's VMs")
        cluster.toolkit.run(sync)
        until(lambda starts=starts: cluster.starts() > starts, "the reconfigure")
    assert cluster.toolkit.restarts() == restarts


def test_on_any_doubt_the_toolkit_has_its_way(slurm):
    cluster = slurm(sync_every=None)
    toolkit, product = cluster.toolkit, Product(cluster.box, cluster.toolkit_config())

    def restarts_after_writing(*files):
        before = toolkit.restarts()
        writes = [f"touch {toolkit.home}/{name}" for name in files]
        cluster.box.script(
            "toolkit/slurmsync.py", "\n".join(["sleep 0.1", *writes, RESTART, "sudo something else"])
        )
        toolkit.run("our sync")
        assert (toolkit.home / "sudo.log").read_text().endswith("something else\n")
        return toolkit.restarts() - before

    assert restarts_after_writing("cloud_topology.yaml") == 0
    for other in ("config.yaml", "cloud.conf"):
        assert restarts_after_writing("cloud_topology.conf", other) == 1
    assert restarts_after_writing() == 1
    product.config.write_text(cluster.toolkit_config("observe_only = true"))
    assert restarts_after_writing("cloud_topology.conf") == 1
    product.config.write_text(cluster.toolkit_config('observe_only = "false"'))  # As the agent reads it.
    assert restarts_after_writing("cloud_topology.conf") == 0
    cluster.stop_controller()
    assert restarts_after_writing("cloud_topology.conf") == 1


@pytest.mark.no_hook
def test_doctor_warns_that_a_probe_can_set_off_a_restart_unless_one_of_our_programs_is_in_place(slurm):
    cluster = slurm(sync_every=None)
    product = Product(cluster.box, cluster.toolkit_config())
    assert "capacity-circuit-sync" in product.run("doctor").stdout
    product.ok("hook", "install")
    assert "capacity-circuit-sync" not in product.run("doctor").stdout
