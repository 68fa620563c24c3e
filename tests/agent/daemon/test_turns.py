"""Nodesets that draw on one pool share its probes."""

from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import LONGEST_WAIT, Circumstances, decide
from circuit_agent.daemon.turns import in_turn
from tests.helpers import ZONE_B, T, failed, nodeset


def probing(seconds, evidence, wanted="abc", circumstances=None, **elsewhere):
    now = T + seconds
    decisions = {name: decide(Circuit.of(its), now) for name, its in evidence.items()}
    nodesets = [nodeset(name, **elsewhere.get(name, {})) for name in evidence]
    paced = in_turn(decisions, nodesets, circumstances or {}, set(wanted), now)
    return "".join(name for name, decision in paced.items() if decision.probing)


THREE = {"a": failed(1), "b": failed(0), "c": failed(100)}
DUE = decide(Circuit.of(failed(100)), T + 101).next_probe - T


def test_ones_failure_puts_off_the_others_and_the_one_that_has_waited_longest_goes_next():
    assert [probing(DUE + seconds, THREE) for seconds in (-1, 0, 8, 16)] == ["", "b", "ab", "abc"]


def test_a_nodeset_that_no_job_waits_for_takes_up_no_turn():
    assert "c" in probing(DUE, THREE, wanted="c")


def test_none_probes_while_anothers_answer_is_awaited():
    assert probing(DUE + 20, THREE, circumstances={"b": Circumstances(creating=(T + DUE,))}) == ""


def test_however_many_there_are_none_waits_longer_than_one_alone_may():
    many = {f"n{number}": failed() for number in range(50)}
    assert probing(LONGEST_WAIT, many, wanted=many).count("n") == 50


def test_another_pool_a_quota_and_a_large_launch_have_their_own_probes():
    assert probing(101, THREE, a={"zones": [ZONE_B]}) == "a"
    assert probing(101, THREE | {"a": failed(1, Cause.QUOTA)}) == "a"
    assert probing(101, THREE | {"c": failed(100, size=4)}) == "ab"
