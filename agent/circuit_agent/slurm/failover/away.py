"""Which VMs of alternatives take no new job, on a shared partition.

Slurm gives a VM that is up to any job, without calling the script. So such a VM is open only while jobs
wait, and all of them may have it. A job that arrives is then seen before it can take one.
"""

from collections.abc import Mapping

from capacity_circuit.offering import OWN, Offering
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.zones import Closed, with_room
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import choose
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes

ABOUT_TO_START = 15  # Seconds. A job that is delayed for longer cannot take a VM before the next pass.


def closed(facts: Facts) -> Closed:
    return _alternatives(facts) | _for_the_preempted(facts)


def _about_to_start(facts: Facts) -> list[Job]:
    soon = facts.situation.now + ABOUT_TO_START
    return [job for want in facts.waiting for job in want.waiting if job.eligible <= soon]


def _for_the_preempted(facts: Facts) -> Closed:
    """A job that is due an on-demand VM must not be handed a spot one that is up."""
    situation = facts.situation
    if facts.name not in situation.outlooks or not situation.picture.preemptions.by_job:
        return Closed()
    if not any(_would_get_on_demand(job, facts) for job in _about_to_start(facts)):
        return Closed()
    spot = frozenset(
        node
        for node, launch in situation.ledger.of(facts.nodes & with_room(situation.snapshot))
        if (facts.nodeset.spot if launch.offering.spot is None else launch.offering.spot)
    )
    return Closed(spot, note="a job that waits is due an on-demand VM") if spot else Closed()


def _would_get_on_demand(job: Job, facts: Facts) -> bool:
    picture = facts.situation.picture
    if not picture.record(job, picture.ledger).due_on_demand or len(facts.launchable) < job.size:
        return False
    chosen = choose(picture.need_of(job, facts.name, picture.ledger), picture.menus[facts.name])
    return isinstance(chosen, Offering) and not chosen.spot


def _alternatives(facts: Facts) -> Closed:
    situation = facts.situation
    snapshot, ledger = situation.snapshot, situation.ledger
    away = facts.nodes & ledger.away
    if not away or not snapshot.shared(facts.nodes):
        return Closed()
    retired = _retired(facts)
    note = "its dearer VMs are given up as their jobs end" if retired else ""
    given_up = Closed(retired, (retired & snapshot.idle) - snapshot.static, note)
    rest = {node: launch for node, launch in ledger.of(away - retired) if launch.stage is not Stage.ENDING}
    if not rest:
        return given_up
    if not _about_to_start(facts):
        # If the nodes with no VM were left open, the next job would buy a VM while one stood idle.
        cold = (
            NO_NODES
            if with_room(snapshot).isdisjoint(rest)
            else facts.nodes - snapshot.warm - snapshot.booting
        )
        note = "VMs of alternatives are opened to each job once it has been seen"
        return given_up | Closed(cold.union(rest), note=note)
    refused = _refused(facts, rest)
    # With no other node left, a job that refuses an idle VM would wait for as long as that stayed up.
    in_the_way = NO_NODES if facts.launchable else (refused & snapshot.idle) - snapshot.static
    note = "a job that waits may not have some VMs of alternatives" if refused else ""
    return given_up | Closed(refused, in_the_way, note)


def _retired(facts: Facts) -> Nodes:
    """The more expensive VMs, once home has room or the budget has none. A flex-start VM ends soon after its own job."""
    situation = facts.situation
    at_home = home.has_room(facts.name, situation.picture.decisions[facts.name], situation.ledger)
    preempts_early = OWN in situation.picture.churn(facts.name)
    return frozenset(
        node
        for node, launch in home.expensive_vms(facts.nodeset, situation.ledger, situation.snapshot).items()
        if launch.offering.flex_start
        or (at_home and (not preempts_early or launch.offering.spot is False))
        or (launch.extra and situation.spending.left < 0)
    )


def _refused(facts: Facts, vms: Mapping[str, Launch]) -> Nodes:
    """Those that some job may not have, or that the budget would not cover for it."""
    situation, picture = facts.situation, facts.situation.picture
    jobs = _could_come_next(facts)
    barred = {key for job in jobs for key in picture.barred(facts.name, job.needs)}
    found = {node for node, launch in vms.items() if launch.offering in barred}
    # Each nodeset that has more expensive VMs may open them for its share of what is left.
    sharers = sum(
        bool(home.expensive_vms(nodeset, situation.ledger, situation.snapshot))
        for nodeset in situation.nodesets
    )
    left = situation.spending.left / max(1, sharers)
    ends = situation.now + picture.seconds_for(jobs, facts.name) - TAIL
    for node in sorted(vms.keys() - found):
        more = vms[node].extra * max(0, ends - max(vms[node].until, situation.now)) / 3600
        if more and more > left:
            found.add(node)
        else:
            left -= more
    return frozenset(found)


def _could_come_next(facts: Facts) -> list[Job]:
    """One of each sort. A job that a dependency or a limit holds back is let go the moment another ends."""
    situation = facts.situation
    sorts = {
        (job.partitions, job.size, job.needs, job.requested): job
        for job in situation.snapshot.jobs
        if job.queued and "Held" not in job.reason and job.reason != "DependencyNeverSatisfied"
        if job.eligible <= situation.now + ABOUT_TO_START
    }
    return [job for job in sorts.values() if facts.name in situation.demand.want_of(job).nodesets]
