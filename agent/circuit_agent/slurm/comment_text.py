"""Our sentence in a job's AdminComment. `why` on a login node has nothing else to go by, so it is read back here."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import NamedTuple

from circuit_agent.slurm.actions import PREFIX, Comment, job_batches, split_comment
from circuit_agent.slurm.snapshot import Job

OVER_BUDGET = ", and the budget for dearer VMs would not cover its time limit"


class Topic(Enum):
    """Each value is how such a sentence begins."""

    HELD_BACK = "held back from nodeset"
    HOLDING = "waiting for a VM"
    ENDED = "ended after waiting"
    LAUNCHED = "launched in"
    PREEMPTED = "Compute Engine preempted the spot VM of its node"


_RECORD = re.compile(rf"{Topic.LAUNCHED.value} [^;]*")  # The part that stays after the job's end.


class Sentence(NamedTuple):
    text: str
    topic: Topic | None
    over_budget: bool


def read(job: Job) -> Sentence:
    text = split_comment(job)[1]
    return Sentence(
        text, next((topic for topic in Topic if text.startswith(topic.value)), None), OVER_BUDGET in text
    )


def record_of(job: Job) -> str:
    return "" if job.queued else "".join(_RECORD.findall(split_comment(job)[1]))


def edits(jobs: Sequence[Job], wanted: Mapping[str, str], most: int) -> list[Comment]:
    """The commands that give the jobs these sentences, and the others none. Slurm lists the front of the queue first."""
    stale = (
        (job, text)
        for job in jobs
        if (job.comment or job.id in wanted) and not job.over
        if (text := _rewritten(job, wanted.get(job.id, ""))) != job.comment
    )
    by_text = defaultdict(list)
    for job, text in islice(stale, most):
        by_text[text].append(job)
    return [Comment(batch, text) for text, alike in by_text.items() for batch in job_batches(alike)]


def _rewritten(job: Job, sentence: str) -> str:
    """What others wrote stays as it is. Only the record is worth adding, in front, where sacct's column shows it."""
    theirs, ours = split_comment(job)
    if not sentence and job.running and not job.restarts:
        sentence = record_of(job)  # Its nodeset may have left the config.
    if theirs:
        sentence = "".join(_RECORD.findall(sentence))
    if not sentence:
        return theirs
    if sentence == ours:
        return job.comment
    return f"{PREFIX}{sentence}. {theirs}" if theirs else f"{PREFIX}{sentence}."
