"""What releases of Cluster Toolkit after v1.100.0 have, going by their source, and a hybrid controller."""

import os

import pytest
import yaml

from circuit_agent.platforms.toolkit import TOOLKIT
from circuit_agent.platforms.toolkit.config_yaml import read_blueprint
from lab.product import Product
from lab.wait import until
from tests.helpers import cli


def toolkit_config(folder, nodesets=None, **keys):
    path = folder / "config.yaml"
    path.write_text(yaml.dump({"slurm_cluster_name": "hpc", "nodeset": nodesets or {}, **keys}))
    return path


def test_instance_group_and_tpu_nodesets_are_left_to_the_toolkit(tmp_path):
    settings = {
        "plain": {"provisioning_engine": "AUTO"},
        "group": {"provisioning_engine": "MIG"},
        "tpu": {"accelerator_topology": "2x2x1"},
        "gpu": {"accelerator_topology": "1x72"},
    }
    nodesets = {
        name: {"node_count_static": 2, "instance_template": name, **its} for name, its in settings.items()
    }
    blueprint = read_blueprint(toolkit_config(tmp_path, nodesets))
    templates = {"tpu": {"machineType": "tpu7x-standard-4t"}, "gpu": {"machineType": "a4x-highgpu-4g"}}
    assert blueprint.possible_tpus == set(templates)
    assert sorted(nodeset.name for nodeset in blueprint.describe(templates)) == ["gpu", "plain"]


@pytest.mark.parametrize(
    "reason", ["Spot instance preempted", "MIG Auto-Healing instance repair in progress"]
)
def test_its_new_reasons_are_not_taken_for_a_persons(reason):
    assert TOOLKIT.markers.fullmatch(reason)
    assert bool(TOOLKIT.protected.search(reason)) == reason.startswith("MIG")  # Its sync reads that one back.


@pytest.mark.parametrize(
    ("own", "used"), [({}, "/keys/toolkit.json"), ({"GOOGLE_APPLICATION_CREDENTIALS": "/mine"}, "/mine")]
)
def test_a_hybrid_controller_uses_the_toolkits_credentials_unless_it_is_given_others(
    tmp_path, monkeypatch, own, used
):
    others = {key: value for key, value in os.environ.items() if key != "GOOGLE_APPLICATION_CREDENTIALS"}
    monkeypatch.setattr(os, "environ", others | own)
    path = toolkit_config(tmp_path, google_app_cred_path="/keys/toolkit.json")
    (tmp_path / "c.toml").write_text(f'cluster = "hpc"\nstate_dir = "{tmp_path}"\ntoolkit_config = "{path}"')
    cli("--config", tmp_path / "c.toml", "status")
    assert os.environ["GOOGLE_APPLICATION_CREDENTIALS"] == used


@pytest.mark.slurm
@pytest.mark.no_hook
def test_doctor_tells_of_its_own_breaker_and_not_of_restarts_that_it_no_longer_makes(slurm):
    cluster = slurm(sync_every=None)
    product, toolkit = Product(cluster.box, cluster.toolkit_config()), cluster.toolkit
    started = cluster.run("date", "+%s")
    until(lambda: cluster.run("date", "+%s") > started, "the next second")
    stamp = cluster.run("date", "+%F %T,%3N").strip()
    (cluster.dir / "log/slurmsync.log").write_text(f"{stamp} INFO: Topology configuration updated.\n")
    cluster.stop_controller()
    cluster.start_controller()
    before = product.run("doctor").stdout
    assert (before.count("[restarts]"), "capacity_circuit_breaker" in before) == (2, False)

    with (toolkit.home / "slurmsync.py").open("a") as script:
        script.write("util.scontrol_reconfigure(lkp, restart=config_changed)\n")
    keys = yaml.safe_load(toolkit.config.read_text()) | {"capacity_circuit_breaker": {"enabled": True}}
    toolkit.config.write_text(yaml.dump(keys))
    after = product.run("doctor").stdout
    assert (after.count("[restarts]"), "capacity_circuit_breaker" in after) == (0, True)
