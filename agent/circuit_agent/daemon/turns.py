"""Probes belong to pools. The nodesets that are out of one pool take turns to test it, at the pace of one. Pure.

A VM that any of them gets is evidence for the pool, and so ends the others' outages too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import nodeset_named
from capacity_circuit.policy import LONGEST_WAIT, Circumstances

# In seconds.
TURN = 8  # If the nodeset whose turn it is has launched nothing by then, it is the next one's too.
ANSWER_TAKES = 30  # At most, for a stockout.


def in_turn(
    decisions: Mapping[str, Decision],
    offerings: Iterable[Nodeset],
    circumstances: Mapping[str, Circumstances],
    wanted: Collection[str],
    now: float,
) -> dict[str, Decision]:
    """`wanted` are the nodesets that jobs wait for. No other takes up a turn."""
    by_pool = defaultdict(list)
    for offering in offerings:
        if offering.pools and (failed := _last_stockout(decisions[offering.name])):
            by_pool[tuple(offering.pools.values())].append((failed, offering.name))
    paced = dict(decisions)
    for sharers in (sorted(sharers) for sharers in by_pool.values() if len(sharers) > 1):
        failed, latest = sharers[-1]
        under_way = [
            began for _, name in sharers for began in circumstances.get(name, Circumstances()).creating
        ]
        due = max([decisions[latest].next_probe or 0, *(began + ANSWER_TAKES for began in under_way)])
        last_turn = max(decisions[latest].next_probe or 0, failed + LONGEST_WAIT)
        for _, name in sharers:
            paced[name] = _probed_at(min(due, last_turn), decisions[name], now)
            if nodeset_named(name) in wanted:
                due += TURN
    return paced


def _last_stockout(decision: Decision) -> float:
    """Of one VM. A larger launch that failed says nothing of what another nodeset's probe would find."""
    outage = decision.outage
    if not (outage and decision.next_probe) or outage.evidence.size > 1:
        return 0
    return outage.last if outage.evidence.cause is Cause.STOCKOUT else 0


def _probed_at(time: float, decision: Decision, now: float) -> Decision:
    phase, allowance = (Phase.BLOCKED, 0) if now < time else (Phase.PROBING, 1)
    return replace(decision, phase=phase, allowance=allowance, next_probe=time)
