"""Any order and duplication of evidence gives the same circuit."""

from hypothesis import given
from hypothesis import strategies as st

from capacity_circuit.model import AUDIT, Cause, Circuit, Evidence
from capacity_circuit.policy import decide
from capacity_circuit.store import CIRCUIT
from tests.helpers import T, failed, succeeded

times = st.one_of(st.integers(0, 60), st.integers(0, 4000), st.integers(0, 40 * 86400)).map(lambda t: T + t)
evidence = st.builds(
    Evidence,
    time=times,
    cause=st.sampled_from([Cause.STOCKOUT] * 8 + list(Cause)),
    size=st.sampled_from([1, 1, 2, 64]),
    text=st.sampled_from(["", "one", "other"]),
    source=st.sampled_from([AUDIT, "node reason"]),
    cluster=st.sampled_from(["x", "y"]),
    until=times,
)
histories = st.lists(evidence, max_size=30) | st.lists(evidence, min_size=100, max_size=150)


@given(histories, st.randoms(use_true_random=False), times)
def test_order_and_duplicates_change_nothing(history, random, now):
    disturbed = history + random.sample(history, len(history) // 2)
    random.shuffle(disturbed)
    assert Circuit.of(*disturbed) == Circuit.of(*history)
    assert decide(Circuit.of(*disturbed), now) == decide(Circuit.of(*history), now)


@given(histories, st.integers(0, 150), st.integers(0, 150))
def test_circuits_that_saw_different_parts_merge_to_the_whole(history, start, overlap):
    first, second = Circuit.of(*history[: start + overlap]), Circuit.of(*history[start:])
    assert first | second == second | first == Circuit.of(*history)


@given(st.lists(evidence, max_size=30))
def test_a_circuit_survives_being_stored(history):
    circuit = Circuit.of(*history)
    assert CIRCUIT.validate_json(CIRCUIT.dump_json(circuit, exclude_defaults=True)) == circuit


def test_a_long_outage_stays_small_and_remembers_when_it_began():
    circuit = Circuit.of(succeeded(-500), *(failed(seconds) for seconds in range(0, 3 * 86400, 200)))
    assert len(circuit.failure.times) < 100
    assert decide(circuit, T + 3 * 86400).since == T


def test_google_knows_the_cause_better_than_the_controller_that_saw_it_later():
    circuit = Circuit.of(failed(0, Cause.DISK, source=AUDIT), failed(3, source="node reason"))
    assert decide(circuit, T + 5).evidence.cause is Cause.DISK
