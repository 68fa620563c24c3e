from itertools import accumulate

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from capacity_circuit.decision import Phase, State
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import Circumstances, Prober, decide, decide_nodeset
from capacity_circuit.tracks import LAPSE
from tests.helpers import OWN, POOL, ZONE_A, ZONE_B, T, failed, nodeset, succeeded

POOL_B = CircuitKey(POOL.replace(ZONE_A, ZONE_B))


def at(seconds, *evidence, **options):
    return decide(Circuit.of(*evidence), T + seconds, Prober(**options))


def of_nodeset(seconds, circuits, cluster="hpc", sharers=(), **keys):
    circuits = {key: Circuit.of(*evidence) for key, evidence in circuits.items()}
    return decide_nodeset(cluster, nodeset(**keys), circuits, T + seconds, sharers=sharers)


def test_a_circuit_opens_then_half_opens_for_a_probe():
    assert (at(0).state, at(0).allowance) == (State.CLOSED, None)
    assert (at(1, failed()).state, at(1, failed()).allowance) == (State.OPEN, 0)
    assert (at(45, failed()).probing, at(45, failed()).allowance) == (True, 1)


def test_the_allowance_grows_after_a_success_and_is_gone_in_the_third_round():
    assert [at(seconds, failed(), succeeded(50)).allowance for seconds in (50, 80, 110)] == [4, 16, None]


def test_a_failure_during_the_return_opens_the_circuit_again():
    decision = at(61, failed(), succeeded(50), failed(60))
    assert (decision.state, decision.since) == (State.OPEN, T + 60)


def test_a_launch_that_partly_failed_is_a_failure():
    assert at(1, failed(), succeeded(0)).state is State.OPEN


def test_backoff_grows_with_the_outages_age_and_not_with_the_number_of_messages():
    def wait(*evidence):
        return at(evidence[-1].time - T, *evidence).next_probe - evidence[-1].time

    assert wait(*[failed(0, text=str(n)) for n in range(500)]) < 45
    assert 60 < wait(*map(failed, range(0, 86400, 3000))) < 110


def test_jitter_differs_between_clusters_and_is_the_same_on_every_pass():
    assert len({at(1, failed(), seed=seed).next_probe for seed in "abcdefgh"}) > 2
    assert at(1, failed(), seed="a").next_probe == at(9, failed(), seed="a").next_probe


@pytest.mark.parametrize(
    "cause", [Cause.STOCKOUT, Cause.QUOTA, Cause.RESERVATION, Cause.NETWORK, Cause.CONFIGURATION]
)
@pytest.mark.parametrize("turn", [0, 1, 9])
def test_a_probe_is_due_within_two_minutes_whatever_the_cause_and_the_outages_age(cause, turn):
    assert (
        at(86400, *(failed(seconds, cause) for seconds in range(0, 86401, 3600)), turn=turn).next_probe
        < T + 86520
    )


@pytest.mark.parametrize(
    ("cause", "change", "at_once"),
    [
        (Cause.QUOTA, "vm_ended", True),
        (Cause.STOCKOUT, "vm_ended", False),
        (Cause.CONFIGURATION, "reconfigured", True),
    ],
)
def test_a_probe_is_due_at_once_when_what_it_needs_may_have_changed(cause, change, at_once):
    history = [failed(seconds, cause) for seconds in range(0, 86401, 3600)]
    assert at(86430, *history, circumstances=Circumstances(**{change: T + 86430})).probing == at_once


def test_the_allowance_does_not_widen_while_a_launch_is_outstanding():
    def allowance(*began):
        return at(500, failed(), succeeded(50), circumstances=Circumstances(creating=began)).allowance

    assert (allowance(T + 52), allowance(T + 85), allowance()) == (4, 16, None)


def test_one_success_in_a_burst_of_failures_is_not_recovery_and_nor_is_one_in_the_future():
    assert at(15, failed(), succeeded(10)).out
    assert at(25, failed(), succeeded(3600)).out


def test_a_vm_that_was_created_does_not_show_that_vms_register():
    silent = [failed(seconds, Cause.UNKNOWN, registration=True) for seconds in (0, 300, 600)]
    assert at(800, *silent, succeeded(790)).out
    assert not at(800, *silent, succeeded(790, registration=True)).out


