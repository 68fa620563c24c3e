"""`init`, and following Cluster Toolkit's config."""

import os
import re
import time

import pytest
import yaml

from capacity_circuit.errors import Problem
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.config import Config, load
from circuit_agent.daemon.database import Database
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.config_yaml import Blueprint, read_blueprint
from circuit_agent.platforms.toolkit.discovery import Discovery, Templates, _missing
from lab.layout import WITH_FALLBACK
from lab.product import Product
from lab.wait import until
from tests.helpers import ZONE_A, cli

GPU, SPOT = (
    "/projects/p/global/instanceTemplates/gpu",
    "/projects/p/regions/us-central1/instanceTemplates/spot",
)
NODESETS = {
    "gpu": {"node_count_static": 1, "node_count_dynamic_max": 3, "enable_placement": True, "template": GPU},
    "spot": {
        "node_count_dynamic_max": 2,
        "instance_properties": {"machineType": "c3-highcpu-8"},
        "template": SPOT,
    },
    "flex": {
        "node_count_dynamic_max": 1,
        "dws_flex": {"enabled": True},
        "reservation_name": "r",
        "template": GPU,
    },
    "empty": {"node_count_dynamic_max": 0, "template": GPU},
}
POOLS = [
    f"pool {ZONE_A} n1-standard-8+nvidia-tesla-t4:2+local-ssd:1 standard",
    f"pool {ZONE_A} c3-highcpu-8 spot",
]


@pytest.fixture
def blueprint(tmp_path, compute, monkeypatch):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    gpus = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
    disks = [{"type": "PERSISTENT"}, {"type": "SCRATCH"}]
    compute.routes[GPU] = {
        "properties": {"machineType": "n1-standard-8", "guestAccelerators": gpus, "disks": disks}
    }
    compute.routes[SPOT] = {
        "properties": {"machineType": "n2-standard-2", "scheduling": {"provisioningModel": "SPOT"}}
    }
    path = tmp_path / "config.yaml"

    def write(*names):
        common = {"zone_policy_allow": [ZONE_A]}
        link = "https://www.googleapis.com/compute/v1{template}"
        nodesets = {
            name: {**common, **NODESETS[name], "instance_template": link.format(**NODESETS[name])}
            for name in names
        }
        path.write_text(
            yaml.dump({"slurm_cluster_name": "my-hpc", "nodeset": nodesets, "nodeset_tpu": {"t": {}}})
        )
        os.utime(path, (len(names), len(names)))
        return path

    return write


