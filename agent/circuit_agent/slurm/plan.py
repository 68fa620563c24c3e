"""The whole Slurm plan: from a snapshot and the decisions to the actions that close the gap. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.policy import Decision, State
from capacity_circuit.report import Row
from circuit_agent.explain import explain
from circuit_agent.scheduler import ALERT, QUIET, SOON, Action, Plan
from circuit_agent.slurm import actions, jobs
from circuit_agent.slurm.memory import Memory
from circuit_agent.slurm.platforms import Platform
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names, union

REQUEUE_SETTLE = 2  # A job relaunched sooner than this after its requeue can fail on a live node.
SUSPEND_SETTLE = 10  # The platform's suspend script has to finish before the node can be launched again.
PROBE_GAP = 25  # The least time between probes, for when a failed one leaves no evidence.
PROBE_TIMEOUT = 180  # After this another node is tried, and Slurm's ResumeTimeout ends the first.
PROBE_OFFER = 30  # How long a probe's VM waits for the job that it suits.


@dataclass(frozen=True)
class Site:
    platform: Platform
    lease: int = 300
    jobless_probes: bool = True
    owner: str = "agent"  # Tells this agent's reservations from a backup controller's.


def plan(
    snapshot: Snapshot,
    memory: Memory,
    nodesets: Sequence[Nodeset],
    decisions: Mapping[str, Decision],
    site: Site,
    now: float,
) -> Plan:
    out = union(
        one.names
        for one in nodesets
        if decisions[one.name].state is State.OPEN or decisions[one.name].next_probe
    )
    dead_ends = {name for name, nodes in snapshot.partitions.items() if out and nodes <= out}
    queue, rivals = jobs.Queue(snapshot.jobs), _rivals(snapshot, site, now)
    views = [
        _View(one, decisions[one.name], snapshot, memory, queue, dead_ends, site, now) for one in nodesets
    ]
    todo = list(_lost_drains(snapshot, memory))
    for view in views:
        if view.name not in rivals and not site.platform.own_failover:
            # In this order: a job or a node that is freed before the exclusion goes straight back.
            todo += [*view.exclusions(), *view.moves(), *view.returns(), *view.probes()]
    wanted = {name for view in views for name in view.blocks} if not site.platform.own_failover else set()
    for name in snapshot.reservations:
        if name.startswith(actions.PREFIX) and name not in wanted and actions.nodeset_of(name) not in rivals:
            todo.append(actions.release(name))
    changing = (
        memory.touched
        or any(action.verb != "renew" for action in todo)
        or any(view.unsettled for view in views)
    )
    limited = [view for view in views if view.decision.state is not State.CLOSED]
    watchful = (
        memory.probes
        or any(view.wanted or view.allowance for view in limited)
        or any(now - time < 60 for time in memory.failed.values())
    )
    rows = [view.row(rivals.get(view.name)) for view in views]
    return Plan(todo, rows, sorted(dead_ends), SOON if changing else ALERT if watchful else QUIET)


def _rivals(snapshot: Snapshot, site: Site, now: float) -> dict[str, str]:
    """The nodesets whose exclusion another agent is keeping up, and that agent."""
    return {
        actions.nodeset_of(name): owner
        for name, one in snapshot.reservations.items()
        if name.startswith(actions.PREFIX)
        and (owner := actions.unsigned(one.comment)[1]) not in ("", site.owner)
        and site.lease / 3 < one.start + one.purge - now
    }


def _lost_drains(snapshot: Snapshot, memory: Memory) -> Iterator[Action]:
    for node, touch in memory.touched.items():
        if touch.lost and node not in snapshot.withdrawn:
            yield from actions.set_reason("drain again", [node], touch.lost, drain=True)


@lru_cache(maxsize=512)
def _blocks(nodes: Nodes) -> list[Nodes]:
    return [frozenset(batch) for batch in actions.batches(ordered(nodes), actions.BATCH)]


@dataclass(frozen=True)
class _View:
    """One nodeset, as this pass sees it."""

    nodeset: Nodeset
    decision: Decision
    snapshot: Snapshot
    memory: Memory
    queue: jobs.Queue
    dead_ends: set[str]  # Partitions whose every node is in a nodeset that is out.
    site: Site
    now: float

    @property
    def name(self) -> str:
        return self.nodeset.name

    @cached_property
    def nodes(self) -> Nodes:
        """Slurm stops at a name that it does not know."""
        mine = self.nodeset.names
        return mine if mine <= self.snapshot.nodes else mine & self.snapshot.nodes

    @cached_property
    def partitions(self) -> set[str]:
        return {name for name, nodes in self.snapshot.partitions.items() if not nodes.isdisjoint(self.nodes)}

    @cached_property
    def all_jobs(self) -> list[Job]:
        return self.queue.of(self.partitions)

    @cached_property
    def bounced(self) -> list[Job]:
        return jobs.bounced(self.all_jobs, self.name, self.nodes, self.memory, self.site.platform)

    @cached_property
    def waiting(self) -> list[Job]:
        return jobs.waiting(self.all_jobs, self.now)

    @cached_property
    def admissible(self) -> list[Job]:
        """The waiting jobs, but for those as large as a launch that was just refused."""
        refused = self.decision.refused
        return [job for job in self.waiting if job.size < refused] if refused else self.waiting

    @cached_property
    def wanted(self) -> bool:
        return bool(self.waiting) or jobs.just_started(self.all_jobs, self.now)

    @property
    def unsettled(self) -> bool:
        """A delay can still be set, or reset, for a while after the requeue."""
        limited = self.decision.state is not State.CLOSED
        return limited and any(self.now - job.submitted < 15 for job in self.bounced)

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
        elif self.decision.probing and (self.site.jobless_probes or self._job_on_its_way()):
            allowance = 0
        if not allowance:
            return allowance
        return max(allowance, min((job.size for job in self.admissible), default=0))

    def _job_on_its_way(self) -> bool:
        """A job that is working down the tiers must not be offered the first again."""
        return any(
            (job.state == "PENDING" and self.now - job.submitted < 30)
            or (job.state == "CONFIGURING" and self.nodes.isdisjoint(names(job.nodes)))
            for job in self.all_jobs
            if job.restarts
        )

    @cached_property
    def launchable(self) -> Nodes:
        others = [
            one.nodes
            for name, one in self.snapshot.reservations.items()
            if not name.startswith(actions.PREFIX)
        ]
        return (self.nodes & self.snapshot.ready) - union(others)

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
        if too_large := [
            job.size for job in self.waiting if job.size >= (self.decision.refused or job.size + 1)
        ]:
            idle = (self.nodes & self.snapshot.warm | launching) - self.snapshot.busy - self.spare_probes
            room = min(room, min(too_large) - 1 - len(idle))
        asked = union(names(job.requested) for job in self.admissible if job.requested)
        reserved = union(one.nodes for one in self.snapshot.reservations.values())
        candidates = sorted(ordered(self.launchable), key=lambda node: (node not in asked, node in reserved))
        return (cold - launching).difference(candidates[: max(0, room)]) | self.spare_probes

    @cached_property
    def blocks(self) -> dict[str, Nodes]:
        blocks = _blocks(self.nodeset.names) if self.excluded else []
        return {
            actions.reservation_name(self.name, n): block & self.excluded for n, block in enumerate(blocks)
        }

    def exclusions(self) -> Iterator[Action]:
        comment = ""
        if self.blocks and self.snapshot.settings.has_comments:
            comment = actions.signed(explain(self.name, self.decision), self.site.owner)
        for name, nodes in self.blocks.items():
            have = self.snapshot.reservations.get(name)
            yield from actions.exclude(name, nodes, comment, have, self.site.lease, self.now)

    def moves(self) -> Iterator[Action]:
        """With the circuit closed the delay stays: it is all that keeps the job from failing in a loop."""
        if self.decision.state is not State.CLOSED:
            ids = [
                job.id
                for job in jobs.with_siblings(self.bounced, self.snapshot)
                if jobs.delayed(job, self.snapshot, self.site.platform, self.now)
                and self.now >= job.submitted + REQUEUE_SETTLE
            ]
            yield from actions.move(self.name, ids, sum(job not in self.memory.lifted for job in ids))

    def returns(self) -> Iterator[Action]:
        """A failing node is left alone until it is DOWN: the platform's own `down` is still to come."""
        down, resting = NO_NODES, NO_NODES
        for group in self.snapshot.groups:
            if "power_down" in group.flags or (
                group.reason and not self.site.platform.from_launch(group.reason)
            ):
                continue
            if (
                "down" in group.flags
                and group.reason
                and not group.flags.isdisjoint(("powering_up", "powered_down"))
            ):
                down |= group.nodes & self.nodes
            elif "powering_down" in group.flags:
                resting |= group.nodes & self.nodes
        rested = {
            node for node in resting if self.now - self.memory.failed.get(node, self.now) >= SUSPEND_SETTLE
        }
        contested = self.snapshot.withdrawn.union(
            node for node, touch in self.memory.touched.items() if touch.lost
        )
        yield from actions.change_state("return", self.name, down - contested)
        yield from actions.change_state("resume", self.name, rested - contested)

    def probes(self) -> Iterator[Action]:
        spent = (self.spare_probes & self.snapshot.warm) - self.snapshot.having("power_down")
        yield from actions.change_state("power down", self.name, spent)
        if not (self.decision.probing and self.site.jobless_probes and self.wanted) or self.allowance:
            return
        flying = [
            probe.launched + PROBE_TIMEOUT for node, probe in self.memory.probes.items() if node in self.nodes
        ]
        if self.now >= max([self.memory.probed.get(self.name, 0) + PROBE_GAP, *flying]):
            yield from actions.change_state(
                "probe", self.name, sorted(ordered(self._probeable()), key=self._cost)[:1]
            )

    def _probeable(self) -> Nodes:
        return self.launchable.difference(node for node, touch in self.memory.touched.items() if touch.lost)

    def _cost(self, node: str) -> tuple[bool, bool]:
        """Best is a node with nobody's old reason on it, and that may be powered down again."""
        reason = self.snapshot.reason(node)
        return bool(reason) and not self.site.platform.from_launch(reason), node in self.snapshot.static

    def row(self, rival: str | None) -> Row:
        note, excluded = f"agent {rival} keeps this exclusion" if rival else "", len(self.excluded)
        if not note and (missing := len(self.nodeset.names) - len(self.nodes)):
            note = f"Slurm does not have {missing} of its nodes"
        if pattern := self.site.platform.own_failover:
            groups = [
                group for group in self.snapshot.groups if "down" in group.flags and group.nodes & self.nodes
            ]
            codes = {match[1] for group in groups if (match := pattern.match(group.reason))}
            note, excluded = (
                f"in the platform's own failover: {', '.join(sorted(codes))}"[:200] if codes else "",
                0,
            )
        return Row(self.nodeset, self.decision, len(self.waiting), self.wanted, excluded, note)
