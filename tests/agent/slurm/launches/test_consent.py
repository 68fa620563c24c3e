"""Which alternatives a job may have."""

import pytest

from capacity_circuit.offering import Machine, Offering
from circuit_agent.config import AlternativeConfig, Alternatives
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.slurm.launches.consent import objection
from circuit_agent.slurm.snapshot import Needs, Wish
from lab.blueprints import market
from lab.toolkit.api import template
from tests.helpers import ZONE_A, ZONE_C, nodeset

FEATURES = frozenset(["a100", "fast", "spot", ZONE_A])
ELSEWHERE, ON_DEMAND = {"zones": [ZONE_C]}, {"spot": False}
L4, A100 = ({"machine_type": "other", "gpu": gpu} for gpu in ("nvidia-l4", "nvidia-a100-80gb"))


@pytest.mark.parametrize(
    ("comment", "wish"),
    [
        ("(null)", Wish.ANY),
        ("rule_align alternatives=zones,run=7", Wish.ZONES),
        ("ALTERNATIVES = None", Wish.NONE),
        ("alternatives=any alternatives=zones", Wish.ZONES),
        ("alternatives=zoness", Wish.NONE),
        ("no_alternatives=none", Wish.ANY),
    ],
)
def test_an_owners_word_only_narrows(comment, wish):
    assert Wish.in_comment(comment) is wish


@pytest.mark.parametrize(
    ("needs", "table", "allowed"),
    [
        (Needs(wish=Wish.NONE), ELSEWHERE, False),
        (Needs(wish=Wish.ZONES), ELSEWHERE, True),
        (Needs(wish=Wish.ZONES), ON_DEMAND, False),
        (Needs(), L4, True),
        (Needs(features="a100"), L4, False),
        (Needs(features="a100"), A100, True),
        (Needs(features="a100&fast"), A100, False),
        (Needs(features="a100&fast"), A100 | {"features": "Fast"}, True),
        (Needs(features="[fast*1&a100*1]"), A100, False),
        (Needs(features="a100&fast&spot"), ELSEWHERE, True),
        (Needs(features=ZONE_A), ELSEWHERE, False),
        (Needs(features="spot"), ON_DEMAND, False),
        (Needs(features="spot"), {"flex_start": True}, False),
        (Needs(features="fast"), {"flex_start": True, "reservation": ""}, True),
        (Needs(account="physics"), ON_DEMAND | {"accounts": "Physics, bio"}, True),
        (Needs(account="art"), ON_DEMAND | {"accounts": ["physics"]}, False),
        (Needs(account="physics", qos="low"), ON_DEMAND | {"accounts": ["physics"], "qos": ["high"]}, False),
    ],
)
def test_a_job_has_only_what_it_and_the_administrator_allow(needs, table, allowed):
    own, keys = nodeset(spot=True), {key: value for key, value in table.items() if key != "gpu"}
    (alternative,) = resolve(Original(own), [AlternativeConfig(**keys)])
    if "gpu" in table:
        alternative = alternative.model_copy(
            update={"machine": Machine(cpus=9, memory=9, gpus=1, gpu_type=table["gpu"])}
        )
    assert (objection(needs, alternative, Offering.own_choice(own), FEATURES) is None) is allowed


@pytest.mark.parametrize(
    ("own", "other", "constraint", "vouched", "allowed"),
    [
        ("g2-standard-4", "g2-standard-8", "vram24&cc89", [], True),
        ("g2-standard-4", "g2-standard-8", "G2_standard_4", [], False),
        ("c2-standard-4", "n2-standard-4", "region_central", [], False),
        ("c2-standard-4", "n2-standard-4", "region_central", ["Region-Central"], True),
    ],
)
def test_a_derived_machine_keeps_the_features_of_its_own_family_and_those_vouched_for(
    own, other, constraint, vouched, allowed
):
    original = Original(nodeset(machine_type=own), template(own, spot=False), market())
    derived = derive(original, Alternatives(allow=["machines"], features=vouched))
    alternative = next(one for one in derived if one.machine_type == other)
    features = frozenset(["vram24", "cc89", "G2_standard_4", "region_central"])
    assert (
        objection(Needs(features=constraint), alternative, Offering.own_choice(original.own), features)
        is None
    ) is allowed
