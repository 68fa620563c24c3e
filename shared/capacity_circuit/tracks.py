"""Reading a circuit's tracks: which failures count, and which successes answer them."""

from bisect import bisect_left
from collections.abc import Iterable
from math import inf

from capacity_circuit.model import FINEST_SLOT, Circuit, Track

BURST = 20  # Seconds. Launches that end this close together are one burst, and a success in it is luck.
LAPSE = 2 * 3600  # With no demand there are no probes, so old evidence has to expire.
RECURRING = 3  # Unknown errors count once this many launches fail in a row...
RECURRING_WITHIN = 1800  # ...or within this many seconds.


def failures(circuit: Circuit) -> Track:
    """The failures that count: none that an operator dismissed, and unknown errors only if they recur."""
    found = circuit.failure | _recurring(circuit)
    return found if found.last > circuit.closed.last else Track()


def _recurring(circuit: Circuit) -> Track:
    """The unknown errors, up to the end of the last run of them that recurred. A success ends a run.

    A run that has once recurred counts for good, so a further error can never close a circuit.
    """
    times = circuit.unknown.times
    if len(times) < RECURRING:
        return Track()
    # By slot, since that is all of a time that a track is sure to keep.
    slots = sorted({_slot(time) for time in times})
    for slot in reversed(slots):
        end = max(time for time in times if _slot(time) == slot)
        succeeded = max((time for time in circuit.success.times if time < slot), default=0)
        dismissed = max((time for time in circuit.closed.times if time < end), default=0)
        earliest = max(dismissed, min(_slot(succeeded), slot - RECURRING_WITHIN))
        if count_launches(one for one in slots if earliest <= one <= slot) >= RECURRING:
            run_ends = min([*circuit.success.after(end), *circuit.closed.after(end)], default=inf)
            return Track(circuit.unknown.latest, tuple(time for time in times if time <= run_ends))
    return Track()


def _slot(time: float) -> float:
    return time // FINEST_SLOT * FINEST_SLOT


def failing(circuit: Circuit) -> bool:
    """Whether a failure is still unanswered."""
    last = failures(circuit).last
    return last > 0 and first_answer(circuit, last) is None


def first_answer(circuit: Circuit, failure: float) -> float | None:
    """The first success that shows a failure at this time to be over."""
    return min((time for time in circuit.success.times if time >= failure + BURST), default=None)


def last_ending(circuit: Circuit, before: float = inf) -> float | None:
    """When a success or `close` answered the last failure before this time."""
    failed = [time for time in (circuit.failure | _recurring(circuit)).times if time < before]
    if not failed:
        return None
    return min(
        filter(None, [first_answer(circuit, max(failed)), *circuit.closed.after(max(failed))]), default=None
    )


def outage_start(circuit: Circuit) -> float:
    """The first failure since the last was answered, or since the evidence last lapsed."""
    failure, successes = failures(circuit), sorted(circuit.success.times)
    start = failure.last
    for time in reversed(failure.after(circuit.closed.last)):
        answered = bisect_left(successes, time + BURST) < bisect_left(successes, start)
        lapsed = start - time > LAPSE and start - failure.stands_for_until(time) > LAPSE
        if answered or lapsed:
            break
        start = time
    return start


def count_launches(times: Iterable[float]) -> int:
    """From times in order. A launch counts once, however many of its VMs failed and whoever saw them."""
    number, latest = 0, -inf
    for time in times:
        if time - latest >= BURST:
            number, latest = number + 1, time
    return number
