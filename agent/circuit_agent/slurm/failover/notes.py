"""What failover has to remember about Slurm, because no snapshot shows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from capacity_circuit.model import Nodeset
from circuit_agent.base.actions import Action
from circuit_agent.slurm.actions import MoveJobs, Probe, ReturnNodes
from circuit_agent.slurm.snapshot import NO_VM, Snapshot

RECENT = 600  # Seconds for which a failure's nodes and jobs are remembered.


class Requeue(NamedTuple):
    node: str  # The one whose failure caused it.
    time: float


@dataclass(frozen=True)
class ProbeTimes:
    launched: float
    booted: float = 0


@dataclass(frozen=True)
class FailoverNotes:
    NAME: ClassVar[str] = "slurm failover 1"

    read_at: float = 0
    without_vm: tuple[str, ...] = ()  # Hostlists of the nodes that had none then.
    # By node.
    launch_started: dict[str, float] = field(default_factory=dict)  # The last read before it began to boot.
    failed_nodes: dict[str, float] = field(default_factory=dict)  # Until they are back in service.
    cause_awaited: dict[str, float] = field(default_factory=dict)  # It failed, and nothing says why yet.
    probe_nodes: dict[str, ProbeTimes] = field(default_factory=dict)
    # By nodeset.
    failure_times: dict[str, tuple[float, ...]] = field(default_factory=dict)  # The latest few.
    last_probe_times: dict[str, float] = field(default_factory=dict)
    # By job.
    requeues: dict[str, Requeue] = field(default_factory=dict)
    moved_jobs: dict[str, float] = field(default_factory=dict)  # When its delay was first lifted.


def intend(notes: FailoverNotes, actions: Sequence[Action], now: float) -> FailoverNotes:
    for action in actions:
        match action:
            case MoveJobs(jobs):
                notes = replace(notes, moved_jobs=dict.fromkeys(jobs, now) | notes.moved_jobs)
            case Probe(nodes):
                notes = replace(
                    notes,
                    probe_nodes=notes.probe_nodes | dict.fromkeys(nodes, ProbeTimes(now)),
                    last_probe_times=notes.last_probe_times | {action.nodeset: now},
                )
            case ReturnNodes(nodes):
                explained = [node for node in nodes if node not in notes.cause_awaited]
                notes = replace(notes, failed_nodes=notes.failed_nodes | dict.fromkeys(explained, now))
    return notes


def advance(notes: FailoverNotes, snapshot: Snapshot, nodesets: Sequence[Nodeset]) -> FailoverNotes:
    """Bring them up to the snapshot's time, and forget what no longer matters."""
    now = snapshot.time
    booting = [node for nodeset in nodesets for node in snapshot.booting & nodeset.names]
    return FailoverNotes(
        read_at=now,
        without_vm=tuple(group.hostlist for group in snapshot.groups if not group.flags.isdisjoint(NO_VM)),
        launch_started={node: notes.launch_started.get(node, notes.read_at) for node in booting},
        failed_nodes={
            node: time
            for node, time in notes.failed_nodes.items()
            if now - time < RECENT and node not in snapshot.warm and node not in snapshot.ready
        },
        cause_awaited={
            node: time for node, time in notes.cause_awaited.items() if node not in notes.failed_nodes
        },
        probe_nodes=dict(_still_probes(notes, snapshot)),
        failure_times=notes.failure_times,
        last_probe_times={
            name: time for name, time in notes.last_probe_times.items() if name in notes.failure_times
        },
        requeues={job: requeue for job, requeue in notes.requeues.items() if now - requeue.time < RECENT},
        moved_jobs={job: time for job, time in notes.moved_jobs.items() if now - time < RECENT},
    )


def _still_probes(notes: FailoverNotes, snapshot: Snapshot) -> Iterator[tuple[str, ProbeTimes]]:
    """A probe is ours until it fails or is powered down, or a job or a person takes it."""
    for node, probe in notes.probe_nodes.items():
        if node in snapshot.busy or node in snapshot.withdrawn:
            continue
        if node in snapshot.warm and node not in snapshot.static:
            yield node, replace(probe, booted=probe.booted or snapshot.time)
        elif node in snapshot.booting:
            yield node, probe
