"""The whole policy: from a circuit and the time, how many new VMs may be tried now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import reduce
from zlib import crc32

from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset, Time, Track, nodeset_key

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


class State(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half-open"


@dataclass(frozen=True)
class Decision:
    state: State = State.CLOSED
    allowance: int | None = None  # None is unlimited.
    evidence: Evidence | None = None
    since: Time | None = None
    next_probe: Time | None = None  # Set until a launch succeeds.
    refused: int | None = None  # Launches of this many VMs wait...
    refused_until: Time | None = None  # ...until then.
    borrowed: bool = False  # Only other nodesets have met the failure.
    unknown_errors: int = 0  # Lately, whether or not they opened the circuit.

    @property
    def limited(self) -> bool:
        return self.state is not State.CLOSED

    @property
    def out(self) -> bool:
        """Whether it is open, or waits for a probe to succeed."""
        return self.state is State.OPEN or self.next_probe is not None

    @property
    def probing(self) -> bool:
        return self.state is State.HALF_OPEN and self.next_probe is not None


def decide(circuit: Circuit, now: float, *, seed: str = "", turn: int = 0, least_wait: float = 0) -> Decision:
    """`seed` varies the jitter, and `turn` is how many other clusters probe before this one."""
    override = circuit.opened.latest
    if override and circuit.closed.last < override.time and now < override.until:
        return Decision(State.OPEN, 0, override, override.time)
    closed = Decision(unknown_errors=len(_launches(circuit.unknown.after(now - LAPSE))))
    failure = failures(circuit)
    if failure.latest is None:
        return closed
    refused, until = _hold(circuit, now)
    limited = replace(
        closed, state=State.HALF_OPEN, evidence=failure.latest, refused=refused, refused_until=until
    )
    ceiling = [refused // 2] if refused else []

    if successes := circuit.success.after(failure.last):
        rounds = int(max(0, now - successes[0]) // ROUND)
        limits = [*ALLOWANCES[rounds:], *ceiling]
        return replace(limited, allowance=min(limits), since=successes[0]) if limits else closed
    if now - failure.last > LAPSE and not refused:
        return closed

    since = outage_start(circuit)
    # After a large launch is refused, a small one may well succeed, whatever the cause.
    cause = Cause.STOCKOUT if failure.last - circuit.refusal.last < BURST else failure.latest.cause
    first, longest, growth = PROBE_WAITS.get(cause, SLOW_PROBE_WAIT)
    wait = max(least_wait, min(longest, first + (failure.last - since) / growth))
    jitter = 0.85 + 0.3 * crc32(f"{seed} {failure.last:.0f}".encode()) / 2**32
    next_probe = failure.last + round(wait * (jitter + turn))
    state, allowance = (State.OPEN, 0) if now < next_probe else (State.HALF_OPEN, 1)
    return replace(limited, state=state, allowance=allowance, since=since, next_probe=next_probe)


def failures(circuit: Circuit) -> Track:
    """The failures that count: none that an operator dismissed, and unknown errors only if they recur."""
    found, unknown = circuit.failure, circuit.unknown
    lately = max(circuit.closed.last, min(circuit.success.last, unknown.last - RECURRING_WITHIN))
    if len(_launches(unknown.after(lately))) >= RECURRING:
        found |= unknown
    return found if found.last > circuit.closed.last else Track()


def failing(circuit: Circuit) -> bool:
    """Whether a failure is still unanswered. In a tie the failure wins: part of that launch failed."""
    last = failures(circuit).last
    return last > 0 and last >= circuit.success.last


def outage_start(circuit: Circuit) -> float:
    """The first failure since the last success, or since the evidence last lapsed."""
    failure = failures(circuit)
    start = failure.last
    for time in reversed(failure.after(max(circuit.success.last, circuit.closed.last))):
        # The track keeps a time for each hour of the last day, and then one for each day.
        if start - time > (2 * LAPSE if failure.last - start < 20 * 3600 else 2 * 86400):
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


def decide_nodeset(
    cluster: str,
    nodeset: Nodeset,
    circuits: Mapping[str, Circuit],
    now: float,
    *,
    sharers: Sequence[str] = (),
    least_wait: float = 0,
) -> Decision:
    """`sharers` are the other clusters whose jobs want the same pools. They probe in alphabetical turn."""
    keys = [nodeset_key(cluster, nodeset.name), *nodeset.pools.values()]
    own, *pools = (_current(circuits.get(key, Circuit()), now) for key in keys)
    circuit = combined(own, pools)
    last = failures(circuit).latest
    turn = 0
    if last and last.cause is Cause.STOCKOUT:
        turn = sorted({cluster, *sharers}, key=lambda name: (name <= last.cluster, name)).index(cluster)
    decision = decide(circuit, now, seed=f"{cluster} {nodeset.name}", turn=turn, least_wait=least_wait)
    return replace(decision, borrowed=decision.next_probe is not None and not failing(own))


def _current(circuit: Circuit, now: float) -> Circuit:
    """Without its failures, if they have lapsed. They would hide what other circuits know."""
    if 0 < circuit.unknown.last < now - LAPSE:
        circuit = replace(circuit, unknown=Track())
    lapsed = 0 < circuit.failure.last < now - LAPSE and not _hold(circuit, now)[0]
    return replace(circuit, failure=Track(), refusal=Track()) if lapsed else circuit
