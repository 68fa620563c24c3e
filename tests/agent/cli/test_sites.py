"""`init` and `doctor` on clusters that are not Cluster Toolkit's default."""

import json

import pytest

from circuit_agent.config import load
from lab.product import Product
from lab.wait import until
from tests.helpers import ZONE_A

pytestmark = pytest.mark.slurm


def initialised(cluster, compute, more=""):
    """The product with the config that `init` finds by itself, and what `doctor` then says."""
    product = Product(cluster.box, "", {"CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url})
    product.config.write_text(f'state_dir = "{cluster.state_dir}"\n{product.ok("init", "--print")}\n{more}')
    return product, product.run("doctor", "--ignore", "agent").stdout


def with_scripts_in_a_folder_of_its_own(slurm, change, **layout):
    """Slurm still launches through the lab's relay, which here lies beside the Toolkit's config."""
    cluster = slurm(sizes={"a": 2}, sync_every=None, **layout)
    (relay := cluster.toolkit.home / "wrapper").symlink_to(cluster.dir / "slurm/scripts/resume")
    with (cluster.dir / "slurm.conf").open("a") as conf:
        conf.write(f"ResumeProgram={relay}\n")
    cluster.run("scontrol", "reconfigure")
    config = json.loads(cluster.toolkit.config.read_text())
    change(config)
    cluster.toolkit.config.write_text(json.dumps(config))
    return cluster


@pytest.mark.no_hook  # With it, the agent would not need that log.
def test_a_hybrid_controllers_config_and_log_are_found_where_it_keeps_them(slurm, compute, agent):
    cluster = with_scripts_in_a_folder_of_its_own(slurm, lambda _: None, toolkit_log=False)
    product, said = initialised(cluster, compute)
    assert (load(product.config).toolkit_config, "[platform]" in said) == (cluster.toolkit.config, False)
    product = agent(cluster, config=product.config.read_text())
    compute.run_out(ZONE_A)
    cluster.update("hpc-a-0", "state=power_up")  # With no job, only that log has the cause.
    assert until(lambda: product.nodeset("a")["source"], "the evidence") == "resume.log"


@pytest.mark.no_hook
def test_slurm_gcp_v5_gets_nodesets_and_is_told_that_it_has_no_hook(slurm, compute):
    def as_v5(config):
        config["partitions"] = {"a": {"partition_nodes": config.pop("nodeset")}}

    product, said = initialised(with_scripts_in_a_folder_of_its_own(slurm, as_v5), compute)
    assert (list(load(product.config).nodesets), load(product.config).toolkit_config) == (["a"], None)
    assert "slurm-gcp v5, which has no hook" in said


def test_flex_start_is_not_told_to_add_alternatives(slurm, compute):
    cluster = with_scripts_in_a_folder_of_its_own(
        slurm, lambda config: config["nodeset"]["a"].update(dws_flex={"enabled": True})
    )
    assert "alternative" not in initialised(cluster, compute)[1]


def test_an_alternative_that_only_static_nodes_could_use_is_named(slurm, compute):
    cluster = with_scripts_in_a_folder_of_its_own(
        slurm, lambda config: config["nodeset"]["a"].update(reservation_name="r"), static={"a": 2}
    )
    assert "[fallback]" not in initialised(cluster, compute)[1]
    said = initialised(cluster, compute, '[[nodesets.a.alternatives]]\nreservation = ""')[1]
    assert "is never launched: it is only for jobs, and every node is static" in said


@pytest.mark.no_hook
def test_a_sites_own_program_with_several_sorts_in_one_range_of_names(slurm, compute):
    lines = ["ResumeProgram=/bin/true", "NodeName=w[1-4] State=CLOUD", "NodeName=w[5-6] State=CLOUD CPUs=8"]
    lines += ["PartitionName=spot Nodes=w[1-2]", "PartitionName=steady Nodes=w[3-6]"]
    product, said = initialised(slurm(sizes={"a": 1}, extra="\n".join(lines), sync_every=None), compute)
    found = {name: one.nodes for name, one in load(product.config).nodesets.items()}
    assert found == {"a": "hpc-a-0", "w-1": "w[1-2]", "w-3": "w[3-4]", "w-5": "w[5-6]"}
    assert "ResumeProgram, /bin/true, is the site's own" in said
