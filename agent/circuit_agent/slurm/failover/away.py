"""Which VMs of alternatives take no new job, on a shared partition. Pure.

Slurm gives a VM that is up to any job, without calling the script. So such a VM is open only while jobs
wait, and all of them may have it. A job that arrives is then seen before it can take one.
"""

from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.zones import SetAside, with_room
from circuit_agent.slurm.ledger import Stage
from circuit_agent.slurm.snapshot import NO_NODES

ABOUT_TO_START = 15  # Seconds. A job that is delayed for longer cannot take a VM before the next pass.


def closed(facts: Facts) -> SetAside:
    situation = facts.situation
    snapshot, ledger = situation.snapshot, situation.ledger
    away = facts.nodes & ledger.away
    if not away or not snapshot.shared(facts.nodes):
        return SetAside()
    vms = {node: one.offering for node, one in ledger.of(away) if one.stage is not Stage.ENDING}
    jobs = [
        job
        for want in facts.waiting
        for job in want.waiting
        if job.eligible <= situation.now + ABOUT_TO_START
    ]
    if not jobs:
        # If the nodes with no VM were left open, the next job would buy a VM while one stood idle.
        spare_room = not with_room(snapshot).isdisjoint(vms)
        cold = facts.nodes - snapshot.warm - snapshot.booting if spare_room else NO_NODES
        return SetAside(
            cold.union(vms), note="VMs of alternatives are opened to each job once it has been seen"
        )
    barred = {
        key for needs in {job.needs for job in jobs} for key in situation.picture.barred(facts.name, needs)
    }
    refused = frozenset(node for node, key in vms.items() if key in barred)
    # With no other node left, a job that refuses an idle VM would wait for as long as that stayed up.
    in_the_way = NO_NODES if facts.launchable else (refused & snapshot.idle) - snapshot.static
    return SetAside(
        refused, in_the_way, "a job that waits may not have some VMs of alternatives" * bool(refused)
    )
