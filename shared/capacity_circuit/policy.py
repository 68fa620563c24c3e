"""The whole policy: from a circuit and the time, how many new VMs may be tried now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf
from zlib import crc32

from capacity_circuit.decision import LIMITS, Decision, Outage, Phase
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Nodeset, Track
from capacity_circuit.tracks import (
    BURST,
    LAPSE,
    count_launches,
    failing,
    failures,
    first_answer,
    last_ending,
    outage_start,
)

# All times are in seconds.
AHEAD = 5  # Evidence that is dated further ahead than this is left until its time comes.
ROUND = 30  # Of the gradual return.
ALLOWANCES = (4, 16)  # One for each round after a success. The third has no limit.

# The first and the longest wait for a probe, and the seconds of outage that add one more to it.
PROBE_WAIT = (22, 75, 600)  # A probe that fails is free...
SILENT_PROBE_WAIT = (60, 600, 4)  # ...unless its VM is created, and never registers.
REGION_PROBE_WAIT = (22, 90, 30)  # Several zones that are out together tend to stay out.
LONGEST_WAIT = 105  # For a free probe, with its jitter and other clusters' turns.
JOB_PROBE_WAIT = 180  # The least wait when a user's job is the probe.

# The first and the longest wait of a launch as large as a refused one.
SHORTAGE_HOLD = (60, 1800)
LIMIT_HOLD = (900, 4 * 3600)  # While nothing has changed...
ROOM_MADE_HOLD = (60, 120)  # ...and once a VM has ended, when it is no longer than Slurm's own.
_STOCKOUTS = (Cause.STOCKOUT, Cause.DISK)  # Waiting cures these.


@dataclass(frozen=True)
class Circumstances:
    """What only a nodeset's own cluster knows."""

    # When the launches began whose VMs have not yet been created, and those that have not yet registered.
    creating: tuple[float, ...] = ()
    booting: tuple[float, ...] = ()
    vm_ended: float = 0  # When one of the cluster's VMs last did.
    reconfigured: float = 0  # When the platform's config last changed.
    region_out: bool = False  # Its latest request was for other zones too, and none of them had room.


@dataclass(frozen=True)
class Prober:
    """Who is deciding. That changes when the next probe is, and how fast the return goes."""

    seed: str = ""  # Varies the jitter.
    turn: int = 0  # How many other clusters probe before this one.
    least_wait: float = 0
    circumstances: Circumstances = Circumstances()


ANYONE = Prober()


def decide(circuit: Circuit, now: float, prober: Prober = ANYONE) -> Decision:
    circuit = circuit.as_of(now + AHEAD)
    decision = _from_launches(circuit, now, prober, prober.circumstances.creating)
    if circuit.silent.latest:
        silent = _from_launches(circuit.registration, now, prober, prober.circumstances.booting)
        explained = circuit.silent.latest.cause is not Cause.UNKNOWN
        unknown_errors = decision.unknown_errors + (0 if explained else silent.unknown_errors)
        decision = replace(max(decision, silent, key=_strictness), unknown_errors=unknown_errors)
    override = circuit.opened.latest
    if override and circuit.closed.last < override.time and now < override.until:
        return Decision(
            Phase.OVERRIDDEN, 0, override, override.time, outage=decision.outage, answered=decision.answered
        )
    return decision


def _strictness(decision: Decision) -> tuple[float, float, float]:
    allowance = inf if decision.allowance is None else decision.allowance
    return decision.next_probe or 0, -allowance, decision.answered or 0


