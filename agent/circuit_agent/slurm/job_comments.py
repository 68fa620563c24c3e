"""Telling a job's owner, in its AdminComment, what holds it back. The plan is pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from circuit_agent.base.actions import Action
from circuit_agent.base.explain import cause_of
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.actions import JOB_BATCH, PREFIX, Comment, batches, may_comment
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.ledger import Stage
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot, names

MOST_EDITS = 200  # In ALERT seconds. Each is a request to slurmctld, and a line in its log.


@dataclass(frozen=True)
class CommentNotes:
    NAME: ClassVar[str] = "job comments 1"

    edited_at: float = 0


def edits(snapshot: Snapshot, wanted: Mapping[str, str], most: int = MOST_EDITS) -> list[Comment]:
    """Slurm lists the front of the queue first."""
    stale = (
        (job, text)
        for job in snapshot.jobs
        if (text := wanted.get(job.id, "")) != job.comment and may_comment(job)
    )
    by_text = defaultdict(list)
    for job, text in islice(stale, most):
        # scontrol does not take an array's range in a list.
        by_text[text, job.id if job.id.endswith("]") else ""].append(job.addressable)
    return [Comment(some, text) for (text, _), jobs in by_text.items() for some in batches(jobs, JOB_BATCH)]


def _held_back(reading: Reading, decisions: Mapping[str, Decision], now: float) -> Iterator[tuple[str, str]]:
    snapshot = reading.snapshot
    excluded = exclusions.excluded_nodes(snapshot)
    if not excluded:
        return
    free = (snapshot.ready | snapshot.idle) - excluded
    shut = {exclusions.nodeset_of(name) for name in exclusions.in_place(snapshot)}
    for want in Demand(snapshot, reading.nodesets, (), now).wants:
        holding = [name for name in want.nodesets if name in shut and decisions[name].limited]
        if want.waiting and holding and len(want.usable & free) < want.size:
            text = f"held back from nodeset {holding[0]}, because of {cause_of(decisions[holding[0]])}"
            yield from ((job.id, text) for job in want.waiting)


def _launching(reading: Reading) -> Iterator[tuple[str, str]]:
    """Jobs whose nodes wait for capacity. They keep the comment while another attempt is made."""
    ledger, waiting = reading.ledger, {}
    for node, launch in ledger.of(ledger.at(Stage.WANTED, Stage.ASKED)):
        if launch.notified:
            causes = [one.cause for one in ledger.tried(launch) if one.failed and one.cause]
            after = f", after a failed launch ({causes[0].kind})" if causes else ""
            waiting[node] = f"waiting for a VM{after}"
    for job in reading.snapshot.jobs if waiting else ():
        if job.state == "CONFIGURING" and (nodes := names(job.nodes) & waiting.keys()):
            yield job.id, waiting[min(nodes)]


def _preempted(snapshot: Snapshot, preemptions: Preemptions) -> Iterator[tuple[str, str]]:
    for job in snapshot.jobs if preemptions.recent else ():
        if (job.restarts or job.state == "NODE_FAIL") and (node := preemptions.node_of(job, snapshot)):
            yield job.id, f"Compute Engine preempted the spot VM of its node {node}"


class JobComments(Reconciler[Reading]):
    name = "job comments"

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        if 0 <= (rested := now - self.notes.recall(CommentNotes).edited_at) < ALERT:
            return Plan(again=ALERT - rested)
        said = [
            *_preempted(reading.snapshot, reading.preemptions),
            *_held_back(reading, decisions, now),
            *_launching(reading),
        ]
        actions = edits(reading.snapshot, {job: PREFIX + text for job, text in said})
        return Plan(actions, ALERT if actions else QUIET, notes=CommentNotes(now) if actions else None)

    def apply(self, action: Action) -> None:
        try:
            super().apply(action)
        except Problem as problem:
            if "Invalid job id" not in str(problem) and "already finished" not in str(problem):
                raise
