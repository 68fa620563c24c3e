"""Where capacity is now, from all that the cloud has been told. The Console and `pools` both show this. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.keys import OUTSIDE, POOL, CircuitKey
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import Report
from capacity_circuit.tracks import outage_start

WARNING_LASTS = 600  # Seconds. Nothing says when other people's launches succeed again.
OUTSIDERS = "the audit log"  # Its entries do not always say whose launch it was.


class PoolState(NamedTuple):
    pool: str
    state: Literal["out", "recovering", "available"]
    since: float | None = None
    seen_by: str = ""


def warns(outside: Circuit, succeeded: float, now: float) -> bool:
    """`succeeded` is when a cluster last got a VM there."""
    return outside.failure.last > max(succeeded, now - WARNING_LASTS)


def pool_states(
    circuits: Mapping[CircuitKey, Circuit], reports: Iterable[Report], now: float
) -> list[PoolState]:
    """Where accounts of a pool differ, the worst stands."""
    found = [*_from_google(circuits, now), *(one for report in reports for one in _from_agent(report, now))]
    worst_first = sorted(
        found, key=lambda one: (["out", "recovering", "available"].index(one.state), one.pool, one.since or 0)
    )
    by_pool: dict[str, PoolState] = {}
    for one in worst_first:
        by_pool.setdefault(one.pool, one)
    return list(by_pool.values())


def _state(pool: CircuitKey, decision: Decision, cluster: str) -> PoolState:
    if decision.evidence is None or not decision.limited:
        return PoolState(pool.label, "available")
    return PoolState(
        pool.label,
        "recovering" if decision.phase is Phase.RECOVERING else "out",
        decision.since,
        f"cluster {decision.evidence.cluster or cluster}",
    )


def _from_google(circuits: Mapping[CircuitKey, Circuit], now: float) -> Iterator[PoolState]:
    for key, circuit in circuits.items():
        if key.kind == POOL:
            yield _state(key, decide(circuit, now), "")
        elif key.kind == OUTSIDE:
            # A pool's shape goes on to name its GPUs and local SSDs.
            its_pools = (f"{POOL} {key.label} ", f"{POOL} {key.label}+")
            successes = (one.success.last for name, one in circuits.items() if name.startswith(its_pools))
            if warns(circuit, max(successes, default=0), now):
                yield PoolState(key.label, "out", outage_start(circuit), OUTSIDERS)


def _from_agent(report: Report, now: float) -> Iterator[PoolState]:
    """A quota or an override is the nodeset's own matter, and says nothing of its pools."""
    for row in () if report.silent(now) else report.rows:
        for offering, decision in zip(
            row.offerings, [row.decision, *(one.decision for one in row.alternatives)], strict=True
        ):
            evidence = decision.evidence
            for zone, pool in offering.pools.items():
                if evidence and evidence.cause is Cause.STOCKOUT and evidence.zone in ("", zone):
                    yield _state(pool, decision, report.cluster)
                elif offering is row.nodeset and not decision.limited:
                    yield PoolState(pool.label, "available")
