"""What failover has to remember about Slurm, because no snapshot shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.model import Cause
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import MoveJobs, Probe, ReturnNodes
from circuit_agent.slurm.exclusions import Exclude, Release

RECENT = 600  # Seconds for which a failure is remembered.


@dataclass(frozen=True)
class Failure:
    """A failed launch."""

    time: float
    nodes: str = ""  # A hostlist. Release 0.1.0 did not note it.
    cause: Cause = Cause.UNKNOWN
    text: str = ""
    source: str = ""
    timed_out: bool = False
    despite_exclusion: bool = False  # Its nodes were excluded before it began.


@dataclass(frozen=True)
class Launch:
    """A node's, until the node has registered."""

    began: float
    created: bool = False
    despite_exclusion: bool = False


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
class SpareVM:
    """One that no job has: a probe's, or one that a partly failed launch left behind."""

    launched: float
    booted: float = 0


@dataclass(frozen=True)
class FailoverNotes:
    NAME: ClassVar[str] = "slurm failover 1"

    read_at: float = 0
    # Hostlists, as of then.
    without_vm: tuple[str, ...] = ()
    with_vm: tuple[str, ...] = ()
    ending: str = ""  # Nodes whose VM is being deleted.
    excluded: tuple[str, ...] = ()
    vm_ended: float = 0  # When the last of those went.
    resumed_at: float = 0  # When the resume program last tried a launch...
    bypassed_at: float = 0  # ...and when a nodeset with alternatives was last launched without it.
    tries_failed_at: dict[str, float] = field(default_factory=dict)  # The resume program's, by choice.
    # By node.
    launches: dict[str, Launch] = field(default_factory=dict)
    failed_nodes: dict[str, float] = field(default_factory=dict)  # Known to have no VM, and since when.
    cause_awaited: dict[str, float] = field(default_factory=dict)  # It failed, and nothing says why yet.
    spare_vms: dict[str, SpareVM] = field(default_factory=dict)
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

    def after_clock_step(self, now: float) -> "FailoverNotes":
        """Times in the future would hold everything up. Only the VMs that are ours to end must not be forgotten."""
        return FailoverNotes(spare_vms=dict.fromkeys(self.spare_vms, SpareVM(now)))


def intend(notes: FailoverNotes, actions: Sequence[Action], now: float) -> FailoverNotes:
    for action in actions:
        match action:
            case MoveJobs(jobs):
                notes = replace(notes, moved_jobs=dict.fromkeys(jobs, now) | notes.moved_jobs)
            case Probe(nodes):
                notes = replace(
                    notes,
                    launches=notes.launches | dict.fromkeys(nodes, Launch(now)),
                    spare_vms=notes.spare_vms | dict.fromkeys(nodes, SpareVM(now)),
                    last_probe_times=notes.last_probe_times | {action.nodeset: now},
                )
            case ReturnNodes(nodes):
                known = [node for node in nodes if node in notes.failed_nodes]
                notes = replace(notes, failed_nodes=notes.failed_nodes | dict.fromkeys(known, now))
            case Exclude() | Release():
                notes = replace(notes, excluded=())  # Until the next read, any node may have been freed.
    return notes