def test_a_launch_over_quota_is_retried_as_slurm_would_once_a_vm_has_ended():
    history = [failed(seconds, Cause.QUOTA, size=4) for seconds in range(0, 3001, 300)]
    assert at(3121, *history).refused == 4
    assert at(3121, *history, circumstances=Circumstances(vm_ended=T + 3050)).refused is None


@pytest.mark.parametrize("cause", [Cause.TRANSIENT, Cause.IGNORED])
def test_transient_errors_open_nothing(cause):
    assert at(200, *(failed(seconds, cause) for seconds in range(0, 200, 30))).state is State.CLOSED


def test_an_unknown_error_is_counted_and_opens_only_if_it_recurs():
    storm = at(9, *(failed(seconds, Cause.UNKNOWN) for seconds in range(9)))
    assert (storm.state, storm.unknown_errors) == (State.CLOSED, 1)
    assert at(301, *(failed(seconds, Cause.UNKNOWN) for seconds in (0, 150, 300))).state is State.OPEN


def test_vms_that_are_created_and_never_boot_open_the_circuit():
    history = [
        one for start in (0, 420, 840) for one in (succeeded(start), failed(start + 300, Cause.UNKNOWN))
    ]
    assert at(1141, *history).state is State.OPEN


def test_unknown_errors_in_quick_succession_are_still_several_launches():
    assert at(61, *(failed(seconds, Cause.UNKNOWN) for seconds in range(0, 61, 15))).state is State.OPEN


def test_old_evidence_lapses_and_then_neither_hides_a_pool_nor_ages_the_next_outage():
    old = failed(-7 * 86400, Cause.QUOTA)
    assert at(LAPSE + 1, failed()).state is State.CLOSED
    assert of_nodeset(1, {OWN: [old], POOL: [failed()]}).state is State.OPEN
    assert at(1, old, failed()).since == T


def test_a_refused_launch_waits_longer_each_time_while_smaller_ones_go_on():
    history, holds, now = [], [], 0
    for _ in range(6):
        history += [failed(now, size=64), succeeded(now + 40)]
        decision = at(now + 41, *history)
        assert (decision.refused, decision.allowance) == (64, 4)
        holds.append(decision.refused_until - T - now)
        now += holds[-1]
    assert holds == [60, 120, 240, 480, 960, 1800]


def test_a_launchs_size_is_not_blamed_once_a_probe_has_failed_too():
    assert at(81, failed(0, size=2), failed(40), succeeded(80)).refused is None


def test_a_launch_over_quota_is_not_retried_for_a_quarter_of_an_hour():
    history = failed(0, Cause.QUOTA, size=54), failed(40, Cause.QUOTA), succeeded(700)
    assert (at(890, *history).refused, at(890, *history).allowance) == (54, 27)
    assert at(901, *history).state is State.CLOSED


def test_an_override_opens_until_it_expires_and_is_never_probed():
    opened = failed(0, Cause.OPENED, until=T + 7200)
    assert (at(7199, opened, succeeded(5)).state, at(7199, opened).next_probe) == (State.OPEN, None)
    assert at(7200, opened).state is State.CLOSED


def test_closing_dismisses_what_came_before_and_nothing_after():
    history = failed(0, Cause.QUOTA, size=8), failed(1, Cause.OPENED, until=T + 7200), failed(2, Cause.CLOSED)
    assert at(3, *history).state is State.CLOSED
    assert at(11, *history, failed(10)).since == T + 10


def test_a_pools_stockout_is_borrowed_until_the_nodeset_meets_it_itself():
    pool = {POOL: [failed(cluster="far")]}
    assert (of_nodeset(1, pool).state, of_nodeset(1, pool).borrowed) == (State.OPEN, True)
    assert not of_nodeset(3, {**pool, OWN: [failed(2)]}).borrowed


@pytest.mark.parametrize(
    "keys",
    [
        {"spot": True},
        {"reservation": "mine"},
        {"flex_start": True},
        {"local_ssds": 2},
        {"accelerators": "nvidia-t4:1"},
    ],
)
def test_a_pools_stockout_leaves_other_capacity_alone(keys):
    assert of_nodeset(1, {POOL: [failed()]}, **keys).state is State.CLOSED


