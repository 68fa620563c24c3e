"""Ending a job's wait for a VM. There are two limits: `wait=10m` in its comment, and the budget."""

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
from circuit_agent.slurm.launches.budget import purse
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.ledger.launch import Stage, State
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, accounts_of, names, union

MOST_AT_ONCE = 50  # Jobs. Each takes two or three commands.
OVER_BUDGET = "for some of its VMs, since the budget no longer covers the more expensive ones that it has"


class Patience(Reconciler[Reading]):
    name = "limits on waiting"

    def __init__(self, notes: Notes, run: Callable[..., str], picture: PictureOf) -> None:
        super().__init__(notes, run)
        self.picture = picture

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        picture = self.picture(reading, decisions, now)
        waiting = _with_a_limit(picture)
        to_end = dict.fromkeys(_over_budget(picture), OVER_BUDGET)
        for job, nodeset in waiting:
            if now >= picture.denied_since(job, nodeset, picture.ledger) + job.needs.patience:
                waited, cause = span(job.needs.patience), cause_of(decisions[nodeset])
                to_end[job] = f"{waited} for a VM as its comment asks, because of {cause}"
        actions = [action for job, why in list(to_end.items())[:MOST_AT_ONCE] for action in _end(job, why)]
        return Plan(actions, ALERT if waiting else QUIET)


def _with_a_limit(picture: Picture) -> list[tuple[Job, str]]:
    if all(job.needs.patience == inf for job in picture.snapshot.jobs):
        return []
    return [(job, nodeset) for job, nodeset in _cannot_begin(picture) if job.needs.patience < inf]


def _cannot_begin(picture: Picture) -> Iterator[tuple[Job, str]]:
    """A job whose VMs have been asked for may have them at any moment, so it is left until Google has answered."""
    yield from waiters.in_the_queue(picture)
    for job, nodeset, launches in waiters.on_their_nodes(picture):
        if any(launch.state in (State.PARKED, State.QUEUED) for launch in launches.values()):
            yield job, nodeset


def _over_budget(picture: Picture) -> Iterator[Job]:
    """An srun can be given a VM that is up, and wait for the rest. That VM is paid for, while no time limit runs."""
    ledger = picture.ledger
    parked = {node for node, launch in ledger.of(ledger.at(Stage.WANTED)) if launch.state is State.PARKED}
    if not (parked and picture.budget):
        return
    money = purse(ledger, picture.budget, picture.now)
    for job in sorted({job for node in _paid_for_and_idle(picture) for job in picture.jobs_on.get(node, ())}):
        waits = not job.batch and job.id in ledger.denials and not parked.isdisjoint(names(job.nodes))
        if waits and money.overdrawn(accounts_of([job])):
            yield job


def _paid_for_and_idle(picture: Picture) -> set[str]:
    """A VM that another job runs on would be paid for anyway."""
    ledger = picture.ledger
    paid_for = {node for node, launch in ledger.of(ledger.away & ledger.at(Stage.UP)) if launch.extra}
    if not paid_for:
        return paid_for
    return paid_for - union(names(job.nodes) for job in picture.snapshot.jobs if job.running)


def _end(job: Job, why: str) -> Iterator[Action]:
    sentence = f"{Topic.ENDED.value} {why}"
    if not job.batch:
        yield TellOwner((job.id,), f"This job is {sentence}.")
    yield from edits([job], {job.id: sentence}, 1)
    yield EndWait((job.leader if "+" in job.id else job.addressable,), job.queued)
