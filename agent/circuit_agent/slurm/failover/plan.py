"""Failover's plan: from a snapshot and the decisions to the actions that close the gap. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import explain
from circuit_agent.base.reconciler import ALERT, QUIET, SOON, Plan
from circuit_agent.slurm import demand, exclusions
from circuit_agent.slurm.actions import (
    BATCH,
    JOB_BATCH,
    MoveJobs,
    PowerDown,
    Probe,
    ResumeNodes,
    ReturnNodes,
    batches,
)
from circuit_agent.slurm.failover import bounces
from circuit_agent.slurm.failover.allowance import Allowance
from circuit_agent.slurm.failover.facts import Site
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.snapshot import Nodes, Snapshot, union

REQUEUE_SETTLE = 2  # A job relaunched sooner than this after its requeue can fail on a live node.
SUSPEND_SETTLE = 10  # The platform's suspend script has to finish before the node can be launched again.
PROBE_GAP = 25  # The least time between probes, for when a failed one leaves no evidence.
PROBE_TIMEOUT = 180  # After this another node is tried, and Slurm's ResumeTimeout ends the first.
DELAY_SETTLE = 15  # For this long after a requeue, the platform may still set the job's delay.
RETURN_WATCH = 60  # For this long after a failure, its nodes' return is worth frequent passes.


def plan(
    snapshot: Snapshot,
    notes: FailoverNotes,
    nodesets: Sequence[Nodeset],
    decisions: Mapping[str, Decision],
    site: Site,
    now: float,
) -> Plan:
    out = union(one.names for one in nodesets if decisions[one.name].out)
    dead_ends = {name for name, nodes in snapshot.partitions.items() if out and nodes <= out}
    queue, other_agents = demand.Queue(snapshot.jobs), _kept_by_others(snapshot, site, now)
    parts = [
        NodesetPlan(one, snapshot, notes, queue, site, now, decisions[one.name], dead_ends)
        for one in nodesets
    ]
    ours = [] if site.platform.own_failover else [part for part in parts if part.name not in other_agents]

    todo: list[Action] = []
    for part in ours:
        # In this order: a job or a node that is freed before the exclusion goes straight back.
        todo += [*part.reservations(), *part.moves(), *part.returns(), *part.probes()]
    wanted = {name for part in ours for name in part.blocks}
    for name in exclusions.in_place(snapshot):
        if name not in wanted and exclusions.nodeset_of(name) not in other_agents:
            todo.append(exclusions.release(name))
    rows = [part.row(other_agents.get(part.name)) for part in parts]
    return Plan(todo, _again(parts, todo, notes, now), rows=rows, stranded=sorted(dead_ends))


def _kept_by_others(snapshot: Snapshot, site: Site, now: float) -> dict[str, str]:
    """The nodesets whose exclusion another agent is keeping up, and that agent."""
    return {
        exclusions.nodeset_of(name): owner
        for name, one in exclusions.in_place(snapshot).items()
        if (owner := exclusions.unsigned(one.comment)[1]) not in ("", site.owner)
        and one.lapses - now > site.lease / 3
    }


def _again(parts: Sequence["NodesetPlan"], todo: Sequence[Action], notes: FailoverNotes, now: float) -> float:
    limited = [part for part in parts if part.decision.limited]
    unsettled = any(now - job.submitted < DELAY_SETTLE for part in limited for job in part.bounced)
    if unsettled or not all(action.routine for action in todo):
        return SOON
    returning = any(now - time < RETURN_WATCH for time in notes.failed_nodes.values())
    if returning or notes.probe_nodes or any(part.wanted or part.allowance for part in limited):
        return ALERT
    return QUIET


@lru_cache(maxsize=512)
def _blocks(nodes: Nodes) -> list[Nodes]:
    return [frozenset(batch) for batch in batches(ordered(nodes), BATCH)]


@dataclass(frozen=True)
class NodesetPlan(Allowance):
    """One nodeset's part of the plan."""

    @cached_property
    def blocks(self) -> dict[str, Nodes]:
        """The excluded nodes, by reservation."""
        blocks = _blocks(self.nodeset.names) if self.excluded else []
        return {
            exclusions.reservation_name(self.name, n): some & self.excluded for n, some in enumerate(blocks)
        }

    def reservations(self) -> Iterator[Action]:
        comment = ""
        if self.blocks and self.snapshot.settings.has_comments:
            comment = exclusions.signed(explain(self.name, self.decision), self.site.owner)
        for name, nodes in self.blocks.items():
            have = self.snapshot.reservations.get(name)
            yield from exclusions.exclude(name, nodes, comment, have, self.site.lease, self.now)

    def moves(self) -> Iterator[Action]:
        """With the circuit closed the delay stays: it is all that keeps the job from failing in a loop."""
        if self.decision.limited:
            due = [
                job
                for job in bounces.with_siblings(self.bounced, self.snapshot)
                if bounces.delayed(job, self.snapshot, self.site.platform, self.now)
                and self.now >= job.submitted + REQUEUE_SETTLE
            ]
            # For the report, a job counts once, and only if it has somewhere to go.
            new = [job for job in due if job.id not in self.notes.moved_jobs]
            moved = sum(not self.dead_ends.issuperset(job.partitions.split(",")) for job in new)
            for number, batch in enumerate(batches([job.id for job in due], JOB_BATCH)):
                yield MoveJobs(batch, 0 if number else moved, nodeset=self.name)

    def returns(self) -> Iterator[Action]:
        contested = self.snapshot.withdrawn
        since = self.notes.failed_nodes
        rested = {node for node in self.resting if self.now - since.get(node, self.now) >= SUSPEND_SETTLE}
        yield from ReturnNodes.of(self.failed - contested, nodeset=self.name)
        yield from ResumeNodes.of(rested - contested, nodeset=self.name)

    def probes(self) -> Iterator[Action]:
        spent = (self.spare_probes & self.snapshot.warm) - self.snapshot.having("power_down")
        yield from PowerDown.of(spent, nodeset=self.name)
        if not (self.decision.probing and self.site.jobless_probes and self.wanted) or self.allowance:
            return
        flying = [
            one.launched + PROBE_TIMEOUT for node, one in self.notes.probe_nodes.items() if node in self.nodes
        ]
        if self.now >= max([self.notes.last_probe_times.get(self.name, 0) + PROBE_GAP, *flying]):
            candidates = ordered(self.launchable)
            yield from Probe.of(sorted(candidates, key=self._cost)[:1], nodeset=self.name)

    def _cost(self, node: str) -> tuple[bool, bool]:
        """Best is a node with nobody's old reason on it, and that may be powered down again."""
        reason = self.snapshot.reason(node)
        return bool(reason) and not self.site.platform.from_launch(reason), node in self.snapshot.static

    def row(self, other_agent: str | None) -> Row:
        waiting = sum(job.number for job in self.waiting)
        excluded = 0 if self.site.platform.own_failover else len(self.excluded)
        note = f"agent {other_agent} keeps this exclusion" if other_agent else self.note()
        return Row(self.nodeset, self.decision, waiting, self.wanted, excluded, note)
