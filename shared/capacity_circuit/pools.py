"""Where capacity is now, from all that the cloud has been told. The Console and `pools` both show this. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.keys import OUTSIDE, POOL, CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset
from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.tracks import outage_start

WARNING_LASTS = 600  # Seconds. Nothing says when other people's launches succeed again.
OUTSIDERS = "the audit log"  # Its entries do not always say whose launch it was.

Standing = Literal["out", "recovering", "available", "unknown"]
_WORST_FIRST: list[Standing] = ["out", "recovering", "available", "unknown"]


class PoolState(NamedTuple):
    pool: str
    state: Standing
    since: float | None = None  # If it is out or recovering.
    seen_by: str = ""  # Likewise.
    last_worked: float | None = None
    worked_for: str = ""
    last_failed: float | None = None
    failed_for: str = ""
    zones_with_room: tuple[str, ...] = ()  # As Google said at that failure.


class _Sighting(NamedTuple):
    """One witness's account of a pool."""

    by: str = ""
    worked: float = 0
    failed: float = 0
    zones_with_room: tuple[str, ...] = ()
    state: Standing = "unknown"
    since: float | None = None


Sightings = Iterator[tuple[str, _Sighting]]


def warns(outside: Circuit, succeeded: float, now: float) -> bool:
    """`succeeded` is when a cluster last got a VM there."""
    return outside.failure.last > max(succeeded, now - WARNING_LASTS)


def pool_states(
    circuits: Mapping[CircuitKey, Circuit], reports: Iterable[Report], now: float
) -> list[PoolState]:
    """One for each pool, the worst first."""
    by_pool = defaultdict(list)
    of_agents = (found for report in reports for found in _from_agent(report, circuits, now))
    for pool, sighting in (*_from_google(circuits, now), *of_agents):
        by_pool[pool].append(sighting)
    for key, circuit in circuits.items():
        if key.kind == OUTSIDE and circuit.failure.latest:
            # A pool's name goes on to give its GPUs, and how it is bought. Other people's entries say neither.
            its_pools = [pool for pool in by_pool if pool.startswith((f"{key.label} ", f"{key.label}+"))]
            state: Standing = "out" if warns(circuit, 0, now) else "unknown"
            sighting = _failure(circuit.failure.latest, OUTSIDERS)._replace(
                state=state, since=outage_start(circuit)
            )
            for pool in its_pools or [key.label]:
                by_pool[pool].append(sighting)
    states = [_summed_up(pool, sightings) for pool, sightings in by_pool.items()]
    return sorted(states, key=lambda state: (_WORST_FIRST.index(state.state), state.pool))


def _summed_up(pool: str, sightings: Sequence[_Sighting]) -> PoolState:
    """A pool is out only if nobody has had a VM of it since it failed, and available only if somebody has."""
    worked = max(sightings, key=lambda sighting: sighting.worked)
    failed = max(sightings, key=lambda sighting: (sighting.failed, sighting.zones_with_room))
    works = worked.worked > failed.failed
    found = PoolState(pool, "available" if works else "unknown")
    if worked.worked:
        found = found._replace(last_worked=worked.worked, worked_for=worked.by)
    if failed.failed:
        found = found._replace(
            last_failed=failed.failed, failed_for=failed.by, zones_with_room=failed.zones_with_room
        )
    short = [sighting for sighting in sightings if sighting.state == ("recovering" if works else "out")]
    if first := min(short, key=lambda sighting: sighting.since or 0, default=None):
        found = found._replace(state=first.state, since=first.since, seen_by=first.by)
    return found


def _failure(evidence: Evidence, by: str) -> _Sighting:
    return _Sighting(by, failed=evidence.time, zones_with_room=evidence.zones_available)


def _of_decision(decision: Decision, evidence: Evidence, cluster: str) -> _Sighting:
    sighting = _failure(evidence, f"cluster {evidence.cluster or cluster}")._replace(since=decision.since)
    if decision.phase is Phase.RECOVERING:
        return sighting._replace(state="recovering", worked=decision.since or 0)
    return sighting._replace(state="out" if decision.out else "unknown")


def _of_circuit(circuit: Circuit, zones: Sequence[str], cluster: str) -> Iterator[_Sighting]:
    """Only evidence that names one of these zones counts."""
    success, failure = circuit.success.latest, circuit.failure.latest
    if success and success.zone in zones:
        yield _Sighting(f"cluster {success.cluster or cluster}", worked=success.time)
    if failure and failure.cause is Cause.STOCKOUT and failure.zone in zones:
        yield _failure(failure, f"cluster {failure.cluster or cluster}")


def _from_google(circuits: Mapping[CircuitKey, Circuit], now: float) -> Sightings:
    for key, circuit in circuits.items():
        if key.kind == POOL:
            yield from (
                (key.label, found)
                for found in (_Sighting(), *_of_circuit(circuit, ("", key.label.split()[0]), ""))
            )
            if (decision := decide(circuit, now)).evidence:
                yield key.label, _of_decision(decision, decision.evidence, "")


def _from_agent(report: Report, circuits: Mapping[CircuitKey, Circuit], now: float) -> Sightings:
    for row in report.rows:
        own = circuits.get(CircuitKey.of_nodeset(report.cluster, row.nodeset.name), Circuit())
        for zone, pool in row.nodeset.pools.items():
            zones = (zone, "") if len(row.nodeset.zones) == 1 else (zone,)
            yield from (
                (pool.label, found) for found in (_Sighting(), *_of_circuit(own, zones, report.cluster))
            )
        for alternative in row.alternatives:
            if alternative.worked_at:
                worked = _Sighting(f"cluster {report.cluster}", worked=alternative.worked_at)
                yield from ((pool.label, worked) for pool in alternative.alternative.pools.values())
        if not report.silent(now):
            decisions = [row.decision, *(alternative.decision for alternative in row.alternatives)]
            for offering, decision in zip(row.offerings, decisions, strict=True):
                yield from _stockouts(offering, decision, report.cluster)


def _stockouts(offering: Nodeset, decision: Decision, cluster: str) -> Sightings:
    """A quota or an override is the nodeset's own matter, and says nothing of its pools."""
    evidence = decision.evidence
    for zone, pool in offering.pools.items():
        if evidence and evidence.cause is Cause.STOCKOUT and evidence.zone in ("", zone):
            yield pool.label, _of_decision(decision, evidence, cluster)
