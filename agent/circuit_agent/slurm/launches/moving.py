"""Batch jobs that hold nodes with no VM, and would start sooner in another nodeset. Pure.

A --no-requeue job is among them. It has not begun, so putting it back in the queue runs nothing twice.
"""

from collections.abc import Iterator, Sequence

from circuit_agent.slurm import exclusions
from circuit_agent.slurm.launches.needs import Choice
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import Job, Snapshot, names

MOST_AT_ONCE = 20  # Jobs. Each takes several commands.


def movable(waiting: Sequence[Choice], picture: Picture, ledger: Ledger, now: float) -> Iterator[Choice]:
    snapshot = picture.snapshot
    alone = [one for one in waiting if len(one.jobs) == 1 and _may_move(one, picture, ledger, now)]
    if not alone:
        return
    excluded, taken, moved = exclusions.excluded_nodes(snapshot), set[str](), 0
    for choice in alone:
        job, here = choice.jobs[0], choice.nodeset.names
        # Unless its nodeset is shut, Slurm would hand the job another of the same nodes.
        if (here & snapshot.ready) <= excluded and moved < MOST_AT_ONCE:
            elsewhere = sorted(picture.free_elsewhere(job, choice.nodeset.name) - taken)
            if len(elsewhere) >= job.size:
                taken.update(elsewhere[: job.size])
                moved += 1
                yield choice


def _may_move(choice: Choice, picture: Picture, ledger: Ledger, now: float) -> bool:
    (job,) = choice.jobs
    rested = not picture.just_bounced(job, choice.nodeset.name, ledger, now)
    # A script that was killed, or went on alone, may have made a VM.
    sure = not any(one.may_have_vm or one.carrier or one.recalled for _, one in ledger.of(choice.nodes))
    return job.batch and rested and sure and names(job.nodes) == set(choice.nodes)


def left_requeueable(snapshot: Snapshot, ledger: Ledger) -> list[Job]:
    """By an agent that was killed, or refused, between its commands."""
    lent = {job for job, one in ledger.denials.items() if one.lent_requeue}
    return [job for job in snapshot.jobs if job.id in lent and job.requeues and not job.over] if lent else []
