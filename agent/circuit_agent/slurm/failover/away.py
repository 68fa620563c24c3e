"""Which VMs of alternatives take no new job, on a shared partition. Pure.

Slurm gives a VM that is up to any job, without calling the script. So such a VM is open only while jobs
wait, and all of them may have it. A job that arrives is then seen before it can take one.
"""

from collections.abc import Mapping

from capacity_circuit.offering import OWN, Offering
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.zones import SetAside, with_room
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import choose
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes

ABOUT_TO_START = 15  # Seconds. A job that is delayed for longer cannot take a VM before the next pass.


def closed(facts: Facts) -> SetAside:
    return _alternatives(facts) | _for_the_preempted(facts)


def _about_to_start(facts: Facts) -> list[Job]:
    soon = facts.situation.now + ABOUT_TO_START
    return [job for want in facts.waiting for job in want.waiting if job.eligible <= soon]


def _for_the_preempted(facts: Facts) -> SetAside:
    """A job that is due an on-demand VM must not be handed a spot one that is up."""
    situation, picture = facts.situation, facts.situation.picture
    if facts.name not in situation.outlooks or not situation.preemptions.by_job:
        return SetAside()
    for job in filter(picture.preempted_too_often, _about_to_start(facts)):
        chosen = choose(picture.need_of(job, facts.name, situation.ledger), situation.menus[facts.name])
        if isinstance(chosen, Offering) and not chosen.spot and len(facts.launchable) >= job.size:
            vms = situation.ledger.of(facts.nodes & with_room(situation.snapshot))
            spot = frozenset(
                node
                for node, one in vms
                if one.offering.spot or (one.offering.spot is None and facts.nodeset.spot)
            )
            return SetAside(spot, note="a job that waits is due an on-demand VM" * bool(spot))
    return SetAside()


def _alternatives(facts: Facts) -> SetAside:
    situation = facts.situation
    snapshot, ledger = situation.snapshot, situation.ledger
    away = facts.nodes & ledger.away
    if not away or not snapshot.shared(facts.nodes):
        return SetAside()
    retired = _retired(facts)
    note = "its dearer VMs are given up as their jobs end" if retired else ""
    given_up = SetAside(retired, (retired & snapshot.idle) - snapshot.static, note)
    rest = {node: one for node, one in ledger.of(away - retired) if one.stage is not Stage.ENDING}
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
        return given_up | SetAside(cold.union(rest), note=note)
    refused = _refused(facts, rest)
    # With no other node left, a job that refuses an idle VM would wait for as long as that stayed up.
    in_the_way = NO_NODES if facts.launchable else (refused & snapshot.idle) - snapshot.static
    note = "a job that waits may not have some VMs of alternatives" if refused else ""
    return given_up | SetAside(refused, in_the_way, note)


def _retired(facts: Facts) -> Nodes:
    """The dearer VMs, once home has room or the budget has none. A flex-start VM ends soon after its own job."""
    situation = facts.situation
    at_home = home.has_room(facts.name, situation.by_circuit[facts.name], situation.ledger)
    preempts_early = OWN in situation.picture.churn(facts.name)
    return frozenset(
        node
        for node, one in home.dearer_vms(facts.nodeset, situation.ledger, situation.snapshot).items()
        if one.offering.flex_start
        or (at_home and (not preempts_early or one.offering.spot is False))
        or (one.extra and situation.spending.left < 0)
    )


def _refused(facts: Facts, vms: Mapping[str, Launch]) -> Nodes:
    """Those that some job may not have, or that the budget would not cover for it."""
    situation, picture = facts.situation, facts.situation.picture
    jobs = _could_come_next(facts)
    barred = {key for job in jobs for key in picture.barred(facts.name, job.needs)}
    found = {node for node, one in vms.items() if one.offering in barred}
    # Each nodeset that has dearer VMs may open them for its share of what is left.
    sharers = sum(
        bool(home.dearer_vms(one, situation.ledger, situation.snapshot)) for one in situation.nodesets
    )
    left, ends = (
        situation.spending.left / max(1, sharers),
        situation.now + picture.seconds_for(jobs, facts.name) - TAIL,
    )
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
