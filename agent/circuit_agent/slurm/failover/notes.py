"""What failover has to remember about Slurm, because no snapshot shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.classify import classify
from capacity_circuit.hostlist import fold
from capacity_circuit.model import Cause
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import MoveJobs, Probe, Requeue

KEPT_FAILURES = 50  # For each nodeset.
REQUEUED = "requeue"  # The source of a failure for which the agent itself requeued the jobs.
RECENT = 600  # Seconds for which a failure is remembered.


@dataclass(frozen=True)
class Failure:
    """A failed launch that Slurm has heard of, or whose jobs the agent has requeued."""

    time: float
    nodes: str = ""  # A hostlist. Release 0.1.0 did not note it.
    cause: Cause = Cause.UNKNOWN
    text: str = ""
    source: str = ""
    timed_out: bool = False
    despite_exclusion: bool = False  # Its nodes were excluded before it began.


@dataclass(frozen=True)
class Allocation:
    """A job's nodes, while they boot. Once it has been requeued, Slurm no longer says which they were."""

    nodes: str
    restarts: int
    started: float


@dataclass(frozen=True)
class Bounce:
    """A job's latest."""

    restarts: int
    nodesets: tuple[str, ...]  # There are several if it could have been any of them.
    times: dict[str, float] = field(default_factory=dict)  # By nodeset, of this and its earlier bounces.
    # Nodesets that it has met again sooner than Slurm alone would have let it.
    too_soon: tuple[str, ...] = ()
    despite_exclusion: bool = False


@dataclass(frozen=True)
class FailoverNotes:
    NAME: ClassVar[str] = "slurm failover 1"

    read_at: float = 0
    # By nodeset.
    failures: dict[str, tuple[Failure, ...]] = field(default_factory=dict)  # The latest few, oldest first.
    last_probe_times: dict[str, float] = field(default_factory=dict)
    # By job.
    allocations: dict[str, Allocation] = field(default_factory=dict)
    bounces: dict[str, Bounce] = field(default_factory=dict)
    moved_jobs: dict[str, float] = field(default_factory=dict)  # When its delay was first lifted.
    counted: dict[str, float] = field(default_factory=dict)  # What the history has of each, and since when.

    def last_failure(self, nodeset: str) -> float:
        failures = self.failures.get(nodeset)
        return failures[-1].time if failures else 0


def intend(notes: FailoverNotes, actions: Sequence[Action], now: float) -> FailoverNotes:
    for action in actions:
        match action:
            case MoveJobs(jobs):
                notes = replace(notes, moved_jobs=dict.fromkeys(jobs, now) | notes.moved_jobs)
            case Requeue(_, nodes, error, despite_exclusion):
                # Its jobs are then matched to this, as they are to a failure that the platform has told Slurm of.
                failure = Failure(
                    now // 1, fold(nodes), classify(error).cause, error, REQUEUED, False, despite_exclusion
                )
                known = (*notes.failures.get(action.nodeset, ()), failure)[-KEPT_FAILURES:]
                notes = replace(notes, failures=notes.failures | {action.nodeset: known})
            case Probe():
                notes = replace(notes, last_probe_times=notes.last_probe_times | {action.nodeset: now})
    return notes
