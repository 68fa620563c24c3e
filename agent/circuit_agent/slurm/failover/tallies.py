"""What became of the jobs whose launch failed, and what is being spent. For the history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from capacity_circuit.history import Tally, What
from circuit_agent.slurm.failover.bounces import Victim
from circuit_agent.slurm.failover.notes import RECENT, FailoverNotes
from circuit_agent.slurm.failover.situation import Situation


def of_jobs(notes: FailoverNotes, victims: Sequence[Victim], now: float) -> tuple[FailoverNotes, list[Tally]]:
    """A job is seen on several passes, and counted on the first."""
    found = dict[str, Tally]()
    for job, nodeset, *_ in victims:
        what = What.KILLED if job.died_with_node else What.REQUEUED
        found.setdefault(f"{what} {job.id} {job.restarts}", Tally(nodeset.name, what))
    counted = {key: time for key, time in notes.counted.items() if key in found or now - time < RECENT}
    new = [tally for key, tally in found.items() if key not in counted]
    return replace(notes, counted=dict.fromkeys(found, now) | counted), new


def gauges(situation: Situation) -> Iterator[Tally]:
    """A job that waits for several nodesets that are out counts for the first."""
    if situation.out:
        for want in situation.demand.wants:
            out = [name for name in want.nodesets if situation.decisions[name].out]
            if want.waiting and out:
                yield Tally(out[0], What.WAITED, want.number)
    yield from (Tally(name, What.WAITED, len(jobs)) for name, jobs in situation.holders.items())
    paid_for = {node for node, launch in situation.ledger.of(situation.ledger.spare) if launch.created}
    if paid_for:
        yield from (
            Tally(nodeset.name, What.PROBE_TIME, len(nodeset.names & paid_for))
            for nodeset in situation.nodesets
        )
    for name, menu in situation.picture.menus.items():
        if menu.offerings[0].bought == "on-demand":
            own_vms = situation.picture.by_name[name].names & situation.snapshot.warm - situation.ledger.away
            yield Tally(name, What.VM_TIME, len(own_vms))
