"""What became of the jobs whose launch failed, and what is being spent. For the history. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.history import Tally, What
from circuit_agent.slurm.failover.allowance import Allowance
from circuit_agent.slurm.failover.bounces import Victim
from circuit_agent.slurm.failover.notes import RECENT, FailoverNotes
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.reading import Reading


def of_jobs(
    notes: FailoverNotes, victims: Sequence[Victim], reading: Reading
) -> tuple[FailoverNotes, list[Tally]]:
    """A job is seen on several passes, and counted on the first."""
    now, found = reading.snapshot.time, dict[str, Tally]()
    for job, nodeset, *_ in victims:
        what = What.KILLED if job.state == "NODE_FAIL" else What.REQUEUED
        found.setdefault(f"{what} {job.id} {job.restarts}", Tally(nodeset.name, what))
    for record in reading.records:
        for request in record.requests:
            if len(request.tries) > 1 and request.tries[-1].created and now - request.ended < RECENT:
                found |= {
                    f"{What.SAVED} {job} {record.id}": Tally(record.nodeset, What.SAVED)
                    for job in request.jobs
                }
    counted = {key: time for key, time in notes.counted.items() if key in found or now - time < RECENT}
    new = [tally for key, tally in found.items() if key not in counted]
    return replace(notes, counted=dict.fromkeys(found, now) | counted), new


def gauges(parts: Mapping[str, Allowance], situation: Situation) -> Iterator[Tally]:
    """A job that waits for several nodesets that are out counts for the first."""
    if situation.out:
        for want in situation.demand.wants:
            out = [name for name in want.nodesets if situation.decisions[name].out]
            if want.waiting and out:
                yield Tally(out[0], What.WAITED, want.number)
    launches = situation.notes.launches
    for name, part in parts.items() if situation.notes.spare_vms else ():
        paid_for = [node for node in part.spare_vms if node not in launches or launches[node].created]
        yield Tally(name, What.PROBE_TIME, len(paid_for))
