"""What every nodeset's part of the plan has in common. Each fact is worked out only if it is asked for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf
from operator import attrgetter

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.model import Nodeset
from capacity_circuit.report import Spending
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import exclusions, reservation_text
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.demand import Demand, Want
from circuit_agent.slurm.failover import bounces
from circuit_agent.slurm.failover.notes import Bounce, FailoverNotes
from circuit_agent.slurm.launches import budget
from circuit_agent.slurm.launches.menu import Need
from circuit_agent.slurm.launches.obstacles import budget_in_the_way
from circuit_agent.slurm.launches.outlook import Outlook, outlook
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import Job, Nodes, Snapshot, union


@dataclass(frozen=True)
class Site:
    platform: Platform
    lease: int = 300
    jobless_probes: bool = True
    owner: str = "agent"  # Tells this agent's reservations from a backup controller's.


@dataclass(frozen=True)
class Situation:
    picture: Picture
    notes: FailoverNotes
    site: Site

    @property
    def snapshot(self) -> Snapshot:
        return self.picture.snapshot

    @property
    def nodesets(self) -> Sequence[Nodeset]:
        return self.picture.nodesets

    @property
    def ledger(self) -> Ledger:
        return self.picture.ledger

    @property
    def demand(self) -> Demand:
        return self.picture.demand

    @property
    def now(self) -> float:
        return self.picture.now

    # What each nodeset can give

    def needs(self, nodeset: str) -> list[Need]:
        """What the chooser would be asked for the jobs that wait, or else for one that came now."""
        return self._needs.get(nodeset) or [Need()]

    @cached_property
    def _needs(self) -> dict[str, list[Need]]:
        """Jobs that are alike are as well off as the one that has waited longest, or the one that is shortest."""
        found, merits = {}, (attrgetter("denied_since"), attrgetter("seconds"), attrgetter("counted"))
        for name, menu in self.picture.menus.items():
            alike = defaultdict(list)
            for want in self.demand.by_nodeset[name]:
                for job in self._unlike(want) if menu.own.limited else want.waiting[:1]:
                    need = self.picture.need_of(job, name, self.ledger)
                    alike[need.size, need.accounts, *need.barred].append(need)
            best = (min(needs, key=merit) for needs in alike.values() for merit in merits)
            found[name] = list({id(need): need for need in best}.values())
        return found

    def _unlike(self, want: Want) -> list[Job]:
        """One of each sort of its waiting jobs, and all that have a past."""
        denials, losses = self.ledger.denials, self.picture.preemptions.by_job
        return [*want.sorts, *(job for job in want.waiting if job.id in denials or job.id in losses)]

    @cached_property
    def outlooks(self) -> dict[str, Outlook]:
        """Of the nodesets whose alternatives are in force."""
        found = {}
        for name, menu in self.picture.menus.items():
            if self.picture.hooked(name):
                booting = self.ledger.of(
                    self.picture.by_name[name].names & self.ledger.away & self.snapshot.booting
                )
                found[name] = outlook(
                    menu, self.needs(name), Counter(launch.offering for _, launch in booting)
                )
        return found

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """By nodeset. Each is as well off as the best of its offerings."""
        own = {nodeset.name: self.picture.decisions[nodeset.name] for nodeset in self.nodesets}
        return own | {name: best.decision for name, best in self.outlooks.items()}

    @cached_property
    def out(self) -> Nodes:
        return union(nodeset.names for nodeset in self.nodesets if self.decisions[nodeset.name].out)

    @cached_property
    def free_among(self) -> Callable[[Nodes], Nodes]:
        return cache(self.picture.free.intersection)

    # The jobs that wait

    @cached_property
    def bounced(self) -> dict[str, tuple[Job, Bounce]]:
        return bounces.in_the_queue(self.snapshot, self.notes)

    @cached_property
    def preempted(self) -> dict[Job, str]:
        """The jobs that are back in the queue from a preemption, each with the node that it lost."""
        losses = self.picture.preemptions.by_job
        if not losses:
            return {}
        return {
            job: loss.node
            for job in self.snapshot.jobs
            for loss in losses.get(job.id, ())
            if job.queued and loss.restarts == job.restarts - 1
        }

    @cached_property
    def holders(self) -> dict[str, list[Job]]:
        """By nodeset, the jobs that hold its nodes while they wait for capacity."""
        without_vm, found = self.ledger.at(Stage.WANTED, Stage.ASKED), dict[str, list[Job]]()
        if without_vm and self.ledger.denials:
            for nodeset in self.nodesets:
                jobs = {
                    job for node in nodeset.names & without_vm for job in self.picture.jobs_on.get(node, ())
                }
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
            elif for_others := next(
                (name for name in want.nodesets if self.picture.decisions[name].out), None
            ):
                found[for_others] += sum(
                    job.number for job in want.waiting if job.id in self.picture.restricted
                )
        return found

    @cached_property
    def spending(self) -> Spending:
        picture = self.picture
        found = replace(
            budget.spending(self.ledger, picture.budget, self.now), private=self.snapshot.settings.hides_usage
        )
        if picture.budget is None:
            return replace(found, most_per_day=budget.most_per_day(self.nodesets, picture.offerings))
        held = [(need, bar) for name in picture.menus for need, bar in self._kept_by_a_budget(name)]
        short = {account for need, bar in held if bar is Bar.ACCOUNT_BUDGET for account in need.accounts}
        accounts = {
            name: replace(share, holds_jobs_back=name in short) for name, share in found.accounts.items()
        }
        return replace(found, holds_jobs_back=any(bar is Bar.BUDGET for _, bar in held), accounts=accounts)

    def _kept_by_a_budget(self, nodeset: str) -> Iterator[tuple[Need, Bar]]:
        menu = self.picture.menus[nodeset]
        if menu.own.out:
            of_holders = (
                self.picture.need_of(job, nodeset, self.ledger) for job in self.holders.get(nodeset, ())
            )
            for need in (*self._needs[nodeset], *of_holders):
                if bar := budget_in_the_way(need, menu):
                    yield need, bar

    @cached_property
    def dead_ends(self) -> set[str]:
        """Partitions whose every node is in a nodeset that is out."""
        return {name for name, nodes in self.snapshot.partitions.items() if self.out and nodes <= self.out}

    @cached_property
    def awaited_quotas(self) -> set[str]:
        """By jobs that wait, or whose VMs are being launched."""
        waited_for = {name for want in self.demand.wants if want.waiting for name in want.nodesets}
        launching = self.snapshot.booting & self.snapshot.busy
        waited_for.update(
            nodeset.name for nodeset in self.nodesets if not nodeset.names.isdisjoint(launching)
        )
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
            for name, exclusion in exclusions.in_place(self.snapshot).items()
            if (owner := reservation_text.read(exclusion.comment).agent)
            and owner.rpartition(":")[2] != self.site.owner.rpartition(":")[2]
            and exclusions.lapses(exclusion) - self.now > self.site.lease / 3
        }
