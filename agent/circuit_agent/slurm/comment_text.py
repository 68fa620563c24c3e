"""Our sentence in a job's AdminComment. `why` on a login node has nothing else to go by, so it is read back here."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from math import inf
from typing import NamedTuple

from circuit_agent.slurm.actions import PREFIX, Comment, job_batches, split_comment
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.snapshot import Job

# How a sentence ends, if only a budget keeps the job from a VM.
OVER_BUDGET = {
    Bar.BUDGET: ", and the month's budget for more expensive VMs would not cover its time limit",
    Bar.ACCOUNT_BUDGET: ", and its account's budget for more expensive VMs would not cover its time limit",
    Bar.SPENDING_UNKNOWN: ", and no more expensive VM is bought until an administrator says what the month has cost",
}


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
    over_budget: Bar | None


def read(job: Job) -> Sentence:
    text = split_comment(job)[1]
    topic = next((topic for topic in Topic if text.startswith(topic.value)), None)
    return Sentence(text, topic, next((bar for bar, ending in OVER_BUDGET.items() if ending in text), None))


def advice_on_time_limit(job: Job, over_budget: Bar | None) -> str:
    if over_budget not in (Bar.BUDGET, Bar.ACCOUNT_BUDGET):
        return ""
    command = f"scontrol update jobid={shlex.quote(job.addressable)} timelimit=HOURS:00:00"
    if job.needs.time_limit == inf:
        return f"It has no time limit, and may fit with one. Submit it with --time, or run: {command}"
    return f"A shorter limit may fit: {command}"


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