def test_init_describes_the_toolkits_nodesets_and_never_overwrites(blueprint, tmp_path):
    command = ("init", "--toolkit-config", blueprint(*NODESETS), "--config", tmp_path / "etc/config.toml")
    assert cli(*command).exit_code == 0
    assert "exists already" in cli(*command).output
    path = command[-1]
    assert load(path).cluster == "my-hpc"
    path.write_text(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", path.read_text()))
    found = load(path).nodesets
    assert {name: one.nodes for name, one in found.items()} == {
        "gpu": "my-hpc-gpu-[0-3]",
        "spot": "my-hpc-spot-[0-1]",
        "flex": "my-hpc-flex-[0-0]",
    }
    assert [pool for one in found.values() for pool in one.pools.values()] == POOLS
    assert (found["gpu"].placement, found["flex"].flex_start, found["flex"].reservation) == (True, True, "r")


def test_the_toolkits_nodesets_can_be_opened_before_the_agent_has_run(blueprint, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(f'cluster = "my-hpc"\nstate_dir = "{tmp_path}"\ntoolkit_config = "{blueprint("gpu")}"')
    assert cli("--config", path, "open", "gpu", "--for", "1h").exit_code == 0
    assert re.search("Nodeset gpu is out of use", cli("--config", path, "status").stdout)


def test_init_goes_on_without_the_templates(blueprint, compute):
    path = blueprint("gpu")
    compute.routes.clear()
    result = cli("init", "--toolkit-config", path, "--print")
    assert (result.exit_code, "cannot read instance template" in result.stderr) == (0, True)
    assert "[nodesets.gpu]" in result.stdout


def test_a_file_that_is_put_back_is_no_longer_a_problem(blueprint, tmp_path):
    path = blueprint("gpu")
    cli("init", "--toolkit-config", path, "--config", tmp_path / "config.toml")
    discover = Discovery(load(tmp_path / "config.toml"), Database(SqliteStore()))
    discover()
    away = path.rename(tmp_path / "away")
    assert (len(discover()), "No such file" in discover.problem) == (1, True)
    away.rename(path)
    assert (len(discover()), discover.problem) == (1, "")


def test_doctor_finds_a_mistyped_nodeset_before_the_agent_has_run(blueprint, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(
        f'cluster = "my-hpc"\nstate_dir = "{tmp_path}"\ntoolkit_config = "{blueprint("gpu")}"\n'
        f'bin_dir = "{tmp_path}"\n[[nodesets.gpus.alternatives]]\nzones = ["us-central1-c"]'
    )
    assert re.search(r"no such nodeset.*gpu", " ".join(cli("--config", path, "doctor").stdout.split()))


def test_a_nodeset_added_later_is_picked_up_and_a_broken_file_loses_none(blueprint, tmp_path):
    path = blueprint("gpu")
    cli("init", "--toolkit-config", path, "--config", tmp_path / "config.toml", "--cloud-project", "ops")
    config = load(tmp_path / "config.toml")
    discover = Discovery(config, Database(SqliteStore()))
    assert [one.name for one in discover()] == ["gpu"]
    blueprint("gpu", "spot")
    until(
        lambda: [pool for one in discover() for pool in one.pools.values()] == POOLS,
        "the new nodeset's template",
    )
    path.write_text("")
    assert (len(discover()), "not Cluster Toolkit's" in discover.problem) == (2, True)
    with pytest.raises(Problem, match="not Cluster Toolkit's"):
        Discovery(config, Database(SqliteStore()))()


@pytest.mark.slurm
def test_init_works_from_slurm_alone(slurm):
    cluster = slurm(
        partitions=WITH_FALLBACK, extra="NodeName=onprem-1 Port=9900\nPartitionName=local Nodes=onprem-1"
    )
    product = Product(cluster.box, "")
    product.config.unlink()
    product.ok("init")
    config = load(product.config)
    assert (config.cluster, {name: one.nodes for name, one in config.nodesets.items()}) == (
        "hpc",
        {"a": "hpc-a-[0-7]", "b": "hpc-b-[0-3]"},
    )


@pytest.mark.parametrize(
    ("template", "properties", "expected"),
    [
        ({"scheduling": {"provisioningModel": "FLEX_START"}}, {}, ("", True)),
        (
            {"scheduling": {"provisioningModel": "RESERVATION_BOUND"}},
            {"scheduling": {"x": 1}},
            ("(its template's)", False),
        ),
        (
            {},
            {"reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION", "values": ["r"]}},
            ("r", False),
        ),
        (
            None,
            {
                "scheduling": {"maxRunDuration": {"seconds": 60}},
                "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"},
            },
            ("", True),
        ),
    ],
)
def test_queued_or_reserved_capacity_is_no_open_pool(tmp_path, template, properties, expected):
    settings = {"node_count_dynamic_max": 1, "zone_policy_allow": [ZONE_A], "instance_template": "t"}
    found = Blueprint("hpc", {"a": settings | {"instance_properties": properties}}, tmp_path)
    (one,) = found.describe({} if template is None else {"t": template | {"machineType": "m"}})
    assert ((one.reservation, one.flex_start), one.pools) == (expected, {})


def test_where_a_machine_type_is_sold_is_asked_again_in_time(tmp_path):
    tables = {"a": {"alternatives": [{"machine_type": "a2-ultragpu-1g"}]}}
    config = Config.model_validate(
        {"cluster": "hpc", "toolkit_config": tmp_path / "config.yaml", "nodesets": tables}
    )
    nodesets = f"{{a: {{node_count_dynamic_max: 1, zone_policy_allow: [{ZONE_A}]}}}}"
    config.toolkit_config.write_text(f"{{slurm_cluster_name: hpc, project: p, nodeset: {nodesets}}}")
    for age, asked in ((60, None), (86400, ("p", [], ["us-central1"]))):
        market = Market(zero_quotas={"us-central1": []}, read_at=time.time() - age)
        assert _missing(config, read_blueprint(config.toolkit_config), Templates(), market) == asked
