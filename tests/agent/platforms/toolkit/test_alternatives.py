"""From the config to offerings, and from an offering to what is sent to Compute Engine."""

import pytest

from capacity_circuit.errors import Problem
from capacity_circuit.offering import Offering
from circuit_agent.config import AlternativeConfig, load
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.snapshot import Hardware, Settings
from tests.helpers import ZONE_A, ZONE_B, ZONE_C, nodeset

TOP = 'cluster = "hpc"\ntoolkit_config = "/x/config.yaml"\n'
TABLE = "[[nodesets.a.alternatives]]\n"
L4 = {
    "guestCpus": 12,
    "memoryMb": 49152,
    "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}],
}


def resolved(own, *tables, template=None):
    market = Market({"g2": L4 | {"zones": [ZONE_A]}, "other": {"zones": [ZONE_B, ZONE_C]}})
    return resolve(Original(own, template or {}, market), [AlternativeConfig(**one) for one in tables])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'cluster = "hpc"\n{TABLE}spot = false', "add toolkit_config"),
        (f"{TOP}[nodesets.a.alternatives]\nspot = false", "use two brackets"),
        (f'{TOP}{TABLE}after = "10m"', "say how it differs"),
        (f'{TOP}{TABLE}zone = ["{ZONE_C}"]', "did you mean zones"),
        (f'{TOP}{TABLE}spot = false\nafter = "soon"', "not a duration"),
        (f"{TOP}{TABLE}spot = false\nmax_nodes = 0", "greater than 0"),
        (f'{TOP}[alternatives]\nallow = ["zone"]', "did you mean zones"),
        (f"{TOP}[budget]\nper_month = -1", "greater than or equal to 0"),
        (f'{TOP}[prices]\n"g2-standard-4 cheap" = 1', "write a machine type"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(Problem, match=said):
        load(tmp_path / "c.toml")


def test_each_zone_is_an_offering_and_one_that_changes_nothing_is_none():
    found = resolved(nodeset(spot=True), {"zones": [ZONE_A, ZONE_B, ZONE_C]}, {"spot": True}, {"spot": False})
    assert [(one.key.label, one.number, one.key.may_cost_more) for one in found] == [
        (ZONE_B, 1, False),
        (ZONE_C, 1, False),
        (f"{ZONE_A} on-demand", 3, True),
    ]


def test_a_reservation_has_to_be_left_on_purpose():
    kept, left = resolved(nodeset(reservation="r"), {"zones": [ZONE_C]}, {"reservation": ""})
    assert ('add reservation = ""' in kept.fault, left.fault, left.key.may_cost_more) == (True, "", True)
    sent = REGIONAL.on(left, ["a-0"], whole=True, probe=False).body["instanceProperties"]
    assert sent["reservationAffinity"]["consumeReservationType"] == "NO_RESERVATION"


@pytest.mark.parametrize(
    ("cpus", "memory", "gres", "said"),
    [
        (6, 40000, (("gpu", "", 1),), ""),
        (6, 40000, (("gpu", "nvidia_l4", 1),), ""),
        (12, 40000, (), "it has 6 CPUs"),
        (6, 49152, (), "MiB of memory"),
        (6, 40000, (("gpu", "", 2),), "it has 1 GPUs"),
        (6, 40000, (("gpu", "a100", 1),), "defined with a100"),
    ],
)
def test_a_machine_that_slurm_would_drain_is_never_launched(cpus, memory, gres, said):
    (other,) = resolved(
        nodeset(), {"machine_type": "g2"}, template={"advancedMachineFeatures": {"threadsPerCore": 1}}
    )
    settings = Settings(hardware={Hardware(cpus, memory, frozenset(), gres): nodeset().names})
    found = misfit(other, nodeset().names, settings)
    assert (said in found, bool(found)) == (True, bool(said))


PLACED = {"resourcePolicies": ["group"], "labels": {"slurm_job_id": "7"}}
REGIONAL = BulkInsert(
    "regions/us-central1",
    {
        "count": 2,
        "instanceProperties": PLACED,
        "perInstanceProperties": {"a-0": {}, "a-1": {}},
        "locationPolicy": {},
    },
)


def test_the_own_choice_is_the_scripts_very_request():
    assert REGIONAL.on(Offering.own_choice(nodeset()), ["a-0", "a-1"], whole=False, probe=False) == REGIONAL


def test_an_alternative_changes_only_what_differs():
    (other,) = resolved(nodeset(spot=True), {"zones": [ZONE_C], "spot": False})
    sent = REGIONAL.on(other, ["a-1"], whole=True, probe=False)
    scheduling = sent.body["instanceProperties"].pop("scheduling")
    assert (sent.place, scheduling["provisioningModel"]) == (f"zones/{ZONE_C}", "STANDARD")
    assert sent.body == {"count": 1, "instanceProperties": PLACED, "perInstanceProperties": {"a-1": {}}}


def test_the_nodesets_standing_placement_group_gets_no_probe_and_no_vm_in_another_zone():
    jobless = BulkInsert(REGIONAL.place, REGIONAL.body | {"minCount": 1})
    (other,), own = resolved(nodeset(), {"zones": [ZONE_C]}), Offering.own_choice(nodeset())
    sent = [
        jobless.on(one, ["a-0"], whole=False, probe=probe)
        for one, probe in ((own, False), (own, True), (other, False))
    ]
    assert ["resourcePolicies" in one.body["instanceProperties"] for one in sent] == [True, False, False]
