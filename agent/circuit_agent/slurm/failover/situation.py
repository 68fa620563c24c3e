"""What every nodeset's part of the plan has in common. Each fact is worked out only if it is asked for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import inf
from operator import attrgetter

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from capacity_circuit.report import Spending
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import exclusions, reservation_text
from circuit_agent.slurm.demand import Demand, Want
from circuit_agent.slurm.failover import bounces
from circuit_agent.slurm.failover.notes import Bounce, FailoverNotes
from circuit_agent.slurm.launches import budget
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.launches.obstacles import lacks_only_budget
from circuit_agent.slurm.launches.outlook import Outlook, outlook
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, union


@dataclass(frozen=True)
class Site:
    platform: Platform
    lease: int = 300
    jobless_probes: bool = True
    owner: str = "agent"  # Tells this agent's reservations from a backup controller's.


@dataclass(frozen=True)
class Situation:
    snapshot: Snapshot
    notes: FailoverNotes
    nodesets: Sequence[Nodeset]
    by_circuit: Mapping[str, Decision]  # Of each nodeset's own choice, and of each alternative.
    site: Site
    now: float
    ledger: Ledger = field(default_factory=Ledger)
    offerings: Mapping[str, Sequence[Offering]] = field(default_factory=dict)  # By nodeset.
    listening: bool = False  # For the hook.
    per_month: float | None = None  # The budget.
    preemptions: Preemptions = field(default_factory=Preemptions)
    after_preemptions: int = 0

    def hooked(self, nodeset: str) -> bool:
        """Going by its latest launch. Without the hook, alternatives are no reason to leave a nodeset in use."""
        return self.listening and nodeset not in self.ledger.summary.unhooked

    @cached_property
    def picture(self) -> Picture:
        return Picture(
            self.snapshot,
            self.nodesets,
            self.offerings,
            self.by_circuit,
            self.per_month,
            self.preemptions,
            self.after_preemptions,
        )

    @cached_property
    def menus(self) -> dict[str, Menu]:
        """Of the nodesets that have alternatives."""
        several = [one for one in self.nodesets if len(self.offerings.get(one.name, ())) > 1]
        return {one.name: self.picture.menu(one, self.ledger, self.now) for one in several}

    def needs(self, nodeset: str) -> list[Need]:
        """What the chooser would be asked for the jobs that wait, or else for one that came now."""
        return self._needs.get(nodeset) or [Need()]

    @cached_property
    def _needs(self) -> dict[str, list[Need]]:
        """Jobs that are alike are as well off as the one that has waited longest, or the one that is shortest."""
        found, denials = {}, self.ledger.denials
        for name, menu in self.menus.items():
            alike = defaultdict(list)
            for want in self.demand.by_nodeset[name]:
                denied = (
                    job for job in want.waiting if job.id in denials or job.id in self.preemptions.by_job
                )
                for job in [*want.sorts, *denied] if menu.own.limited else want.waiting[:1]:
                    need = self.picture.need_of(job, name, self.ledger)
                    alike[need.size, *need.barred].append(need)
            merits = attrgetter("denied_since"), attrgetter("seconds")
            found[name] = [min(some, key=merit) for some in alike.values() for merit in merits]
        return found

    @cached_property
    def holders(self) -> dict[str, list[Job]]:
        """By nodeset, the jobs that hold its nodes while they wait for capacity."""
        without_vm = self.ledger.at(Stage.WANTED, Stage.ASKED) if self.ledger.denials else NO_NODES
        found = {}
        for nodeset in self.nodesets if without_vm else ():
            jobs = {job for node in nodeset.names & without_vm for job in self.picture.jobs_on.get(node, ())}
            found[nodeset.name] = [job for job in jobs if job.id in self.ledger.denials]
        return found

    @cached_property
    def held_back(self) -> Counter[str]:
        """Jobs that wait because of a shortage, and not just their turn, by the first nodeset that lacks room for them."""

        def lacks_room(name: str, size: int) -> bool:
            decision = self.decisions[name]
            too_large = size >= (decision.refused or inf)
            return (decision.out or too_large) and decision.phase is not Phase.OVERRIDDEN

        found = Counter({job.id: name for name, jobs in self.holders.items() for job in jobs}.values())
        for want in self.demand.wants:
            if short := next((name for name in want.nodesets if lacks_room(name, want.size)), None):
                found[short] += want.number
        return found

    @cached_property
    def spending(self) -> Spending:
        short = self.per_month is not None and any(
            lacks_only_budget(need, menu)
            for name, menu in self.menus.items()
            if menu.own.out
            for need in (
                *self._needs[name],
                *(self.picture.need_of(job, name, self.ledger) for job in self.holders.get(name, ())),
            )
        )
        return replace(budget.spending(self.ledger, self.per_month, self.now), holds_jobs_back=short)

    @cached_property
    def outlooks(self) -> dict[str, Outlook]:
        """Of the nodesets whose alternatives are in force."""
        found = {}
        for one in (one for one in self.nodesets if one.name in self.menus and self.hooked(one.name)):
            booting = self.ledger.of(one.names & self.ledger.away & self.snapshot.booting)
            counts = Counter(launch.offering for _, launch in booting)
            found[one.name] = outlook(self.menus[one.name], self.needs(one.name), counts)
        return found

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """By nodeset. Each is as well off as the best of its offerings."""
        own = {one.name: self.by_circuit[one.name] for one in self.nodesets}
        return own | {name: decision for name, (decision, _) in self.outlooks.items()}

    @cached_property
    def bounced(self) -> dict[str, tuple[Job, Bounce]]:
        """The jobs that are back in the queue from a failed launch."""
        jobs = self.snapshot.jobs if self.notes.bounces else ()
        return {job.id: (job, bounce) for job in jobs if (bounce := bounces.latest(job, self.notes))}

    @cached_property
    def demand(self) -> Demand:
        # One whose owner has put it off is not coming back soon.
        longest = max(self.snapshot.settings.requeue_delay, self.site.platform.longest_delay) + 1
        coming = {job.id for job, _ in self.bounced.values() if 0 < job.eligible <= job.submitted + longest}
        return Demand(self.snapshot, self.nodesets, coming, self.now)

    @cached_property
    def out(self) -> Nodes:
        return union(one.names for one in self.nodesets if self.decisions[one.name].out)

    @cached_property
    def free(self) -> Nodes:
        """The nodes that a job could be given now, or in the next round of a gradual return."""
        return (self.snapshot.ready - self.out) | self.snapshot.idle

    @cached_property
    def free_among(self) -> Callable[[Nodes], Nodes]:
        return cache(self.free.intersection)

    @cached_property
    def excluded(self) -> Nodes:
        """As the snapshot found them."""
        return exclusions.excluded_nodes(self.snapshot)

    @cached_property
    def dead_ends(self) -> set[str]:
        """Partitions whose every node is in a nodeset that is out."""
        return {name for name, nodes in self.snapshot.partitions.items() if self.out and nodes <= self.out}

    @cached_property
    def awaited_quotas(self) -> set[str]:
        """By jobs that wait, or whose VMs are being launched."""
        waited_for = {name for want in self.demand.wants if want.waiting for name in want.nodesets}
        launching = self.snapshot.booting & self.snapshot.busy
        waited_for.update(one.name for one in self.nodesets if not one.names.isdisjoint(launching))
        return {evidence.quota for name in waited_for if (evidence := self.decisions[name].evidence)}

    def has_nowhere_to_go(self, want: Want) -> bool:
        return bool(want.waiting and want.nodesets) and want.usable <= self.out

    @cached_property
    def stranded(self) -> list[str]:
        """Partitions that have no capacity left, at all or for a job that waits. An idle VM is capacity."""
        if not self.out:
            return []
        idle, partitions = self.snapshot.idle, self.snapshot.partitions
        found = {name for name in self.dead_ends if idle.isdisjoint(partitions[name])}
        for want in self.demand.wants:
            if self.has_nowhere_to_go(want) and len(want.usable & idle) < want.size:
                found.update(name for name in want.partitions if name in partitions)
        return sorted(found)

    @cached_property
    def kept_by_others(self) -> dict[str, str]:
        """The nodesets whose exclusion another agent is keeping up, and that agent.

        One with the same state folder on another host was the last controller's, and this agent has taken over.
        """
        return {
            exclusions.nodeset_of(name): owner
            for name, one in exclusions.in_place(self.snapshot).items()
            if (owner := reservation_text.read(one.comment).agent)
            and owner.rpartition(":")[2] != self.site.owner.rpartition(":")[2]
            and exclusions.lapses(one) - self.now > self.site.lease / 3
        }
