"""Failover's plan: from a snapshot and the decisions to the actions that close the gap."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from capacity_circuit.hostlist import ordered
from capacity_circuit.report import Row
from circuit_agent.base.actions import Action
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Plan
from circuit_agent.slurm import exclusions, reservation_text, restrictions
from circuit_agent.slurm.actions import BATCH, JOB_BATCH, MoveJobs, PowerDown, batches
from circuit_agent.slurm.failover import away, bounces, off_limits, rows, spares, tallies, zones
from circuit_agent.slurm.failover.allowance import allowance, lets_job_probe
from circuit_agent.slurm.failover.excluded import excluded
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.notes import Bounce
from circuit_agent.slurm.failover.probes import probes
from circuit_agent.slurm.failover.returns import returns
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.failover.zones import Closed
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import Job, Nodes

# In seconds.
REQUEUE_SETTLE = 2  # A job relaunched sooner than this after its requeue can fail on a live node.
DELAY_SETTLE = 15  # For this long after a requeue, the platform may still set the job's delay.
OWN_REQUEUE_REST = 12  # Before a job that the agent has requeued is let try the same nodeset again.
FAILURE_SETTLE = 3  # For this long after a failure, its jobs may still be on their way back to the queue.


class Part(NamedTuple):
    """One nodeset's part of the plan."""

    facts: Facts
    allowance: int | None
    excluded: Nodes
    blocks: Mapping[str, Nodes]  # Those, by reservation.
    surplus: Nodes  # VMs to power down.
    off_limits: Mapping[Job, Nodes]  # Nodes that are open, but not to these jobs.
    row: Row


def plan(situation: Situation) -> Plan:
    everyone = [Facts(nodeset, situation) for nodeset in situation.nodesets]
    behind = _waiting_their_turn(everyone, situation)
    parts = {
        facts.name: _part(facts, allowance(facts, waits_its_turn=facts.name in behind)) for facts in everyone
    }
    ours = {name: part for name, part in parts.items() if name not in situation.kept_by_others}
    actions = list(_actions({} if situation.site.platform.own_failover else ours, behind, situation))
    return Plan(
        actions,
        _again(list(parts.values()), actions, situation),
        gauges=list(tallies.gauges(situation)),
        rows=[part.row for part in parts.values()],
        stranded=situation.stranded,
        spending=situation.spending,
    )


def _actions(parts: Mapping[str, Part], behind: set[str], situation: Situation) -> Iterator[Action]:
    """In this order: a job or a node that is freed before the exclusions goes straight back.

    In a regional event there may not be time for all, so the nodesets that no job waits for come after the jobs.
    """
    bounced_off = {name for _, bounce in situation.bounced.values() for name in bounce.nodesets}
    awaited = {name: part for name, part in parts.items() if part.facts.waiting or name in bounced_off}
    for part in awaited.values():
        yield from _reservations(part)
    yield from _restrictions(parts, situation)
    yield from _moves(parts, situation)
    yield from _after_preemptions(parts, situation)
    for name, part in parts.items():
        if name not in awaited:
            yield from _reservations(part)
    for name, part in parts.items():
        yield from returns(part.facts)
        yield from PowerDown.of(part.surplus, nodeset=name)
    shut = {name: part.excluded for name, part in parts.items()}
    yield from probes({name: part.facts for name, part in parts.items()}, shut, behind, situation)
    yield from _releases(parts, situation)


def _restrictions(parts: Mapping[str, Part], situation: Situation) -> Iterator[Action]:
    """Only an agent that keeps running restricts jobs, since it has to put that back."""
    picture = situation.picture
    wanted = (
        off_limits.wanted([part.off_limits for part in parts.values()], situation)
        if picture.listening
        else {}
    )
    if wanted or picture.restricted:
        yield from restrictions.changes(
            picture.snapshot.jobs, wanted, picture.restricted, situation.site.lease, picture.now
        )


def _releases(parts: Mapping[str, Part], situation: Situation) -> Iterator[Action]:
    wanted = {name for part in parts.values() for name in part.blocks}
    for name in exclusions.in_place(situation.snapshot):
        if name not in wanted and exclusions.nodeset_of(name) not in situation.kept_by_others:
            yield exclusions.release(name)


def _waiting_their_turn(everyone: Sequence[Facts], situation: Situation) -> set[str]:
    """Two jobs that try one quota together can each get half of it, fail, and come back together again.

    So the turn is with a launch that is under way, and otherwise with the nodeset that failed longest ago.
    """
    at_quota, asked = [facts for facts in everyone if facts.quota], situation.ledger.at(Stage.ASKED)
    trying = [facts for facts in at_quota if not facts.nodes.isdisjoint(asked) or lets_job_probe(facts)]
    turns: dict[str, str] = {}
    for facts in sorted(
        trying, key=lambda facts: (facts.nodes.isdisjoint(asked), facts.decision.next_probe or 0)
    ):
        turns.setdefault(facts.quota, facts.name)
    return {facts.name for facts in at_quota if turns.get(facts.quota, facts.name) != facts.name}


