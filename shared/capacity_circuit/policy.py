"""The whole policy: from a circuit and the time, how many new VMs may be tried now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import inf
from zlib import crc32

from capacity_circuit.decision import Decision, Outage, Phase
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import FINEST_SLOT, Cause, Circuit, Nodeset, Track

ROUND = 30  # Long enough for a launch to fail.
ALLOWANCES = (4, 16)  # One for each round after a success. The third has no limit.
BURST = 20  # Failures this close together are one launch.
LAPSE = 2 * 3600  # With no demand there are no probes, so old evidence has to expire.
RECURRING = 3  # Unknown errors count once this many launches fail in a row...
RECURRING_WITHIN = 1800  # ...or within this many seconds.
JOB_PROBE_WAIT = 180  # The least wait when a user's job is the probe.

# The first and the longest wait, in seconds, and the seconds of outage that add one more to it.
PROBE_WAITS = {Cause.STOCKOUT: (35, 90, 600), Cause.DISK: (35, 90, 600), Cause.UNKNOWN: (60, 600, 4)}
SLOW_PROBE_WAIT = (600, 3600, 8)
# How long a launch as large as a refused one has to wait.
HOLD, SLOW_HOLD = (60, 1800), (900, 4 * 3600)


def decide(circuit: Circuit, now: float, *, seed: str = "", turn: int = 0, least_wait: float = 0) -> Decision:
    """`seed` varies the jitter, and `turn` is how many other clusters probe before this one."""
    decision = _from_launches(circuit, now, seed, turn, least_wait)
    override = circuit.opened.latest
    if override and circuit.closed.last < override.time and now < override.until:
        return Decision(
            Phase.OVERRIDDEN, 0, override, override.time, outage=decision.outage, answered=decision.answered
        )
    return decision


def _from_launches(circuit: Circuit, now: float, seed: str, turn: int, least_wait: float) -> Decision:
    unknown_errors = len(_launches(circuit.unknown.after(now - LAPSE)))
    healthy = Decision(unknown_errors=unknown_errors, answered=_answered(circuit, inf))
    failure = failures(circuit)
    if failure.latest is None:
        return healthy
    refused, until = _hold(circuit, now)
    limited = replace(healthy, evidence=failure.latest, refused=refused, refused_until=until)

    if successes := circuit.success.after(failure.last):
        rounds = int(max(0, now - successes[0]) // ROUND)
        limits = [*ALLOWANCES[rounds:], *([refused // 2] if refused else [])]
        if not limits:
            return healthy
        return replace(limited, phase=Phase.RECOVERING, allowance=min(limits), since=successes[0])
    if now - failure.last > LAPSE and not refused:
        return healthy

    outage = Outage(outage_start(circuit), failure.last, failure.latest)
    wait = max(least_wait, _probe_wait(circuit, outage))
    jitter = 0.85 + 0.3 * crc32(f"{seed} {outage.last:.0f}".encode()) / 2**32
    next_probe = outage.last + round(wait * (jitter + turn))
    phase, allowance = (Phase.BLOCKED, 0) if now < next_probe else (Phase.PROBING, 1)
    return replace(
        limited,
        phase=phase,
        allowance=allowance,
        since=outage.start,
        next_probe=next_probe,
        outage=outage,
        answered=_answered(circuit, outage.start),
    )


def _probe_wait(circuit: Circuit, outage: Outage) -> float:
    # After a large launch is refused, a small one may well succeed, whatever the cause.
    cause = Cause.STOCKOUT if outage.last - circuit.refusal.last < BURST else outage.evidence.cause
    first, longest, growth = PROBE_WAITS.get(cause, SLOW_PROBE_WAIT)
    return min(longest, first + (outage.last - outage.start) / growth)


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
        if len(_launches([one for one in slots if earliest <= one <= slot])) >= RECURRING:
            run_ends = min([*circuit.success.after(end), *circuit.closed.after(end)], default=inf)
            return Track(circuit.unknown.latest, tuple(time for time in times if time <= run_ends))
    return Track()


def _slot(time: float) -> float:
    return time // FINEST_SLOT * FINEST_SLOT


def failing(circuit: Circuit) -> bool:
    """Whether a failure is still unanswered. In a tie the failure wins: part of that launch failed."""
    last = failures(circuit).last
    return last > 0 and last >= circuit.success.last


def _answered(circuit: Circuit, before: float) -> float | None:
    """When a success or `close` first followed the last failure before this time."""
    failed = [time for time in (circuit.failure | _recurring(circuit)).times if time < before]
    if not failed:
        return None
    return min([*circuit.success.after(max(failed)), *circuit.closed.after(max(failed))], default=None)


def outage_start(circuit: Circuit) -> float:
    """The first failure since the last success, or since the evidence last lapsed."""
    failure = failures(circuit)
    start = failure.last
    unanswered = [time for time in failure.after(circuit.closed.last) if time >= circuit.success.last]
    for time in reversed(unanswered):
        if start - time > LAPSE and start - failure.stands_for_until(time) > LAPSE:
            break
        start = time
    return start


def _launches(times: list[float]) -> list[float]:
    """One time for each launch, however many of its VMs failed and whoever saw them."""
    launches: list[float] = []
    for time in times:
        if not launches or time - launches[-1] >= BURST:
            launches.append(time)
    return launches


def _hold(circuit: Circuit, now: float) -> tuple[int, float] | tuple[None, None]:
    """The size of a refused launch that is not to be repeated yet, and until when."""
    refusal, last = circuit.refusal.latest, circuit.refusal.last
    if refusal is None or last <= circuit.closed.last:
        return None, None
    cured_by_waiting = refusal.cause in PROBE_WAITS
    if cured_by_waiting and circuit.failure.last - last >= BURST:
        return None, None  # A later probe failed too, so the launch's size was not the trouble.
    if not cured_by_waiting and refusal.cause not in (Cause.QUOTA, Cause.RESERVATION, Cause.NETWORK):
        return None, None
    shortest, longest = HOLD if cured_by_waiting else SLOW_HOLD
    age = last - min(circuit.refusal.after(max(circuit.closed.last, last - 2 * longest)))
    until = last + min(longest, shortest + age)
    return (refusal.size, until) if now < until else (None, None)


def combined(own: Circuit, pools: Sequence[Circuit]) -> Circuit:
    """A nodeset's circuit together with its pools', which count against it only when all are out."""
    last = failures(own).latest
    if failing(own) and last and last.cause is not Cause.STOCKOUT:
        return own  # Another nodeset's success says nothing about this one's quota or disks.
    return reduce(Circuit.__or__, [pool for pool in pools if not failing(pool)] or pools, own)


def _in_force(own: Circuit, pools: Sequence[Circuit], now: float) -> Circuit:
    """Google picks a zone with room, so a nodeset of several zones is as well off as the best of them."""

    def allowance(circuit: Circuit) -> float:
        allowed = decide(circuit, now).allowance
        return inf if allowed is None else allowed

    usable = [circuit for pool in pools if not failing(circuit := combined(own, [pool]))]
    return max(usable, key=allowance) if usable else combined(own, pools)


def decide_nodeset(
    cluster: str,
    nodeset: Nodeset,
    circuits: Mapping[CircuitKey, Circuit],
    now: float,
    *,
    sharers: Sequence[str] = (),
    least_wait: float = 0,
) -> Decision:
    """`sharers` are the other clusters whose jobs want the same pools. They probe in alphabetical turn."""
    own = _current(circuits.get(CircuitKey.of_nodeset(cluster, nodeset.name), Circuit()), now)
    pools = {key: circuits.get(key, Circuit()) for key in nodeset.pools.values()}
    circuit = _in_force(own, [_current(pool, now) for pool in pools.values()], now)
    last = failures(circuit).latest
    turn = 0
    if last and last.cause is Cause.STOCKOUT:
        turn = sorted({cluster, *sharers}, key=lambda name: (name <= last.cluster, name)).index(cluster)
    decision = decide(circuit, now, seed=f"{cluster} {nodeset.name}", turn=turn, least_wait=least_wait)
    return replace(
        decision,
        borrowed=decision.next_probe is not None and not failing(own),
        pools={key: decide(pool, now) for key, pool in pools.items()},
    )


def _current(circuit: Circuit, now: float) -> Circuit:
    """Without its failures, if they have lapsed. They would hide what other circuits know."""
    if 0 < circuit.unknown.last < now - LAPSE:
        circuit = replace(circuit, unknown=Track())
    lapsed = 0 < circuit.failure.last < now - LAPSE and not _hold(circuit, now)[0]
    return replace(circuit, failure=Track(), refusal=Track()) if lapsed else circuit
