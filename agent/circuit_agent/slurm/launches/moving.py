"""Batch jobs that hold nodes with no VM, and would start sooner in another nodeset.

A --no-requeue job is among them. It has not begun, so putting it back in the queue runs nothing twice.
"""

from collections.abc import Iterator, Sequence

from circuit_agent.slurm.launches.needs import Choice
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import State
from circuit_agent.slurm.snapshot import Job, Snapshot, names

MOST_AT_ONCE = 20  # Jobs. Each takes several commands.


def movable(waiting: Sequence[Choice], picture: Picture, ledger: Ledger, now: float) -> Iterator[Choice]:
    taken, moved = set[str](), 0
    for choice in waiting:
        if moved < MOST_AT_ONCE and len(choice.jobs) == 1 and _may_move(choice, picture, ledger, now):
            job = choice.jobs[0]
            elsewhere = sorted(picture.free_elsewhere(job, choice.nodeset.name) - taken)
            if len(elsewhere) >= job.size:
                taken.update(elsewhere[: job.size])
                moved += 1
                yield choice


def _may_move(choice: Choice, picture: Picture, ledger: Ledger, now: float) -> bool:
    (job,) = choice.jobs
    # Unless its nodeset is shut, Slurm would hand the job another of the same nodes.
    shut = (choice.nodeset.names & picture.snapshot.ready) <= picture.excluded
    parked = all(launch.state is State.PARKED for _, launch in ledger.of(choice.nodes))
    rested = not picture.just_bounced(job, choice.nodeset.name, ledger, now)
    return job.batch and shut and parked and rested and names(job.nodes) == set(choice.nodes)


def left_requeueable(snapshot: Snapshot, ledger: Ledger) -> list[Job]:
    """By an agent that was killed, or refused, between its commands."""
    lent = {job for job, denial in ledger.denials.items() if denial.lent_requeue}
    return [job for job in snapshot.jobs if job.id in lent and job.requeues and not job.over] if lent else []