def test_a_nodeset_with_several_zones_is_excluded_only_when_all_are_out():
    zones = [ZONE_A, ZONE_B]
    assert of_nodeset(1, {POOL: [failed()]}, zones=zones).state is State.CLOSED
    assert of_nodeset(1, {POOL: [failed()], POOL_B: [failed()]}, zones=zones).state is State.OPEN
    assert of_nodeset(1, {POOL: [failed(-LAPSE)], POOL_B: [failed()]}, zones=zones).state is State.CLOSED
    assert of_nodeset(1, {OWN: [failed()]}, zones=zones).state is State.OPEN


@pytest.mark.parametrize(
    ("cause", "answered"), [(Cause.STOCKOUT, True), (Cause.DISK, False), (Cause.QUOTA, False)]
)
def test_a_success_in_the_pool_answers_only_a_stockout(cause, answered):
    decision = of_nodeset(22, {OWN: [failed(0, cause)], POOL: [succeeded(21, cluster="far")]})
    assert (decision.next_probe is None) == answered


def test_a_nodesets_own_success_outweighs_its_pool_when_the_cloud_is_silent():
    assert of_nodeset(200, {POOL: [failed()], OWN: [succeeded(40)]}).state is State.CLOSED


def test_clusters_that_share_a_pool_take_turns():
    clusters, history, order = ["x", "y", "z"], [failed(cluster="x")], []
    for _ in range(6):
        time, first = min(
            (of_nodeset(history[-1].time - T, {POOL: history}, name, clusters).next_probe, name)
            for name in clusters
        )
        history.append(failed(time - T + 10, cluster=first))
        order.append(first)
    assert "".join(order) == "yzxyzx"


def test_a_decision_says_its_phase_and_each_pools():
    phases = [
        at(0),
        at(1, failed()),
        at(45, failed()),
        at(51, failed(), succeeded(50)),
        at(1, failed(0, Cause.OPENED, until=T + 9)),
    ]
    assert [decision.phase for decision in phases] == list(Phase)
    pools = of_nodeset(1, {POOL: [failed()]}, zones=[ZONE_A, ZONE_B]).pools
    assert {key: one.phase for key, one in pools.items()} == {POOL: Phase.BLOCKED, POOL_B: Phase.HEALTHY}


def test_a_zones_recovery_does_not_throttle_a_nodeset_that_has_a_healthy_one():
    zones, recovering = [ZONE_A, ZONE_B], [failed(), succeeded(600)]
    assert of_nodeset(601, {POOL: recovering, POOL_B: [succeeded(-100)]}, zones=zones).phase is Phase.HEALTHY
    assert of_nodeset(601, {POOL: recovering, POOL_B: [failed(500)]}, zones=zones).allowance == 4


# Seconds since the last evidence: the same launch, a later one, and either side of half an hour and of a lapse.
GAPS = st.sampled_from([0, 4, 9, 15, 21, 30, 300, 1730, 1790, 1810, LAPSE - 10, LAPSE + 10])
FAILURES = [Cause.STOCKOUT, Cause.QUOTA, Cause.TRANSIENT, *[Cause.UNKNOWN] * 4]
STEPS = st.tuples(
    GAPS,
    st.sampled_from([*FAILURES, Cause.SUCCESS, Cause.SUCCESS, Cause.CLOSED]),
    st.sampled_from([OWN, OWN, OWN, POOL, POOL_B]),
)
U, S = Cause.UNKNOWN, Cause.SUCCESS


@settings(max_examples=1000)
@given(st.lists(STEPS, max_size=25))
@example([(0, U, OWN), (30, U, OWN), (30, S, OWN), (1730, U, OWN), (70, U, OWN)])
@example([(0, U, OWN), (20, U, OWN), (20, U, OWN), (1790, S, OWN), (15, U, OWN)])
@example([(0, U, OWN), (21, U, OWN), (1790, U, OWN), (4, S, OWN), (0, U, OWN)])
def test_a_failure_never_closes_a_circuit(steps):
    circuits = {OWN: [], POOL: [], POOL_B: []}
    for now, (_, cause, key) in zip(accumulate(gap for gap, *_ in steps), steps, strict=True):
        if key != OWN and cause not in (Cause.STOCKOUT, Cause.SUCCESS):
            continue  # No other evidence reaches a pool.
        before = of_nodeset(now, circuits, zones=[ZONE_A, ZONE_B])
        circuits[key].append(failed(now, cause))
        after = of_nodeset(now, circuits, zones=[ZONE_A, ZONE_B])
        if cause in FAILURES:
            assert (after.out, after.limited) >= (before.out, before.limited)
