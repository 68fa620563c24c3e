"""Spot VMs that were taken back, and the jobs that were on them. They open no circuit. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import NO_NODES, Group, Job, Snapshot, names

# In seconds.
SHOWN_FOR = 86400
SAME_MOMENT = 2
REQUEUED_WITHIN = 5  # A job is back in the queue this soon...
CLEAN_UP = 60  # ...unless it has other nodes, which have to be clean first.


@dataclass(frozen=True)
class Preemptions:
    NAME: ClassVar[str] = "preemptions 1"

    # Nodes that have been counted, and when it happened.
    down: dict[str, float] = field(default_factory=dict)
    # Each is a time, a node, and the circuit of the offering that made its VM.
    recent: tuple[tuple[float, str, str], ...] = ()

    def by_pool(self, *offerings: Nodeset) -> dict[str, int]:
        counts = {
            _pool(one): sum(offering == one.name for _, _, offering in self.recent) for one in offerings
        }
        return {pool: number for pool, number in counts.items() if number}

    def node_of(self, job: Job, snapshot: Snapshot) -> str:
        """The node whose preemption ended the job's last run, if one did."""
        return next(
            (node for time, node, _ in reversed(self.recent) if _ended_by(job, node, time, snapshot)), ""
        )


def _pool(offering: Nodeset) -> str:
    """Which zone of several a VM was in is not known."""
    return " or ".join(key.label for key in offering.pools.values()) or offering.name


def _preempted(snapshot: Snapshot, platform: Platform) -> Iterator[Group]:
    return (one for one in snapshot.groups if "down" in one.flags and platform.preempted.search(one.reason))


def in_snapshot(snapshot: Snapshot, platform: Platform) -> Preemptions:
    """As much as a node's reason still shows."""
    return Preemptions(
        recent=tuple((one.time, node, "") for one in _preempted(snapshot, platform) for node in one.nodes)
    )


def follow(
    before: Preemptions, snapshot: Snapshot, nodesets: Sequence[Nodeset], ledger: Ledger, platform: Platform
) -> tuple[Preemptions, list[str]]:
    """Also returns the circuit of each that is new."""
    down = {
        node: before.down.get(node, one.time) for one in _preempted(snapshot, platform) for node in one.nodes
    }
    new = [
        (
            down[node],
            node,
            (ledger.launches[node].offering if node in ledger.launches else OWN).circuit_name(one.name),
        )
        for one in (nodesets if down else ())
        for node in one.names & (down.keys() - before.down.keys())
    ]
    recent = tuple(one for one in (*before.recent, *new) if snapshot.time - one[0] < SHOWN_FOR)
    return Preemptions(down, recent[-5000:]), [circuit for _, _, circuit in new]


def _ended_by(job: Job, node: str, time: float, snapshot: Snapshot) -> bool:
    if job.state == "NODE_FAIL":
        return abs(job.ended - time) <= SAME_MOMENT and node in names(job.nodes)
    requeued = job.state == "PENDING" and job.restarts > 0
    then = -SAME_MOMENT <= job.submitted - time <= (CLEAN_UP if job.size > 1 else REQUEUED_WITHIN)
    return (
        requeued
        and then
        and any(node in snapshot.partitions.get(one, NO_NODES) for one in job.partitions.split(","))
    )
