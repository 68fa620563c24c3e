"""The chooser, which the hook's launches and failover both ask."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capacity_circuit.classify import classify
from capacity_circuit.decision import Decision
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering, OfferingKey
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.launches.choose import NoOffering, Why, choose, weigh
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.launches.obstacles import obstacle
from circuit_agent.slurm.launches.outlook import outlook
from circuit_agent.slurm.ledger.records import Attempt
from tests.helpers import STOCKOUT, ZONE_B, ZONE_C, T, failed, nodeset, succeeded

NOW = T + 50
HEALTHY = Decision()
OPEN = decide(Circuit.of(failed(45, text=STOCKOUT)), NOW)
PROBING = decide(Circuit.of(failed(text=STOCKOUT)), NOW)
RETURNING = decide(Circuit.of(failed(), succeeded(45)), NOW)
TABLES = [AlternativeConfig(zones=[ZONE_B, ZONE_C]), AlternativeConfig(spot=False, after="10m", max_nodes=2)]
OFFERINGS = [Offering.own_choice(nodeset(spot=True)), *resolve(Original(nodeset(spot=True)), TABLES)]
HOME, B, C, DEARER = OFFERINGS


def menu(*decisions, **fields):
    """Offerings that are given no decision are out."""
    return Menu(
        OFFERINGS, {one.name: (*decisions, *[OPEN] * 4)[n] for n, one in enumerate(OFFERINGS)}, NOW, **fields
    )


def attempts(*offerings, text=STOCKOUT):
    return [
        Attempt("", "a", one.key, "", T, answered=NOW - 1, cause=classify(text).cause, text=text)
        for one in offerings
    ]


def test_an_offering_that_nothing_is_known_against_comes_before_one_that_is_due_a_probe():
    assert choose(Need(tried=attempts(HOME)), menu(OPEN, PROBING, HEALTHY)) == C


def test_a_launchs_first_attempt_tests_home_where_a_failure_costs_its_job_nothing():
    assert choose(Need(), menu(PROBING, HEALTHY)) == choose(Need(waits=True), menu(PROBING, HEALTHY)) == HOME
    assert choose(Need(), menu(PROBING, HEALTHY, asked=Counter([HOME.key]))) == B


def test_a_transient_error_is_tried_again_within_a_bound_and_then_left():
    def after(number):
        return choose(
            Need(tried=attempts(*[HOME] * number, text="INTERNAL_ERROR: Try again")), menu(HEALTHY, HEALTHY)
        )

    assert [after(1), after(2), after(3)] == [HOME, HOME, B]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (STOCKOUT, NoOffering.WAIT),
        ("VM_MIN_COUNT_NOT_REACHED", NoOffering.WAIT),
        ("Invalid value for field 'x'", NoOffering.FAIL),
    ],
)
def test_a_job_that_a_failure_would_end_waits_unless_that_cannot_help(text, verdict):
    assert choose(Need(waits=True, tried=attempts(HOME, text=text)), menu(HEALTHY)) is verdict


def test_after_runs_from_when_the_job_was_first_denied_whatever_small_probes_have_shown():
    refused = replace(RETURNING, refused=2, refused_until=NOW + 60)
    chosen = [
        choose(Need(2, denied_since=NOW - age), menu(refused, OPEN, OPEN, HEALTHY)) for age in (599, 600)
    ]
    assert chosen == [HOME, DEARER]


def test_the_vms_of_an_alternative_that_has_been_edited_away_count_against_the_one_that_took_its_place():
    vms = Counter({OfferingKey(ZONE_C, spot=False): 2})
    assert obstacle(DEARER, Need(denied_since=0), menu(vms=vms)).bar is Bar.MAX_NODES


def test_a_burst_waits_for_a_zone_that_is_coming_back_before_it_pays_more():
    both, chosen = menu(OPEN, RETURNING, OPEN, HEALTHY), []
    for _ in range(6):
        chosen.append(choose(Need(denied_since=0), both))
        if chosen[-1] is not NoOffering.LATER:
            both.take(chosen[-1], 1)
    assert chosen == [B] * 4 + [NoOffering.LATER] * 2


NEEDS = st.builds(
    Need,
    size=st.integers(1, 3),
    for_job=st.booleans(),
    waits=st.booleans(),
    denied_since=st.sampled_from([0, NOW]),
    tried=st.lists(st.sampled_from(OFFERINGS), max_size=3).map(lambda some: attempts(*some)),
)
MENUS = st.builds(
    lambda decisions, vms: menu(*decisions, vms=Counter({DEARER.key: vms})),
    st.lists(st.sampled_from([HEALTHY, OPEN, PROBING, RETURNING]), min_size=4, max_size=4),
    st.integers(0, 2),
)


@given(NEEDS, MENUS)
def test_a_dearer_vm_is_only_for_a_job_that_has_waited_and_within_max_nodes(need, offered):
    if choose(need, offered) == DEARER:
        assert need.for_job and need.denied_since == 0 and offered.vms[DEARER.key] + need.size <= 2


@given(NEEDS, MENUS)
def test_failover_lets_a_job_in_exactly_when_its_launch_has_something_to_try(need, offered):
    need = replace(need, tried=(), waits=True)
    let_in = outlook(offered, [need], Counter())[0].allowance != 0
    assert let_in == isinstance(choose(need, offered), Offering)


def test_a_strangers_stockout_and_others_preemptions_reorder_offerings_and_never_raise_the_price():
    warned, need = Decision(warned=True), Need(denied_since=0)
    assert choose(need, menu(warned, HEALTHY, HEALTHY, HEALTHY)) == B
    assert choose(need, menu(warned, OPEN, OPEN, HEALTHY)) == HOME
    churn = dict.fromkeys([HOME.key, B.key], 1)
    assert choose(need, menu(*[HEALTHY] * 4, churn=churn)) == C
    assert choose(need, menu(HEALTHY, OPEN, OPEN, HEALTHY, churn=churn)) == HOME
    assert choose(replace(need, on_demand=True), menu(*[HEALTHY] * 4)) == DEARER


def test_a_warning_moves_a_launch_only_to_an_offering_that_is_bought_alike_at_the_same_price():
    cheap, dear = (one.model_copy(update={"extra": extra}) for one, extra in ((B, 0.05), (C, 2.4)))
    on_demand, warned = DEARER.model_copy(update={"extra": 0, "after": 0}), Decision(warned=True)
    for first, second in ((cheap, dear), (on_demand, C)):
        decisions = {HOME.name: OPEN, first.name: warned, second.name: HEALTHY}
        assert choose(Need(), Menu([HOME, first, second], decisions, NOW)) == first


@pytest.mark.parametrize(
    ("need", "decisions", "verdict"),
    [
        (Need(), [HEALTHY], (HOME, Why.FIRST)),
        (Need(tried=attempts(HOME)), [OPEN, PROBING, HEALTHY], (C, Why.STEERED)),
        (Need(probe=C.key), [HEALTHY], (C, Why.PROBE)),
        (Need(), [], (HOME, Why.AS_SLURM_ASKED)),
        (Need(tried=attempts(HOME)), [], (NoOffering.FAIL, Why.NO_ROOM)),
        (Need(tried=attempts(HOME, text="Invalid value for field 'x'")), [], (NoOffering.FAIL, Why.MISTAKE)),
        (Need(tried=attempts(B, text="INTERNAL_ERROR: Try again")), [], (B, Why.PASSING_ERROR)),
    ],
)
def test_each_choice_has_its_reason(need, decisions, verdict):
    assert weigh(need, menu(*decisions))[:2] == verdict
