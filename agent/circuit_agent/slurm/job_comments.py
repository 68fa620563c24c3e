"""Telling a job's owner what holds it back and where it runs: in its AdminComment, and on an srun's terminal."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, OfferingKey
from capacity_circuit.text import count
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import cause_of
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.slurm import waiters
from circuit_agent.slurm.actions import TellOwner
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.comment_text import OVER_BUDGET, Topic, advice_on_time_limit, edits
from circuit_agent.slurm.launches.obstacles import budget_in_the_way
from circuit_agent.slurm.launches.picture import Picture, PictureOf
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, names

MOST_EDITS = 200  # In ALERT seconds. Each is a request to slurmctld, and a line in its log.


@dataclass(frozen=True)
class CommentNotes:
    NAME: ClassVar[str] = "job comments 1"

    edited_at: float = 0
    told: dict[str, str] = field(default_factory=dict)  # By job, the last news that its terminal had.


class Word(NamedTuple):
    comment: str
    news: str = ""  # For a terminal.
    detail: str = ""  # It follows that. A change in it is not news.
    over_budget: Bar | None = None


Said = Iterator[tuple[Job, Word]]


class JobComments(Reconciler[Reading]):
    name = "job comments"

    def __init__(self, notes: Notes, run: Callable[..., str], picture: PictureOf) -> None:
        super().__init__(notes, run)
        self.picture = picture

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        picture, notes = self.picture(reading, decisions, now), self.notes.recall(CommentNotes)
        # A job may be short, and Slurm takes no comment once it has ended. So a record is never put off.
        words = dict(_away(picture))
        actions: list[Action] = [*edits(list(words), _comments(words), len(words))]
        resting = 0 <= now - notes.edited_at < ALERT
        if not resting:
            recorded = {job.id for job in words}
            others = [job for job in picture.snapshot.jobs if job.id not in recorded]
            words = dict([*_preempted(picture), *_held_back(picture), *_holding(picture)]) | words
            actions += edits(others, _comments(words), MOST_EDITS)
        told = _still_told(notes, picture)
        for job, word in list(islice(_untold(words, told), MOST_EDITS)):
            actions.append(TellOwner((job.id,), word.news + word.detail))
            if advice := advice_on_time_limit(job, word.over_budget):
                actions.append(TellOwner((job.id,), advice))
            told[job.id] = word.news
        edited_at = now if actions and not resting else notes.edited_at
        return Plan(actions, ALERT if actions or resting else QUIET, notes=CommentNotes(edited_at, told))


def _comments(words: Mapping[Job, Word]) -> dict[str, str]:
    return {job.id: word.comment for job, word in words.items()}


def _still_told(notes: CommentNotes, picture: Picture) -> dict[str, str]:
    if not notes.told:
        return {}
    return {
        job.id: notes.told[job.id] for job in picture.snapshot.jobs if job.id in notes.told and not job.over
    }


def _untold(words: Mapping[Job, Word], told: Mapping[str, str]) -> Said:
    return (
        (job, word)
        for job, word in words.items()
        if not job.batch and word.news not in ("", told.get(job.id))
    )


# Jobs that wait


def _waits(what: str, decision: Decision, *, over_budget: Bar | None) -> Word:
    cause, outage = cause_of(decision), decision.outage
    if over_budget:
        cause += OVER_BUDGET[over_budget]
    said = f" Google said: {outage.evidence.text[:300]}" if outage and not outage.silent else ""
    return Word(
        f"{what}, because of {cause}",
        f"This job cannot have its nodes yet, because of {cause}, so it waits.",
        said,
        over_budget,
    )


def _over_budget(job: Job, nodeset: str, picture: Picture) -> Bar | None:
    if picture.budget is None or nodeset not in picture.menus:
        return None
    return budget_in_the_way(picture.need_of(job, nodeset, picture.ledger), picture.menus[nodeset])


def _held_back(picture: Picture) -> Said:
    """Jobs that ask for the same are told the same."""
    words = dict[object, Word]()
    for job, nodeset in waiters.in_the_queue(picture):
        key = nodeset, job.size, job.needs
        if key not in words:
            over = _over_budget(job, nodeset, picture)
            words[key] = _waits(
                f"{Topic.HELD_BACK.value} {nodeset}", picture.decisions[nodeset], over_budget=over
            )
        yield job, words[key]


def _holding(picture: Picture) -> Said:
    for job, nodeset, launches in waiters.on_their_nodes(picture):
        word = _for_a_holder(job, nodeset, launches, picture)
        # Slurm cannot move it, and no longer says which other partitions it named.
        if not job.batch and (partitions := picture.room_for(job, nodeset)):
            advice = f"Partition {partitions[0]} has room now: to use that, cancel this job and start it again there."
            word = word._replace(news=f"{word.news} {advice}")
        yield job, word


def _for_a_holder(job: Job, nodeset: str, launches: Mapping[str, Launch], picture: Picture) -> Word:
    # One that has asked for an alternative has had its share of the budget.
    covered = any(launch.stage is Stage.ASKED and launch.offering != OWN for launch in launches.values())
    decision, over = picture.decisions[nodeset], None if covered else _over_budget(job, nodeset, picture)
    if zone := next((launch.offering.zone for launch in launches.values() if launch.queued), ""):
        word = _waits(f"{Topic.HOLDING.value} in the flex-start queue of {zone}", decision, over_budget=over)
        return word._replace(news=f"{word.news} It is queued at Google, in {zone}.")
    return _waits(Topic.HOLDING.value, decision, over_budget=over)


def _preempted(picture: Picture) -> Said:
    if picture.preemptions.recent:
        for job in picture.snapshot.jobs:
            if job.restarts and (node := picture.preemptions.node_of(job, picture.snapshot)):
                yield job, Word(f"{Topic.PREEMPTED.value} {node}")


# Jobs that have their VMs


def _away(picture: Picture) -> Said:
    """Jobs that have all their VMs, of which some are an alternative's."""
    ledger = picture.ledger
    if not ledger.away:
        return
    without_vm = ledger.at(Stage.WANTED, Stage.ASKED, Stage.FAILED)
    for job in picture.snapshot.jobs:
        if not job.nodes or job.over or not without_vm.isdisjoint(names(job.nodes)):
            continue
        if away := names(job.nodes) & ledger.away:
            places = {
                _place(launch.offering, nodeset)
                for nodeset in picture.nodesets
                for _, launch in ledger.of(nodeset.names & away)
            }
            text = f"{Topic.LAUNCHED.value} {' and '.join(sorted(places))}"
            if losses := picture.record(job, ledger).losses:
                text += f" after {count(len(losses), 'preemption')}"
            news = f"This job is {text}, which is not its nodeset's own choice."
            # In cents, since a full stop ends our sentence.
            if cents := round(100 * round(sum(launch.extra for _, launch in ledger.of(away)), 2)):
                text += f" for an estimated {cents} cents more an hour"
            yield job, Word(text, news)


def _place(key: OfferingKey, nodeset: Nodeset) -> str:
    machine = key.machine_type or nodeset.machine_type or "the nodeset's machine type"
    changes = {name: value for name, value in vars(key).items() if value is not None}
    loose = " with no placement group" * key.loose
    return f"{key.zone} on {machine} ({nodeset.model_copy(update=changes).bought}){loose}"
