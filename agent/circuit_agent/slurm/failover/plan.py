"""Failover's plan: from a snapshot and the decisions to the actions that close the gap. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from capacity_circuit.hostlist import ordered
from capacity_circuit.report import Row
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import explain, explain_alternatives
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Plan
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.actions import (
    BATCH,
    JOB_BATCH,
    MoveJobs,
    PowerDown,
    ResumeNodes,
    ReturnNodes,
    batches,
)
from circuit_agent.slurm.failover import bounces, tallies
from circuit_agent.slurm.failover.allowance import Allowance
from circuit_agent.slurm.failover.probes import probes
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.snapshot import Job, Nodes

# In seconds.
REQUEUE_SETTLE = 2  # A job relaunched sooner than this after its requeue can fail on a live node.
SUSPEND_SETTLE = 10  # The platform's suspend script has to finish before the node can be launched again.
DELAY_SETTLE = 15  # For this long after a requeue, the platform may still set the job's delay.
FAILURE_SETTLE = 3  # For this long after a failure, its jobs may still be on their way back to the queue.


def plan(situation: Situation) -> Plan:
    parts = _taking_turns([NodesetPlan(nodeset, situation) for nodeset in situation.nodesets])
    others, stand_aside = situation.kept_by_others, situation.site.platform.own_failover
    ours = {} if stand_aside else {part.name: part for part in parts if part.name not in others}

    # In this order: a job or a node that is freed before the exclusions goes straight back.
    # In a regional event there may not be time for all, so the nodesets that no job waits for come after the jobs.
    bounced_off = {name for _, bounce in situation.bounced.values() for name in bounce.nodesets}
    urgent = {name for name, part in ours.items() if part.waiting or name in bounced_off}
    actions = [action for name, part in ours.items() if name in urgent for action in part.reservations()]
    actions += _moves(ours, situation)
    actions += [action for name, part in ours.items() if name not in urgent for action in part.reservations()]
    actions += [action for part in ours.values() for action in part.returns()]
    actions += probes(ours, situation)
    wanted = {name for part in ours.values() for name in part.blocks}
    for name in exclusions.in_place(situation.snapshot):
        if name not in wanted and exclusions.nodeset_of(name) not in others:
            actions.append(exclusions.release(name))
    rows = [part.row(others.get(part.name)) for part in parts]
    gauges, again = list(tallies.gauges(ours, situation)), _again(parts, actions, situation)
    return Plan(actions, again, gauges=gauges, rows=rows, stranded=situation.stranded)


def _taking_turns(parts: Sequence["NodesetPlan"]) -> list["NodesetPlan"]:
    """Two jobs that try one quota together can each get half of it, fail, and come back together again.

    So the turn is with a launch that is under way, and otherwise with the nodeset that failed longest ago.
    """
    trying = [part for part in parts if part.quota and (part.creating or part.lets_job_probe)]
    turns: dict[str, str] = {}
    for part in sorted(trying, key=lambda part: (not part.creating, part.decision.next_probe or 0)):
        turns.setdefault(part.quota, part.name)
    return [
        part if turns.get(part.quota, part.name) == part.name else replace(part, waits_its_turn=True)
        for part in parts
    ]


def _moves(ours: Mapping[str, "NodesetPlan"], situation: Situation) -> Iterator[MoveJobs]:
    """Unless the nodeset is shut to a job, its delay stays: that is all that keeps it from failing in a loop."""
    snapshot, now = situation.snapshot, situation.now
    by_nodeset: dict[str, list[Job]] = defaultdict(list)
    for job, bounce in situation.bounced.values():
        parts = [ours.get(name) for name in bounce.nodesets]
        if all(
            part and part.shut and not bounces.keeps_delay(job, bounce, part.nodes, snapshot)
            for part in parts
        ):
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


def _again(parts: Sequence["NodesetPlan"], actions: Sequence[Action], situation: Situation) -> float:
    notes, now = situation.notes, situation.now
    just_bounced = any(now - job.submitted < DELAY_SETTLE for job, _ in situation.bounced.values())
    just_failed = any(now - notes.last_failure(name) < FAILURE_SETTLE for name in notes.failures)
    if just_bounced or just_failed or not all(action.routine for action in actions):
        return SOON
    limited = [part for part in parts if part.decision.limited]
    if (
        notes.failed_nodes
        or notes.cause_awaited
        or notes.spare_vms
        or any(part.wanted or part.allowance for part in limited)
    ):
        return ALERT
    return QUIET


@lru_cache(maxsize=512)
def _blocks(nodes: Nodes) -> list[Nodes]:
    return [frozenset(batch) for batch in batches(ordered(nodes), BATCH)]


@dataclass(frozen=True)
class NodesetPlan(Allowance):
    """One nodeset's part of the plan."""

    @property
    def shut(self) -> bool:
        return self.allowance == 0

    @cached_property
    def blocks(self) -> dict[str, Nodes]:
        """The excluded nodes, by reservation."""
        blocks = _blocks(self.nodeset.names) if self.excluded else []
        return {
            exclusions.reservation_name(self.name, n): some & self.excluded for n, some in enumerate(blocks)
        }

    def reservations(self) -> Iterator[Action]:
        site, comment = self.situation.site, ""
        if self.blocks and self.snapshot.settings.has_comments:
            row = self.row(None)
            text = [
                explain(self.nodeset, row.decision, lasting=True),
                *explain_alternatives(row, lasting=True),
            ]
            comment = exclusions.signed(" ".join(text), site.owner)
        for name, nodes in self.blocks.items():
            have = self.snapshot.reservations.get(name)
            yield from exclusions.exclude(name, nodes, comment, have, site.lease, self.now)

    def returns(self) -> Iterator[Action]:
        withdrawn, since = self.snapshot.withdrawn, self.situation.notes.failed_nodes
        rested = frozenset(node for node in self.resting if self.now - since[node] >= SUSPEND_SETTLE)
        yield from ReturnNodes.of(self.returnable - withdrawn, nodeset=self.name)
        yield from ResumeNodes.of(rested - withdrawn, nodeset=self.name)
        if self.unwanted_vms:
            yield from PowerDown.of(self.unwanted_vms & self.snapshot.idle, nodeset=self.name)

    def row(self, other_agent: str | None) -> Row:
        waiting = sum(want.number for want in self.waiting)
        excluded = 0 if self.situation.site.platform.own_failover else len(self.excluded)
        note = f"agent {other_agent} keeps this exclusion" if other_agent else self.note()
        choices, runs = self.situation.choices.get(self.name), self.situation.resume_program_runs
        alternatives = (
            choices.rows("" if runs else "Slurm is not running the resume program") if choices else ()
        )
        own = self.situation.by_circuit[self.name]
        return Row(self.nodeset, own, waiting, self.wanted, excluded, note, alternatives)