def _from_launches(circuit: Circuit, now: float, prober: Prober, outstanding: Sequence[float]) -> Decision:
    unknown_errors = count_launches(circuit.unknown.after(now - LAPSE))
    healthy = Decision(unknown_errors=unknown_errors, answered=last_ending(circuit))
    failure = failures(circuit)
    if failure.latest is None:
        return healthy
    refused, until = _hold(circuit, now, prober.circumstances)
    limited = replace(healthy, evidence=failure.latest, refused=refused, refused_until=until)

    if recovered := first_answer(circuit, failure.last):
        # A round is over only when its launches have been answered: one can take minutes to fail.
        answered_until = min([now, *(began for began in outstanding if began >= recovered)])
        rounds = int(max(0, answered_until - recovered) // ROUND)
        limits = [*ALLOWANCES[rounds:], *([refused // 2] if refused else [])]
        if not limits:
            return healthy
        return replace(limited, phase=Phase.RECOVERING, allowance=min(limits), since=recovered)
    if now - failure.last > LAPSE and not refused:
        return healthy

    outage = Outage(outage_start(circuit), failure.last, failure.latest)
    next_probe = outage.last + round(_probe_wait(outage, prober))
    phase, allowance = (Phase.BLOCKED, 0) if now < next_probe else (Phase.PROBING, 1)
    return replace(
        limited,
        phase=phase,
        allowance=allowance,
        since=outage.start,
        next_probe=next_probe,
        outage=outage,
        answered=last_ending(circuit, outage.start),
    )


def _probe_wait(outage: Outage, prober: Prober) -> float:
    """From the outage's latest failure."""
    free_probe = REGION_PROBE_WAIT if prober.circumstances.region_out else PROBE_WAIT
    first, longest, growth = SILENT_PROBE_WAIT if outage.silent else free_probe
    wait = min(longest, first + (outage.last - outage.start) / growth)
    jitter = 0.85 + 0.3 * crc32(f"{prober.seed} {outage.last:.0f}".encode()) / 2**32
    if prober.least_wait:
        return max(prober.least_wait, wait) * (jitter + prober.turn)
    wait = wait * jitter if outage.silent else min(LONGEST_WAIT, wait * (jitter + prober.turn))
    vm_ended = prober.circumstances.vm_ended if outage.at_limit else 0
    changes = [
        time - outage.last for time in (vm_ended, prober.circumstances.reconfigured) if time > outage.last
    ]
    return max(BURST, min([wait, *changes]))


def _hold(
    circuit: Circuit, now: float, circumstances: Circumstances
) -> tuple[int, float] | tuple[None, None]:
    """The size of a refused launch that is not to be repeated yet, and until when."""
    refusal, last = circuit.refusal.latest, circuit.refusal.last
    if refusal is None or last <= circuit.closed.last or refusal.cause not in (*_STOCKOUTS, *LIMITS):
        return None, None
    if refusal.cause in _STOCKOUTS and circuit.failure.last - last >= BURST:
        return None, None  # A later probe failed too, so the launch's size was not the trouble.
    room_made = max(circumstances.vm_ended, circumstances.reconfigured) > last
    at_limit = ROOM_MADE_HOLD if room_made else LIMIT_HOLD
    shortest, longest = at_limit if refusal.cause in LIMITS else SHORTAGE_HOLD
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
    usable = [circuit for pool in pools if not failing(circuit := combined(own, [pool]))]
    if len(usable) < 2:
        return usable[0] if usable else combined(own, pools)
    return min(usable, key=lambda circuit: _strictness(decide(circuit, now)))


def decide_nodeset(
    cluster: str,
    nodeset: Nodeset,
    circuits: Mapping[CircuitKey, Circuit],
    now: float,
    *,
    sharers: Sequence[str] = (),
    least_wait: float = 0,
    circumstances: Circumstances = ANYONE.circumstances,
) -> Decision:
    """`sharers` are the other clusters whose jobs want the same pools. They probe in alphabetical turn."""
    own = _current(circuits.get(CircuitKey.of_nodeset(cluster, nodeset.name), Circuit()), now)
    pools = {key: circuits.get(key, Circuit()) for key in nodeset.pools.values()}
    circuit = _in_force(own, [_current(pool, now) for pool in pools.values()], now)
    last = failures(circuit).latest
    turn = 0
    if last and last.cause is Cause.STOCKOUT:
        turn = sorted({cluster, *sharers}, key=lambda name: (name <= last.cluster, name)).index(cluster)
    decision = decide(circuit, now, Prober(f"{cluster} {nodeset.name}", turn, least_wait, circumstances))
    return replace(
        decision,
        borrowed=decision.next_probe is not None and not failing(own) and not failing(own.registration),
        pools={key: decide(pool, now) for key, pool in pools.items()},
    )


def _current(circuit: Circuit, now: float) -> Circuit:
    """Without its failures, if they have lapsed. They would hide what other circuits know."""
    circuit = circuit.as_of(now + AHEAD)
    if 0 < circuit.unknown.last < now - LAPSE:
        circuit = replace(circuit, unknown=Track())
    lapsed = 0 < circuit.failure.last < now - LAPSE and not _hold(circuit, now, Circumstances())[0]
    return replace(circuit, failure=Track(), refusal=Track()) if lapsed else circuit
