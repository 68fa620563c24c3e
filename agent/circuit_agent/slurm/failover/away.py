"""Which VMs of alternatives take no new job, on a shared partition. Pure.

Slurm gives a VM that is up to any job, without calling the script. So such a VM is open only while jobs
wait, and all of them may have it. A job that arrives is then seen before it can take one.
"""

from collections.abc import Sequence

from capacity_circuit.offering import OWN, Offering
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.zones import SetAside, with_room
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.launches.budget import TAIL
from circuit_agent.slurm.launches.choose import choose
from circuit_agent.slurm.ledger import Stage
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
    vms = {node: one for node, one in ledger.of(away) if one.stage is not Stage.ENDING}
    jobs = _about_to_start(facts)
    retired = _retired(facts, jobs)
    given_up = SetAside(
        retired,
        (retired & snapshot.idle) - snapshot.static,
        "its dearer VMs are given up as their jobs end" * bool(retired),
    )
    rest = frozenset(vms) - retired
    if not jobs:
        # If the nodes with no VM were left open, the next job would buy a VM while one stood idle.
        cold = (
            NO_NODES
            if with_room(snapshot).isdisjoint(rest)
            else facts.nodes - snapshot.warm - snapshot.booting
        )
        return given_up | SetAside(
            cold | rest, note="VMs of alternatives are opened to each job once it has been seen" * bool(rest)
        )
    barred = {
        key for needs in {job.needs for job in jobs} for key in situation.picture.barred(facts.name, needs)
    }
    refused = frozenset(node for node in rest if vms[node].offering in barred)
    # With no other node left, a job that refuses an idle VM would wait for as long as that stayed up.
    in_the_way = NO_NODES if facts.launchable else (refused & snapshot.idle) - snapshot.static
    return given_up | SetAside(
        refused, in_the_way, "a job that waits may not have some VMs of alternatives" * bool(refused)
    )


def _retired(facts: Facts, jobs: Sequence[Job]) -> Nodes:
    """All the dearer ones, once home has room. Until then, those for which the budget would not cover another job."""
    situation = facts.situation
    dearer = home.dearer_vms(facts.nodeset, situation.ledger, situation.snapshot)
    # A flex-start VM ends by itself, soon after the job that it was made for.
    found = {node for node, one in dearer.items() if one.offering.flex_start}
    if home.has_room(facts.name, situation.by_circuit[facts.name], situation.ledger):
        restless = OWN in situation.picture.churn(facts.name)
        found |= {node for node, one in dearer.items() if not restless or one.offering.spot is False}
    # Each nodeset that has such VMs may open them for its share of what is left.
    sharers = sum(
        bool(home.dearer_vms(one, situation.ledger, situation.snapshot)) for one in situation.nodesets
    )
    left, ends = (
        situation.spending.left / max(1, sharers),
        situation.now + situation.picture.seconds_for(jobs, facts.name) - TAIL,
    )
    for node, launch in sorted(one for one in dearer.items() if one[0] not in found):
        more = launch.extra * max(0, ends - max(launch.until, situation.now)) / 3600 if jobs else 0
        if launch.extra and more > left:
            found.add(node)
        else:
            left -= more
    return frozenset(found)
