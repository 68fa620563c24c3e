"""Ending a job whose comment has `wait=10m`, once a shortage has kept it waiting for that long."""

from collections.abc import Callable, Iterator, Mapping
from math import inf

from capacity_circuit.decision import Decision
from capacity_circuit.text import span
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import cause_of
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.slurm import waiters
from circuit_agent.slurm.actions import EndWait, TellOwner
from circuit_agent.slurm.comment_text import Topic, edits
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.ledger.launch import State
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job

MOST_AT_ONCE = 50  # Jobs. Each takes two or three commands.


class Patience(Reconciler[Reading]):
    name = "limits on waiting"

    def __init__(self, notes: Notes, run: Callable[..., str], picture: PictureOf) -> None:
        super().__init__(notes, run)
        self.picture = picture

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if all(job.needs.patience == inf for job in reading.snapshot.jobs):
            return Plan()
        picture = self.picture(reading, decisions, now)
        waiting = [(job, nodeset) for job, nodeset in _cannot_begin(picture) if job.needs.patience < inf]
        spent = [
            (job, nodeset)
            for job, nodeset in waiting
            if now >= picture.denied_since(job, nodeset, picture.ledger) + job.needs.patience
        ]
        actions = [
            action for job, nodeset in spent[:MOST_AT_ONCE] for action in _end(job, decisions[nodeset])
        ]
        return Plan(actions, ALERT if waiting else QUIET)


def _cannot_begin(picture: Picture) -> Iterator[tuple[Job, str]]:
    """A job whose VMs have been asked for may have them at any moment, so it is left until Google has answered."""
    yield from waiters.in_the_queue(picture)
    for job, nodeset, launches in waiters.on_their_nodes(picture):
        if any(launch.state in (State.PARKED, State.QUEUED) for launch in launches.values()):
            yield job, nodeset


def _end(job: Job, decision: Decision) -> Iterator[Action]:
    waited, cause = span(job.needs.patience), cause_of(decision)
    sentence = f"{Topic.ENDED.value} {waited} for a VM as its comment asks, because of {cause}"
    if not job.batch:
        yield TellOwner((job.id,), f"This job is {sentence}.")
    yield from edits([job], {job.id: sentence}, 1)
    yield EndWait((job.leader if "+" in job.id else job.addressable,), job.queued)