def _part(facts: Facts, allowed: int | None) -> Part:
    situation, by_job = facts.situation, off_limits.off_limits(facts, open_to_launches=allowed != 0)
    closed = away.closed(facts, by_job)
    kept = _on_trial(facts) | closed | zones.closed(facts, closed.nodes)
    nodes, unwanted = excluded(facts, allowed) | kept.nodes, spares.unwanted(facts)
    blocks = enumerate(_blocks(facts.nodeset.names) if nodes else [])
    other_agent = situation.kept_by_others.get(facts.name)
    return Part(
        facts,
        allowed,
        nodes,
        {exclusions.reservation_name(facts.name, number): block & nodes for number, block in blocks},
        (unwanted & situation.snapshot.idle) | kept.surplus,
        by_job,
        rows.row(
            facts, len(nodes), f"agent {other_agent} keeps this exclusion" if other_agent else kept.note
        ),
    )


def _on_trial(facts: Facts) -> Closed:
    trials = facts.situation.ledger.trials.values()
    nodes = facts.nodes.intersection(trial.node for trial in trials if trial.passed is None)
    return Closed(nodes, note="`try` is proving its alternatives") if nodes else Closed()


@lru_cache(maxsize=512)
def _blocks(nodes: Nodes) -> list[Nodes]:
    return [frozenset(batch) for batch in batches(ordered(nodes), BATCH)]


def _reservations(part: Part) -> Iterator[Action]:
    situation, row, comment = part.facts.situation, part.row, ""
    if part.blocks and situation.snapshot.settings.has_comments:
        comment = str(reservation_text.describe(row, situation.site.owner))
    for name, nodes in part.blocks.items():
        have = situation.snapshot.reservations.get(name)
        yield from exclusions.exclude(name, nodes, comment, have, situation.site.lease, situation.now)


def _shut_to(job: Job, bounce: Bounce, part: Part | None) -> bool:
    if part is None:
        return False
    picture = part.facts.situation.picture
    kept_off = job.id in picture.restricted and part.facts.launchable <= picture.restricted[job.id].nodes
    shut = part.allowance == 0 or kept_off or _rested_after_our_requeue(job, part.facts)
    return shut and not bounces.keeps_delay(job, bounce, part.facts.nodes, picture.snapshot)


def _rested_after_our_requeue(job: Job, facts: Facts) -> bool:
    """An alternative or a redeploy has opened the nodeset to it again.

    No node failed under it, and a delay would lose it its turn.
    """
    picture = facts.situation.picture
    denial = picture.ledger.denials.get(job.id)
    by_us = denial is not None and facts.name not in denial.bounced
    return by_us and picture.now - job.submitted >= OWN_REQUEUE_REST


def _moves(parts: Mapping[str, Part], situation: Situation) -> Iterator[MoveJobs]:
    """Unless the nodeset is shut to a job, its delay stays: that is all that keeps it from failing in a loop."""
    snapshot, now = situation.snapshot, situation.now
    by_nodeset: dict[str, list[Job]] = defaultdict(list)
    for job, bounce in situation.bounced.values():
        if all(_shut_to(job, bounce, parts.get(name)) for name in bounce.nodesets):
            by_nodeset[bounce.nodesets[0]].append(job)
    for name, jobs in by_nodeset.items():
        due = [
            job
            for job in bounces.with_siblings(jobs, snapshot)
            if bounces.delayed(job, snapshot, situation.site.platform, now)
            and now >= job.submitted + REQUEUE_SETTLE
        ]
        # For the history, a job counts once, and only if it has somewhere to go.
        new = [job for job in due if job.id not in situation.notes.moved_jobs]
        moved = sum(not situation.dead_ends.issuperset(job.partitions.split(",")) for job in new)
        for number, batch in enumerate(batches([job.id for job in due], JOB_BATCH)):
            yield MoveJobs(batch, 0 if number else moved, nodeset=name)


def _after_preemptions(parts: Mapping[str, Part], situation: Situation) -> Iterator[MoveJobs]:
    """A preempted job cannot fail in a loop, since each of its runs has had a VM."""
    snapshot, now, by_nodeset = situation.snapshot, situation.now, defaultdict(list)
    for job, node in situation.preempted.items():
        nodeset = situation.picture.nodeset_of(node)
        if nodeset and nodeset.name in parts and now >= job.submitted + REQUEUE_SETTLE:
            by_nodeset[nodeset.name].append(job)
    for name, jobs in by_nodeset.items():
        due = [
            job.id
            for job in bounces.with_siblings(jobs, snapshot)
            if bounces.delayed(job, snapshot, situation.site.platform, now)
        ]
        yield from (MoveJobs(batch, 0, nodeset=name) for batch in batches(due, JOB_BATCH))


def _just_requeued(situation: Situation) -> bool:
    requeued = [*situation.preempted, *(job for job, _ in situation.bounced.values())]
    return any(situation.now - job.submitted < DELAY_SETTLE for job in requeued)


def _again(parts: Sequence[Part], actions: Sequence[Action], situation: Situation) -> float:
    notes, now = situation.notes, situation.now
    just_failed = any(now - notes.last_failure(name) < FAILURE_SETTLE for name in notes.failures)
    if _just_requeued(situation) or just_failed or not all(action.routine for action in actions):
        return SOON
    ledger = situation.ledger
    unfinished = ledger.at(Stage.FAILED) or ledger.summary.cause_awaited or ledger.spare
    # Nodes that are excluded with no limit are closed to some jobs, and the next job may have to change that.
    changeable = any(
        (part.facts.wanted or part.allowance) if part.facts.decision.limited else part.blocks
        for part in parts
    )
    return ALERT if unfinished or changeable or situation.picture.restricted else QUIET
