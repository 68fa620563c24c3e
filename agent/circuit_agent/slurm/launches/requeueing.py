"""Putting batch jobs back in Slurm's queue when their nodes can get no VM, and then powering those nodes down.

No node goes DOWN under such a job, so nothing ever shows it as failed. If any command is lost the job still has its
nodes, or is in the queue, and the next pass goes on from there. A --no-requeue job is lent a requeue for the moment
that this takes. It has not begun, so nothing runs twice.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import (
    JOB_BATCH,
    Abandon,
    AllowRequeue,
    ForbidRequeue,
    Requeue,
    Withhold,
    job_batches,
)
from circuit_agent.slurm.launches.needs import Choice
from circuit_agent.slurm.launches.telling import reason_for
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import Job, Snapshot

LENT_FOR = 60  # Seconds after a requeue by which even a command that timed out has been carried out.


def requeue(choices: Sequence[Choice], ledger: Ledger) -> Iterator[Action]:
    """Each choice has a node that is sure to have no VM, so none of its jobs can have begun."""
    alike = defaultdict(list)
    for choice in choices:
        despite_exclusion = all(launch.despite_exclusion for _, launch in ledger.of(choice.nodes))
        alike[choice.nodeset.name, despite_exclusion].append(choice)
    for (nodeset, despite_exclusion), its_choices in alike.items():
        for start in range(0, len(its_choices), JOB_BATCH):
            yield from _together(nodeset, its_choices[start : start + JOB_BATCH], despite_exclusion, ledger)


def _together(
    nodeset: str, choices: Sequence[Choice], despite_exclusion: bool, ledger: Ledger
) -> Iterator[Action]:
    jobs = [job for choice in choices for job in choice.jobs if job.batch]
    nodes = tuple(node for choice in choices for node in choice.nodes)
    # Slurm requeues a heterogeneous job whole, by its first component.
    leaders, error = (
        tuple(dict.fromkeys(job.leader for job in jobs)),
        reason_for(ledger.launches[nodes[0]], ledger),
    )
    lent = list(job_batches(job for job in jobs if not job.requeues))
    yield from (AllowRequeue(batch, nodeset=nodeset) for batch in lent)
    yield Requeue(leaders, nodes, error, despite_exclusion, nodeset=nodeset)
    yield from (ForbidRequeue(batch, nodeset=nodeset) for batch in lent)


def power_down(nodeset: str, nodes: set[str], withheld: Collection[str]) -> Iterator[Action]:
    """For booting nodes with no job. `withheld` are those that an earlier pass made sure would get none."""
    yield from Withhold.of(nodes.difference(withheld), nodeset=nodeset)
    yield from Abandon.of(nodes.intersection(withheld), nodeset=nodeset)


# Requeues that were lent


def lend(jobs: Sequence[str], nodeset: str, ledger: Ledger, now: float) -> None:
    for job in jobs:
        ledger.deny(job, nodeset, now)
        ledger.set("denials", job, replace(ledger.denials[job], lent_requeue=True))


def lent_to(snapshot: Snapshot, ledger: Ledger) -> list[Job]:
    lent = {job for job, denial in ledger.denials.items() if denial.lent_requeue}
    return [job for job in snapshot.jobs if job.id in lent and not job.over] if lent else []


def take_back(snapshot: Snapshot, ledger: Ledger) -> list[Action]:
    """What an agent has left that was killed, or refused, between its commands."""
    return [
        ForbidRequeue(batch)
        for batch in job_batches(job for job in lent_to(snapshot, ledger) if job.requeues)
    ]


def forget_taken_back(snapshot: Snapshot, ledger: Ledger) -> None:
    """From then on, the owner may allow a requeue."""
    for job in lent_to(snapshot, ledger):
        if not (job.requeues or job.booting) and snapshot.time - job.submitted > LENT_FOR:
            ledger.set("denials", job.id, replace(ledger.denials[job.id], lent_requeue=False))
