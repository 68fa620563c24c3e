"""What the last pass knew, by which launches are chosen for until the next. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering, OfferingKey
from capacity_circuit.scope import counts
from circuit_agent.slurm.launches.choose import Menu
from circuit_agent.slurm.launches.consent import objection
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.ledger import Ledger, Stage
from circuit_agent.slurm.snapshot import Job, Needs, Snapshot, names

# Seconds for which an attempt with no answer keeps others from its offering's allowance.
ANSWER_AWAITED = 180


@dataclass(frozen=True)
class Picture:
    snapshot: Snapshot
    nodesets: Sequence[Nodeset]
    offerings: Mapping[str, Sequence[Offering]]  # By nodeset.
    decisions: Mapping[str, Decision]

    @cached_property
    def jobs_on(self) -> dict[str, list[Job]]:
        """The jobs that wait for each node to boot. Every component of a heterogeneous job waits for all."""
        booting = {job.leader for job in self.snapshot.jobs if job.state == "CONFIGURING"}
        whole, found = defaultdict(list), defaultdict[str, list[Job]](list)
        for job in self.snapshot.jobs if booting else ():
            if job.leader in booting:
                whole[job.leader].append(job)
        for jobs in whole.values():
            for node in (node for job in jobs for node in names(job.nodes)):
                found[node] += jobs
        return dict(found)

    @cached_property
    def barred(self) -> Callable[[str, Needs], dict[OfferingKey, str]]:
        """Given a nodeset's name and what a job asks for, the alternatives that it may not have, and why."""

        @cache
        def features(name: str) -> frozenset[str]:
            nodes = next(one.names for one in self.nodesets if one.name == name)
            sorts = self.snapshot.settings.hardware.items()
            return frozenset().union(*(sort.features for sort, some in sorts if not some.isdisjoint(nodes)))

        @cache
        def find(name: str, needs: Needs) -> dict[OfferingKey, str]:
            own, *others = self.offerings[name]
            return {one.key: why for one in others if (why := objection(needs, one, own, features(name)))}

        return find

    @cached_property
    def resume_timeouts(self) -> dict[str, float]:
        return {one.name: self.snapshot.resume_timeout(one.names) for one in self.nodesets}

    def menu(self, nodeset: Nodeset, ledger: Ledger, now: float) -> Menu:
        offerings, settings = self.offerings[nodeset.name], self.snapshot.settings
        asked = [launch for _, launch in ledger.of(nodeset.names & ledger.at(Stage.ASKED))]
        return Menu(
            offerings,
            self.decisions,
            now,
            {one.key: misfit(one, nodeset.names, settings) for one in offerings[1:]},
            Counter(launch.offering for _, launch in ledger.of(nodeset.names & ledger.away)),
            Counter(launch.offering for launch in asked if now - launch.asked < ANSWER_AWAITED),
            {
                one.offering
                for one in ledger.attempts.values()
                if one.answered > self.snapshot.time and one.nodeset == nodeset.name
                if one.failed and one.cause and counts(one.cause, nodeset)
            },
        )

    def denied_since(self, job: Job, nodeset: str, ledger: Ledger) -> float:
        """A job that an exclusion held back has had no launch, and has waited for as long as both have lasted."""
        own, denial = self.decisions[nodeset], ledger.denials.get(job.id)
        held_back = max(job.eligible, own.since) if own.out and own.since and job.eligible else inf
        return min(denial.since if denial else inf, held_back)
