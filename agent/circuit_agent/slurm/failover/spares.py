"""Spare VMs: a probe's, and those that a partly failed launch left behind."""

from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage
from circuit_agent.slurm.snapshot import Nodes

# In seconds.
OFFER = 75  # A spare VM waits this long for a job that could take it, which covers a gradual return...
KEEP = 150  # ...and this long for one that is held back.


def spares(facts: Facts) -> dict[str, Launch]:
    ledger = facts.situation.ledger
    return dict(ledger.of(facts.nodes & ledger.spare))


def unwanted(facts: Facts) -> Nodes:
    """Those that no job will take."""
    return frozenset(
        node
        for node, spare in spares(facts).items()
        if spare.purpose is Purpose.TRIAL
        or not any(node in want.usable and _would_take(want, spare, facts) for want in facts.waiting)
    )


def unanswered(facts: Facts) -> Nodes:
    """An alternative, or another cluster's success, can open the nodeset during a probe. A job would fail with that.

    Without the hook, nothing may say that a probe has its VM until that registers.
    """
    hooked = facts.situation.picture.hooked(facts.name)
    return frozenset(node for node, spare in spares(facts).items() if hooked and not spare.created)


def _would_take(want: Want, spare: Launch, facts: Facts) -> bool:
    situation = facts.situation
    if want.size > 1 and facts.nodeset.placement and (want.exclusive or situation.picture.hooked(facts.name)):
        return False  # This VM is not in the placement group that the job's others would be in.
    booted = spare.since if spare.stage is Stage.UP else situation.now
    may_start = max(booted, want.eligible, (facts.decision.refused_until or 0) if facts.refused(want) else 0)
    return may_start <= booted + KEEP and situation.now < may_start + OFFER
