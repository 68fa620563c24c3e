"""Alternatives that nobody listed, their prices, and the requests that suit them."""

from dataclasses import replace

import pytest

from circuit_agent.config import AlternativeConfig, Alternatives, Config
from circuit_agent.machines.families import FAMILIES, family_of
from circuit_agent.machines.prices import list_price
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.platforms.toolkit.discovery import alternatives_of
from circuit_agent.platforms.toolkit.requests import BulkInsert, needs_whole_template, queued
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.snapshot import Settings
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
            for name in ("c2-standard-4", "c3-standard-4", "n4-standard-4", "n2-standard-4", "c4-highmem-4")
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
            assert (its[0] >= cpus, its[1] >= memory, list(its[2:]), family.cpu.vendor) == (
                True,
                True,
                gpus,
                family_of(name).cpu.vendor,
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
        (original("a3-highgpu-1g", spot=True), {"spot": False}, "not sold on demand"),
        (
            original("n1-standard-8", accelerators="nvidia-tesla-v100:1"),
            {"machine_type": "n1-standard-16"},
            "at most 12 vCPUs",
        ),
        (original("n1-standard-8", accelerators="nvidia-tesla-t4:1"), {"machine_type": "n1-standard-16"}, ""),
        (original(spot=True), {"machine_type": "h3-standard-88"}, "not sold as spot"),
    ],
)
def test_what_cannot_work_is_ruled_out_with_its_reason(of, table, said):
    (found,) = resolve(of, [AlternativeConfig(**table)])
    assert (said in found.fault, bool(found.fault)) == (True, bool(said))


def test_the_same_machine_bought_another_way_needs_a_price_only_under_a_budget():
    found = usable(original("n2-custom-4-9000", spot=True))
    assert {(one.machine_type, one.bought) for one in found} == {
        ("n2-custom-4-9000", way) for way in ("spot", "on-demand")
    }
    assert "price is not known" in misfit(found[-1], nodeset().names, Settings(), budgeted=True)
    prices = Config(cluster="c", prices={"N2-custom-4-9000  Spot": 3, "n2-custom-4-9000 on-demand": 8}).prices
    assert {one.extra for one in usable(original("n2-custom-4-9000", spot=True, prices=prices))} == {0, 5}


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


def test_a_region_that_the_table_lacks_is_as_expensive_as_any():
    prices = [list_price("g2-standard-8", region, spot=False) for region in ("us-central1", "moon-west1")]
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


ANY_PRICE = Alternatives(allow=["machines"], max_price=100)


def families(of, policy=ANY_PRICE):
    return list(dict.fromkeys(one.machine_type.partition("-")[0] for one in usable(of, policy)))


def sent_for(of, **table):
    (other,) = resolve(of, [AlternativeConfig(**table)])
    return other, REQUEST.on(other, ["a-0"], whole=True, probe=False)


@pytest.mark.parametrize(
    ("machine", "floor", "lacking"),
    [
        ("c2-standard-60", None, {"n1"}),
        ("n1-standard-8", None, set()),
        ("n2-standard-8", "Intel Ice Lake", {"n1", "c2"}),
        ("n2-standard-96", None, {"n1"}),
        ("n4-standard-16", None, {"n1", "c2", "n2"}),
        ("c3d-standard-8", None, {"c2d", "n2d", "t2d"}),
        ("n2d-standard-8", "Automatic", set()),
        ("c4a-standard-8", None, {"t2a"}),
        ("n2-standard-8", "Intel Future Lake", {"n1", "c2", "c3", "c4", "n4", "h3"}),
    ],
)
def test_no_machine_is_derived_that_may_lack_an_instruction(machine, floor, lacking):
    found = derive(original(machine, {"minCpuPlatform": floor}), ANY_PRICE)
    refused = {one.machine_type.partition("-")[0] for one in found if "may lack instructions" in one.fault}
    vendor = family_of(machine).cpu.vendor
    assert {name for name in refused if FAMILIES[name].cpu.vendor == vendor} == lacking
    assert {FAMILIES[name].cpu.vendor for name in families(original(machine, {"minCpuPlatform": floor}))} == {
        vendor
    }


@pytest.mark.parametrize(
    ("machine", "floor", "other", "asked"),
    [
        ("n2-standard-8", "Intel Ice Lake", "n2-standard-16", "Intel Ice Lake"),
        ("c4-standard-24", None, "c4-standard-32", "Intel Granite Rapids"),
        ("n1-standard-8", "Intel Skylake", "n2-standard-8", None),
    ],
)
def test_a_request_asks_for_a_newer_cpu_where_its_family_has_several(machine, floor, other, asked):
    of = original(machine, {"minCpuPlatform": floor})
    assert (of.template | sent_for(of, machine_type=other)[1].body["instanceProperties"])[
        "minCpuPlatform"
    ] == asked


