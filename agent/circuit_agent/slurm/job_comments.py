"""Telling a job's owner what holds it back and where it runs: in its AdminComment, and on an srun's terminal."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import ClassVar, NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, OfferingKey
from capacity_circuit.text import count
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import cause_of
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.actions import JOB_BATCH, PREFIX, Comment, TellOwner, batches, split_comment
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.launches.obstacles import lacks_only_budget
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, names

MOST_EDITS = 200  # In ALERT seconds. Each is a request to slurmctld, and a line in its log.
OVER_BUDGET = ", and the budget for dearer VMs would not cover its time limit"
RECORD = re.compile(r"launched in [^;]*")  # The part of our sentence that stays after the job's end.


@dataclass(frozen=True)
class CommentNotes:
    NAME: ClassVar[str] = "job comments 1"

    edited_at: float = 0
    told: dict[str, str] = field(default_factory=dict)  # By job, the last news that its terminal had.


class Word(NamedTuple):
    comment: str
    news: str = ""  # For a terminal.
    detail: str = ""  # It follows that. A change in it is not news.


class Waiting:
    """Puts into words why a job waits for a nodeset."""

    def __init__(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> None:
        self.ledger = reading.ledger
        self.picture = Picture.of(reading, decisions)
        self._menu = cache(lambda name: self.picture.menu(self._nodesets[name], self.ledger, now))
        self._nodesets = {one.name: one for one in reading.nodesets}
        self._words: dict[tuple[object, ...], Word] = {}

    def __call__(self, job: Job, what: str, nodeset: str, *, covered: bool = False) -> Word:
        """Jobs that ask for the same are told the same. One that is `covered` has had its share of the budget."""
        budgeted = self.picture.per_month is not None and not covered
        key = (what, nodeset, job.needs, job.size) if budgeted else (what, nodeset)
        if key not in self._words:
            over = budgeted and lacks_only_budget(
                self.picture.need_of(job, nodeset, self.ledger), self._menu(nodeset)
            )
            self._words[key] = self._word(what, nodeset, over)
        return self._words[key]

    def _word(self, what: str, nodeset: str, over_budget: bool) -> Word:
        decision = self.picture.decisions[nodeset]
        cause, outage = cause_of(decision) + OVER_BUDGET * over_budget, decision.outage
        said = f" Google said: {outage.evidence.text[:300]}" if outage and not outage.silent else ""
        return Word(
            f"{what}, because of {cause}",
            f"This job cannot have its nodes yet, because of {cause}, so it waits.",
            said,
        )


def edits(jobs: Sequence[Job], wanted: Mapping[str, str], most: int) -> list[Comment]:
    """Slurm lists the front of the queue first."""
    stale = (
        (job, text)
        for job in jobs
        if (job.comment or job.id in wanted) and not job.over
        if (text := _rewritten(job, wanted.get(job.id, ""))) != job.comment
    )
    by_text = defaultdict(list)
    for job, text in islice(stale, most):
        # scontrol does not take an array's range in a list.
        by_text[text, job.id if job.id.endswith("]") else ""].append(job.addressable)
    return [Comment(some, text) for (text, _), ids in by_text.items() for some in batches(ids, JOB_BATCH)]


def record_of(job: Job) -> str:
    return "" if job.queued else "".join(RECORD.findall(split_comment(job)[1]))


def _rewritten(job: Job, sentence: str) -> str:
    """What others wrote stays as it is. Only the record is worth adding to that."""
    theirs, ours = split_comment(job)
    if not sentence and job.running and not job.restarts:
        sentence = record_of(job)  # Its nodeset may have left the config.
    if theirs:
        sentence = "".join(RECORD.findall(sentence))
    if not sentence or sentence == ours:
        return job.comment if sentence else theirs
    return f"{theirs}{' ' * bool(theirs)}{PREFIX}{sentence}."


def _held_back(
    reading: Reading, decisions: Mapping[str, Decision], waiting: Waiting, now: float
) -> Iterator[tuple[Job, Word]]:
    snapshot = reading.snapshot
    excluded = exclusions.excluded_nodes(snapshot)
    if not excluded:
        return
    free = (snapshot.ready | snapshot.idle) - excluded
    shut = {exclusions.nodeset_of(name) for name in exclusions.in_place(snapshot)}
    for want in Demand(snapshot, reading.nodesets, (), now).wants:
        holding = [name for name in want.nodesets if name in shut and decisions[name].limited]
        if want.waiting and holding and len(want.usable & free) < want.size:
            yield from (
                (job, waiting(job, f"held back from nodeset {holding[0]}", holding[0]))
                for job in want.waiting
            )


def _launching(
    reading: Reading, decisions: Mapping[str, Decision], waiting: Waiting
) -> Iterator[tuple[Job, Word]]:
    """Jobs whose nodes wait for capacity. They keep the comment while another attempt is made."""
    ledger = reading.ledger
    without_vm = ledger.at(Stage.WANTED, Stage.ASKED)
    for job in reading.snapshot.jobs if without_vm and ledger.denials else ():
        if job.booting and job.id in ledger.denials and (nodes := names(job.nodes) & without_vm):
            its = (one.name for one in reading.nodesets if not one.names.isdisjoint(nodes))
            queue = next((one.offering.zone for _, one in ledger.of(nodes) if one.queued), "")
            if limited := next((name for name in its if decisions[name].limited), None):
                what = f"waiting for a VM{f' in the flex-start queue of {queue}' * bool(queue)}"
                covered = any(one.stage is Stage.ASKED and one.offering != OWN for _, one in ledger.of(nodes))
                word = waiting(job, what, limited, covered=covered)
                yield (
                    job,
                    word._replace(news=word.news + f" It is queued at Google, in {queue}." * bool(queue)),
                )


def _away(reading: Reading) -> Iterator[tuple[Job, Word]]:
    """Jobs that have all their VMs, of which some are an alternative's."""
    ledger = reading.ledger
    without_vm = ledger.at(Stage.WANTED, Stage.ASKED, Stage.FAILED)
    for job in reading.snapshot.jobs if ledger.away else ():
        if (
            job.nodes
            and not job.over
            and (nodes := names(job.nodes) & ledger.away)
            and without_vm.isdisjoint(names(job.nodes))
        ):
            places = {
                _place(launch.offering, nodeset)
                for nodeset in reading.nodesets
                for _, launch in ledger.of(nodeset.names & nodes)
            }
            preempted = len(reading.preemptions.by_job.get(job.id, ()))
            text = (
                f"launched in {' and '.join(sorted(places))}"
                + f" after {count(preempted, 'preemption')}" * bool(preempted)
            )
            yield job, Word(text, f"This job is {text}, which is not its nodeset's own choice.")


