"""Alternatives that nobody listed, their prices, and the requests that suit them."""

import pytest

from circuit_agent.config import AlternativeConfig, Alternatives, Config
from circuit_agent.machines.families import family_of
from circuit_agent.machines.prices import list_price
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.platforms.toolkit.discovery import alternatives_of
from circuit_agent.platforms.toolkit.requests import BulkInsert
from lab.blueprints import market
from lab.machines import MACHINES, schema_errors
from lab.toolkit.api import template
from tests.helpers import ZONE_A, ZONE_C, nodeset

EVERYTHING = Alternatives(allow="Zones, machines, on_demand")
REQUEST = BulkInsert(
    f"zones/{ZONE_A}",
    {"instanceProperties": {"resourcePolicies": ["g"]}, "perInstanceProperties": {"a-0": {}}},
)


def original(machine="c2-standard-4", more=None, zero=(), prices=None, **keys):
    own = nodeset(machine_type=machine, **keys)
    return Original(own, template(machine, spot=own.spot) | (more or {}), market(zero), prices or {})


def usable(of, policy=EVERYTHING):
    return [one for one in derive(of, policy) if not one.fault]


def test_zones_come_first_then_other_families_cheapest_first_and_on_demand_last():
    found = usable(original(spot=True), Alternatives(allow=["zones", "machines", "on-demand"], max_price=2))
    assert [(one.machine_type, one.bought) for one in found if one.key.zone == ZONE_C][:6] == [
        *(
            (name, "spot")
            for name in ("c2-standard-4", "c3-standard-4", "n1-highmem-4", "n4-standard-4", "n2-standard-4")
        ),
        ("c2-standard-4", "on-demand"),
    ]


@pytest.mark.parametrize("spot", [False, True])
def test_every_derived_machine_can_stand_in_and_its_request_is_valid(spot):
    checked = 0
    for name, (cpus, memory, *gpus) in MACHINES.items():
        of = original(name, spot=spot)
        for one in usable(of, Alternatives(allow=["machines"])):
            its, family = MACHINES[one.machine_type], family_of(one.machine_type)
            assert (its[0] >= cpus, its[1] >= memory, list(its[2:]), family.cpu) == (
                True,
                True,
                gpus,
                family_of(name).cpu,
            )
            assert one.price <= 1.25 * of.price(of.own)
            sent = REQUEST.on(one, ["a-0"], whole=True, probe=False).body
            assert list(schema_errors(sent, {"$ref": "BulkInsertInstanceResource"})) == []
            if one.machine_type.partition("-")[0] != name.partition("-")[0]:
                asked = of.template | sent["instanceProperties"]
                assert asked["disks"][0]["initializeParams"]["diskType"] in family.disks
                assert ("resourcePolicies" in asked) == family.placement
                checked += 1
    assert checked > 100


def test_a_request_loses_what_ties_it_to_its_own_family():
    more = {
        "minCpuPlatform": "Intel Cascade Lake",
        "networkInterfaces": [{"nicType": "VIRTIO_NET", "network": "n"}],
    }
    (other,) = resolve(original(more=more), [AlternativeConfig(machine_type="n4-standard-4")])
    sent = REQUEST.on(other, ["a-0"], whole=True, probe=False).body["instanceProperties"]
    assert (sent["minCpuPlatform"], sent["networkInterfaces"]) == (
        None,
        [{"nicType": "GVNIC", "network": "n"}],
    )
    assert sent["disks"][0]["initializeParams"] == {"diskType": "hyperdisk-balanced", "sourceImage": "slurm"}


@pytest.mark.parametrize(
    ("of", "table", "said"),
    [
        (original(), {"machine_type": "t2a-standard-4"}, "another CPU architecture"),
        (original(), {"zones": ["us-central1-z"]}, "has no zone"),
        (original(), {"machine_type": "c9-standard-4"}, "does not offer c9-standard-4"),
        (original(zero=["N2_CPUS"]), {"machine_type": "n2-standard-4"}, "N2_CPUS is zero"),
        (original(zero=["N2_CPUS"], spot=True), {"machine_type": "n2-standard-4"}, ""),
        (
            original("g2-standard-4", zero=["NVIDIA_L4_GPUS"], spot=True),
            {"spot": False},
            "NVIDIA_L4_GPUS is zero",
        ),
        (
            original(more={"networkInterfaces": [{"nicType": "MRDMA"}]}),
            {"zones": [ZONE_C]},
            "RDMA network is in one zone",
        ),
        (original(more={"disks": [{"source": "data"}]}), {"zones": [ZONE_C]}, "a disk that is in one zone"),
        (original(local_ssds=1), {"machine_type": "n4-standard-4"}, "local SSDs"),
        (original(local_ssds=1), {"machine_type": "n2-standard-4"}, ""),
        (original(spot=True), {"machine_type": "h3-standard-88"}, "not sold as spot"),
    ],
)
def test_what_cannot_work_is_ruled_out_with_its_reason(of, table, said):
    (found,) = resolve(of, [AlternativeConfig(**table)])
    assert (said in found.fault, bool(found.fault)) == (True, bool(said))


def test_with_no_known_price_only_zones_are_derived_until_the_config_gives_one():
    assert {one.key.dearer for one in usable(original("h4d-standard-192", spot=True))} == {False}
    prices = Config(cluster="c", prices={"H4D-standard-192  Spot": 3, "h4d-standard-192 on-demand": 8}).prices
    assert {one.extra for one in usable(original("h4d-standard-192", spot=True, prices=prices))} == {0, 5}


def test_a_reservation_is_left_only_for_on_demand_at_its_whole_price():
    assert usable(original(reservation="r"), Alternatives(allow=["zones", "machines"])) == []
    assert usable(original(reservation="r"))[0].extra == pytest.approx(0.2088)


def test_a_nodesets_own_list_takes_the_place_of_what_would_be_derived():
    for tables, number in (([], 0), ([{"zones": [ZONE_C]}], 1)):
        config = Config(
            cluster="c",
            toolkit_config="/x",
            alternatives=EVERYTHING,
            nodesets={"a": {"alternatives": tables}},
        )
        assert len(alternatives_of(original(), config)) == number


def test_a_region_that_the_table_lacks_is_as_dear_as_its_dearest():
    prices = [list_price("g2-standard-8", region, spot=False) for region in ("us-central1", "me-west1")]
    assert prices[0] == pytest.approx(0.8536, rel=0.01)
    assert prices[1] > prices[0]


def test_an_e2_that_leaves_spot_has_to_migrate():
    (other,) = resolve(original("e2-standard-4", spot=True), [AlternativeConfig(spot=False)])
    sent = REQUEST.on(other, ["a-0"], whole=True, probe=False).body["instanceProperties"]
    assert sent["scheduling"]["onHostMaintenance"] == "MIGRATE"


@pytest.mark.parametrize(("machine", "quota"), [("a3-highgpu-8g", "H100"), ("a2-ultragpu-1g", "A100_80GB")])
def test_flex_start_is_ruled_out_where_preemptible_quota_is_zero(machine, quota):
    (found,) = resolve(
        original(machine, zero=[f"PREEMPTIBLE_NVIDIA_{quota}_GPUS"]), [AlternativeConfig(flex_start=True)]
    )
    assert "would only wait" in found.fault
