"""Which nodes a queued job has to be kept off, while they stay open to other jobs.

1. On a shared partition, Slurm gives a VM that is up to any job. A job may not have one that its owner, its account or
   the budget rules out, or a spot one if it is due an on-demand VM.
2. A nodeset is open while any waiting job can get a VM there. One that cannot would only take a node and come back.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from math import inf

from capacity_circuit.offering import Offering
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import choose
from circuit_agent.slurm.launches.consent import owners_objection
from circuit_agent.slurm.launches.obstacles import obstacle
from circuit_agent.slurm.launches.outlook import outlook
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.restrictions import Wanted
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes

ABOUT_TO_START = 15  # Seconds. A job that is delayed for longer cannot take a node before the next pass.


def off_limits(facts: Facts, *, open_to_launches: bool) -> dict[Job, Nodes]:
    """By job, for those that have any."""
    situation, picture = facts.situation, facts.situation.picture
    shared = situation.snapshot.shared(facts.nodes)
    vms = dict(situation.ledger.of(facts.nodes & situation.ledger.at(Stage.ASKED, Stage.CREATED, Stage.UP)))
    in_force = facts.name in situation.outlooks
    for_some_only = in_force and open_to_launches and picture.decisions[facts.name].out
    some_vms_differ = shared and not facts.nodes.isdisjoint(situation.ledger.away)
    if not (for_some_only or some_vms_differ or (in_force and picture.preemptions.by_job)):
        return {}
    sorts, found = _could_come_next(facts), dict[Job, Nodes]()
    # On an exclusive partition only a probe's VM can go to another job.
    reusable = vms if shared else {node: launch for node, launch in vms.items() if launch.spare}
    budget = _Budget(facts, reusable)
    for alike in sorted(sorts, key=lambda alike: alike[0].needs.time_limit):
        nodes = _refused_vms(alike[0], reusable, budget, facts)
        if for_some_only and _can_launch_none(alike[0], facts):
            nodes |= facts.nodes.difference(reusable)
        if nodes:
            found |= dict.fromkeys(alike, nodes)
    return found


def _could_come_next(facts: Facts) -> list[list[Job]]:
    """In groups that are alike. A job that a dependency or a limit holds back is let go the moment another ends."""
    picture, alike = facts.situation.picture, defaultdict(list)
    waits = sorted({offering.after for offering in picture.offerings.get(facts.name, ())} - {0})
    for job in picture.snapshot.jobs:
        soon = job.eligible <= picture.now + ABOUT_TO_START or job.id in picture.coming_back
        if job.queued and soon and not job.held and job.reason != "DependencyNeverSatisfied":
            alike[
                job.partitions, job.size, job.needs, job.requested, job.batch, _past(job, waits, facts)
            ].append(job)
    return [jobs for jobs in alike.values() if facts.name in picture.demand.want_of(jobs[0]).nodesets]


def _past(job: Job, waits: Sequence[float], facts: Facts) -> Hashable:
    """As far as it changes what the job may have."""
    picture = facts.situation.picture
    waited = picture.now - picture.denied_since(job, facts.name, picture.ledger) if waits else -inf
    return picture.record(job, picture.ledger).due_on_demand, sum(waited >= wait for wait in waits)


class _Budget:
    """Any VM that is open to a job may be taken by it, so each is counted for the longest job that it is open to."""

    def __init__(self, facts: Facts, vms: Mapping[str, Launch]) -> None:
        situation = facts.situation
        # Each nodeset that has more expensive VMs may open them for its share of what is left.
        sharers = sum(
            bool(home.expensive_vms(nodeset, situation.ledger, situation.snapshot))
            for nodeset in situation.nodesets
        )
        spending, self.vms, self.now = situation.spending, vms, situation.now
        # By account. The whole budget has no name.
        self.left = {
            account: share.left / max(1, sharers)
            for account, share in [*spending.accounts.items(), ("", spending)]
        }
        if spending.unknown:
            self.left[""] = 0
        self.counted_until = {
            (node, account): until
            for node, launch in vms.items()
            for account, until in [*launch.payers.items(), ("", launch.until)]
        }

    def covers(self, node: str, account: str, ends: float) -> bool:
        if not self.vms[node].extra or self.left[""] == inf:
            return True
        more = {
            payer: self.vms[node].extra
            * max(0, ends - max(self.now, self.counted_until.get((node, payer), 0)))
            / 3600
            for payer in {"", account} & self.left.keys()
        }
        if any(dollars and dollars > self.left[payer] for payer, dollars in more.items()):
            return False
        for payer, dollars in more.items():
            self.left[payer] -= dollars
            self.counted_until[node, payer] = max(ends, self.counted_until.get((node, payer), 0))
        return True


def _refused_vms(job: Job, vms: Mapping[str, Launch], budget: _Budget, facts: Facts) -> Nodes:
    picture = facts.situation.picture
    barred, ends = (
        picture.barred(facts.name, job.needs),
        picture.now + picture.counted_for([job], facts.name) - TAIL,
    )
    no_spot = _would_get_on_demand(job, facts)

    def refused(node: str) -> bool:
        offering = vms[node].offering
        spot = facts.nodeset.spot if offering.spot is None else offering.spot
        objects = offering in barred or bool(owners_objection(job.needs, offering))
        return objects or (no_spot and spot) or not budget.covers(node, job.needs.account, ends)

    return frozenset(filter(refused, sorted(vms)))


def _would_get_on_demand(job: Job, facts: Facts) -> bool:
    picture = facts.situation.picture
    if facts.name not in facts.situation.outlooks or len(facts.launchable) < job.size:
        return False
    if not picture.record(job, picture.ledger).due_on_demand:
        return False
    chosen = choose(picture.need_of(job, facts.name, picture.ledger), picture.menus[facts.name])
    return isinstance(chosen, Offering) and not chosen.spot


def can_launch(job: Job, facts: Facts) -> bool:
    """Whether an offering that it may use is not known to be out."""
    picture = facts.situation.picture
    if facts.name not in facts.situation.outlooks:
        return not facts.decision.out
    need = picture.need_of(job, facts.name, picture.ledger)
    return not outlook(picture.menus[facts.name], [need], Counter()).decision.out


def _can_launch_none(job: Job, facts: Facts) -> bool:
    """Nor may it try the offering for which the nodeset is open."""
    picture, best = facts.situation.picture, facts.situation.outlooks[facts.name].offering
    need = picture.need_of(job, facts.name, picture.ledger)
    return bool(obstacle(best, need, picture.menus[facts.name])) and not can_launch(job, facts)


def wanted(by_nodeset: Sequence[Mapping[Job, Nodes]], situation: Situation) -> dict[str, Wanted]:
    """By job, how it is to be kept off them all."""
    by_job: dict[Job, Nodes] = {}
    for jobs in by_nodeset:
        for job, nodes in jobs.items():
            by_job[job] = by_job[job] | nodes if job in by_job else nodes
    found, known = {}, dict[Hashable, Wanted]()
    for job, nodes in by_job.items():
        sort = job.partitions, job.size, job.needs, job.requested, nodes
        if sort not in known:
            known[sort] = _how(job, nodes, situation)
        found[job.id] = known[sort]
    return found


def _how(job: Job, nodes: Nodes, situation: Situation) -> Wanted:
    want, partitions = situation.demand.want_of(job), situation.snapshot.partitions
    left = want.usable - nodes
    enough = any(len(left & partitions.get(name, NO_NODES)) >= job.size for name in want.partitions)
    if enough and want.named.isdisjoint(nodes):
        return Wanted(nodes & want.usable)
    return Wanted(put_off=True)