def _place(key: OfferingKey, nodeset: Nodeset) -> str:
    machine = key.machine_type or nodeset.machine_type or "the nodeset's machine type"
    changes = {name: value for name, value in vars(key).items() if value is not None}
    return f"{key.zone} on {machine} ({nodeset.model_copy(update=changes).bought})"


def _preempted(reading: Reading) -> Iterator[tuple[Job, Word]]:
    for job in reading.snapshot.jobs if reading.preemptions.recent else ():
        if job.restarts and (node := reading.preemptions.node_of(job, reading.snapshot)):
            yield job, Word(f"Compute Engine preempted the spot VM of its node {node}")


class JobComments(Reconciler[Reading]):
    name = "job comments"

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        notes, jobs = self.notes.recall(CommentNotes), reading.snapshot.jobs
        away = list(_away(reading))
        # A job may be short, and Slurm takes no comment once it has ended. So a record is never put off.
        actions: list[Action] = [
            *edits([job for job, _ in away], {job.id: word.comment for job, word in away}, len(away))
        ]
        waiting = Waiting(reading, decisions, now)
        resting = 0 <= now - notes.edited_at < ALERT
        said = (
            away
            if resting
            else [
                *_preempted(reading),
                *_held_back(reading, decisions, waiting, now),
                *_launching(reading, decisions, waiting),
                *away,
            ]
        )
        words = {job.id: (job, word) for job, word in said}
        if not resting:
            recorded = {job.id for job, _ in away}
            others = [job for job in jobs if job.id not in recorded] if recorded else jobs
            actions += edits(others, {name: word.comment for name, (_, word) in words.items()}, MOST_EDITS)
        live = {job.id for job in jobs if not job.over} if notes.told else set()
        told = {job: news for job, news in notes.told.items() if job in live}
        untold = (
            one for one in words.values() if not one[0].batch and one[1].news not in ("", told.get(one[0].id))
        )
        for job, word in list(islice(untold, MOST_EDITS)):
            actions.append(TellOwner(job.id, word.news + word.detail))
            told[job.id] = word.news
        edited_at = now if actions and not resting else notes.edited_at
        return Plan(actions, ALERT if actions or resting else QUIET, notes=CommentNotes(edited_at, told))
