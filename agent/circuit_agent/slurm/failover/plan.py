"""The whole Slurm plan: from a snapshot and the decisions to the actions that close the gap. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Row
from circuit_agent.base.explain import explain
from circuit_agent.base.scheduler import ALERT, QUIET, SOON, Action, Plan
from circuit_agent.slurm import actions
from circuit_agent.slurm.failover import jobs
from circuit_agent.slurm.failover.facts import NodesetFacts, Site
from circuit_agent.slurm.failover.notes import Memory
from circuit_agent.slurm.snapshot import Job, Nodes, Snapshot, names, union

REQUEUE_SETTLE = 2  # A job relaunched sooner than this after its requeue can fail on a live node.
SUSPEND_SETTLE = 10  # The platform's suspend script has to finish before the node can be launched again.
PROBE_GAP = 25  # The least time between probes, for when a failed one leaves no evidence.
PROBE_TIMEOUT = 180  # After this another node is tried, and Slurm's ResumeTimeout ends the first.
PROBE_OFFER = 30  # How long a probe's VM waits for the job that it suits.


def plan(
    snapshot: Snapshot,
    memory: Memory,
    nodesets: Sequence[Nodeset],
    decisions: Mapping[str, Decision],
    site: Site,
    now: float,
) -> Plan:
    out = union(one.names for one in nodesets if decisions[one.name].out)
    dead_ends = {name for name, nodes in snapshot.partitions.items() if out and nodes <= out}
    queue, other_agents = jobs.Queue(snapshot.jobs), _kept_by_others(snapshot, site, now)
    parts = [
        NodesetPlan(one, snapshot, memory, queue, site, now, decisions[one.name], dead_ends)
        for one in nodesets
    ]
    ours = [] if site.platform.own_failover else [part for part in parts if part.name not in other_agents]

    todo: list[Action] = []
    for node, reason in memory.lost_drains.items():
        if node not in snapshot.withdrawn:
            todo += actions.set_reason("drain again", [node], reason, drain=True)
    for part in ours:
        # In this order: a job or a node that is freed before the exclusion goes straight back.
        todo += [*part.exclusions(), *part.moves(), *part.returns(), *part.probes()]
    wanted = {name for part in ours for name in part.blocks}
    for name in actions.exclusions(snapshot):
        if name not in wanted and actions.nodeset_of(name) not in other_agents:
            todo.append(actions.release(name))
    rows = [part.row(other_agents.get(part.name)) for part in parts]
    return Plan(todo, rows, sorted(dead_ends), _again(parts, todo, memory, now))


def _kept_by_others(snapshot: Snapshot, site: Site, now: float) -> dict[str, str]:
    """The nodesets whose exclusion another agent is keeping up, and that agent."""
    return {
        actions.nodeset_of(name): owner
        for name, one in actions.exclusions(snapshot).items()
        if (owner := actions.unsigned(one.comment)[1]) not in ("", site.owner)
        and one.lapses - now > site.lease / 3
    }


def _again(parts: Sequence["NodesetPlan"], todo: Sequence[Action], memory: Memory, now: float) -> float:
    limited = [part for part in parts if part.decision.limited]
    # A delay can still be set, or reset, for a while after the requeue.
    unsettled = any(now - job.submitted < 15 for part in limited for job in part.bounced)
    if unsettled or memory.touched or any(action.verb != "renew" for action in todo):
        return SOON
    returning = any(now - time < 60 for time in memory.failed.values())
    if returning or memory.probes or any(part.wanted or part.allowance for part in limited):
        return ALERT
    return QUIET


@lru_cache(maxsize=512)
def _blocks(nodes: Nodes) -> list[Nodes]:
    return [frozenset(batch) for batch in actions.batches(ordered(nodes), actions.BATCH)]


@dataclass(frozen=True)
class NodesetPlan(NodesetFacts):
    """One nodeset's part of the plan."""

    decision: Decision
    dead_ends: set[str]  # Partitions whose every node is in a nodeset that is out.

    @cached_property
    def admissible(self) -> list[Job]:
        """The waiting jobs, but for those as large as a launch that was just refused."""
        refused = self.decision.refused
        return [job for job in self.waiting if job.size < refused] if refused else self.waiting

    @cached_property
    def spare_probes(self) -> Nodes:
        """Probe VMs that no job will take. One that is in no placement group suits only a one-node job."""
        suits = any(job.size == 1 or not self.nodeset.placement for job in self.admissible)
        probes = ((node, probe) for node, probe in self.memory.probes.items() if node in self.nodes)
        return frozenset(
            node for node, probe in probes if not suits or 0 < probe.booted < self.now - PROBE_OFFER
        )

    @cached_property
    def last_resort(self) -> bool:
        """Another's evidence never takes a partition's last nodeset."""
        if not self.decision.borrowed or not (dead_ends := self.partitions & self.dead_ends):
            return False
        return dead_ends == self.partitions or bool(jobs.waiting(self.queue.of(dead_ends), self.now))

    @cached_property
    def allowance(self) -> int | None:
        """How many of its nodes users' jobs may launch."""
        allowance = self.decision.allowance
        if self.last_resort:
            allowance = 1
        elif self.decision.probing and (self.site.jobless_probes or self.job_on_its_way):
            allowance = 0
        if not allowance:
            return allowance
        return max(allowance, min((job.size for job in self.admissible), default=0))

    @cached_property
    def excluded(self) -> Nodes:
        """Its nodes with no working VM, less the allowance. Warm nodes go on taking jobs."""
        if self.allowance is None:
            return self.spare_probes
        cold = self.nodes - self.snapshot.warm
        if not self.allowance:
            return cold | self.spare_probes
        launching = (cold & self.snapshot.booting) - self.spare_probes
        room = self.allowance - len(launching)
        refused = self.decision.refused
        if refused and (too_large := [job.size for job in self.waiting if job.size >= refused]):
            idle = (self.nodes & self.snapshot.warm | launching) - self.snapshot.busy - self.spare_probes
            room = min(room, min(too_large) - 1 - len(idle))
        asked = union(names(job.requested) for job in self.admissible if job.requested)
        reserved = union(one.nodes for one in actions.exclusions(self.snapshot).values())
        candidates = sorted(ordered(self.launchable), key=lambda node: (node not in asked, node in reserved))
        return (cold - launching).difference(candidates[: max(0, room)]) | self.spare_probes

    @cached_property
    def blocks(self) -> dict[str, Nodes]:
        """The excluded nodes, by reservation."""
        blocks = _blocks(self.nodeset.names) if self.excluded else []
        return {actions.reservation_name(self.name, n): some & self.excluded for n, some in enumerate(blocks)}

    def exclusions(self) -> Iterator[Action]:
        comment = ""
        if self.blocks and self.snapshot.settings.has_comments:
            comment = actions.signed(explain(self.name, self.decision), self.site.owner)
        for name, nodes in self.blocks.items():
            have = self.snapshot.reservations.get(name)
            yield from actions.exclude(name, nodes, comment, have, self.site.lease, self.now)

    def moves(self) -> Iterator[Action]:
        """With the circuit closed the delay stays: it is all that keeps the job from failing in a loop."""
        if self.decision.limited:
            due = [
                job
                for job in jobs.with_siblings(self.bounced, self.snapshot)
                if jobs.delayed(job, self.snapshot, self.site.platform, self.now)
                and self.now >= job.submitted + REQUEUE_SETTLE
            ]
            # For the report, a job counts once, and only if it has somewhere to go.
            new = [job for job in due if job.id not in self.memory.lifted]
            moved = sum(not self.dead_ends.issuperset(job.partitions.split(",")) for job in new)
            yield from actions.move(self.name, [job.id for job in due], moved)

    def returns(self) -> Iterator[Action]:
        contested = self.snapshot.withdrawn.union(self.memory.lost_drains)
        since = self.memory.failed
        rested = {node for node in self.resting if self.now - since.get(node, self.now) >= SUSPEND_SETTLE}
        yield from actions.change_state("return", self.name, self.failed - contested)
        yield from actions.change_state("resume", self.name, rested - contested)

    def probes(self) -> Iterator[Action]:
        spent = (self.spare_probes & self.snapshot.warm) - self.snapshot.having("power_down")
        yield from actions.change_state("power down", self.name, spent)
        if not (self.decision.probing and self.site.jobless_probes and self.wanted) or self.allowance:
            return
        flying = [
            one.launched + PROBE_TIMEOUT for node, one in self.memory.probes.items() if node in self.nodes
        ]
        if self.now >= max([self.memory.probed.get(self.name, 0) + PROBE_GAP, *flying]):
            candidates = ordered(self.launchable.difference(self.memory.lost_drains))
            yield from actions.change_state("probe", self.name, sorted(candidates, key=self._cost)[:1])

    def _cost(self, node: str) -> tuple[bool, bool]:
        """Best is a node with nobody's old reason on it, and that may be powered down again."""
        reason = self.snapshot.reason(node)
        return bool(reason) and not self.site.platform.from_launch(reason), node in self.snapshot.static

    def row(self, other_agent: str | None) -> Row:
        waiting = sum(job.number for job in self.waiting)
        excluded = 0 if self.site.platform.own_failover else len(self.excluded)
        note = f"agent {other_agent} keeps this exclusion" if other_agent else self.note()
        return Row(self.nodeset, self.decision, waiting, self.wanted, excluded, note)