@pytest.mark.parametrize(
    ("machine", "data", "other", "kept"),
    [
        ("c4-standard-96", {"diskType": "hyperdisk-extreme"}, "c3-standard-176", "hyperdisk-extreme"),
        ("c4-standard-48", {"diskType": "hyperdisk-extreme"}, "n4-standard-48", None),
        ("c2-standard-4", {"diskType": "pd-ssd"}, "c3-standard-4", "pd-ssd"),
        ("c2-standard-4", {"diskType": "pd-ssd"}, "n4-standard-4", None),
        ("c2-standard-4", {"diskType": "pd-balanced"}, "n4-standard-4", "hyperdisk-balanced"),
        (
            "n4-standard-4",
            {"diskType": "hyperdisk-balanced", "provisionedIops": "90000"},
            "n2-standard-4",
            None,
        ),
    ],
)
def test_a_data_disk_keeps_its_class_or_rules_the_machine_out(machine, data, other, kept):
    disks = [*template(machine, spot=False)["disks"], {"type": "PERSISTENT", "initializeParams": data}]
    alternative, sent = sent_for(original(machine, {"disks": disks}), machine_type=other)
    assert ("data disk" in alternative.fault) == (kept is None)
    if kept:
        assert sent.body["instanceProperties"]["disks"][1]["initializeParams"]["diskType"] == kept


def test_a_nodeset_with_placement_gets_families_that_take_it_first():
    policy = Alternatives(allow=["machines"])
    assert families(original(), policy) == ["n4", "n2", "c3", "c4"]
    assert families(original(placement=True), policy) == ["n2", "c3", "c4", "n4"]
    near = original(more={"maxDistance": 2}, placement=True)
    assert families(near, policy) == ["c3", "c4", "n4", "n2"]
    assert (
        "resourcePolicies" not in sent_for(near, machine_type="n2-standard-4")[1].body["instanceProperties"]
    )


def test_bare_metal_and_opt_in_zones_are_not_derived():
    of = original()
    types = of.market.machine_types | {"c3-highcpu-4-metal": of.market.machine_types["c3-standard-4"]}
    types = {name: facts | {"zones": [*facts["zones"], "us-central1-ai1a"]} for name, facts in types.items()}
    found = usable(
        replace(of, market=replace(of.market, machine_types=types), prices={"c3-highcpu-4-metal": 0.01})
    )
    assert {one.machine_type for one in found if one.machine_type.startswith("c3")} == {"c3-standard-4"}
    assert "us-central1-ai1a" not in {one.key.zone for one in found}


def test_no_spot_machine_is_refused_for_its_price_while_a_costlier_on_demand_one_is_allowed():
    of = original("n2-standard-16", spot=True, prices={"n2-standard-16 spot": 0.05})
    assert not any(one.machine for one in usable(of, Alternatives(allow=["machines"])))
    found = derive(of, EVERYTHING)
    most = max(one.price for one in found if not one.spot and not one.fault)
    assert min((one.price for one in found if one.spot and "max_price" in one.fault), default=most + 1) > most
    assert any(one.machine and one.spot for one in usable(of))


def test_each_region_has_its_own_prices_and_each_family_that_is_sold_by_the_hour_has_some():
    ratio = list_price("c3-standard-176", "us-west1", spot=True) / list_price(
        "n2-standard-128", "us-west1", spot=True
    )
    assert ratio == pytest.approx(0.74, abs=0.02)
    for name in ("n4d-standard-64", "c4n-standard-8", "h4d-standard-192", "m2-ultramem-208"):
        assert list_price(name, "us-central1", spot=False) < list_price(name, "europe-west4", spot=False)


def test_only_a_request_that_removes_something_needs_its_whole_template():
    reserved = {
        "reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION", "key": "k", "values": ["r"]}
    }
    cases = [
        (original(), {"zones": [ZONE_C]}, False),
        (original(), {"machine_type": "n4-standard-4"}, False),
        (original(reservation="r"), {"reservation": ""}, False),
        (original(more=reserved, reservation="r"), {"reservation": ""}, True),
        (original(spot=True), {"spot": False}, True),
    ]
    found = [
        needs_whole_template(sent_for(of, **table)[1].body["instanceProperties"]) for of, table, _ in cases
    ]
    assert found == [whole for *_, whole in cases]


def test_a_flex_start_vm_stays_in_its_jobs_placement_group():
    flex, sent = sent_for(original("a2-highgpu-1g", spot=True), flex_start=True)
    body = queued(sent, flex, 600, 90)
    assert (body["resourcePolicies"], needs_whole_template(body)) == (
        ["regions/us-central1/resourcePolicies/g"],
        False,
    )
    assert list(schema_errors(body, {"$ref": "Instance"})) == []
