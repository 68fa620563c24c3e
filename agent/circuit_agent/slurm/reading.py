"""What one pass has read of Slurm, for all its reconcilers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from capacity_circuit.loglines import Line
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.base.reconciler import NodesetEvent, Observation
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.snapshot import Nodes, Snapshot


@dataclass(frozen=True)
class LaunchNews:
    """What has become of launches since the last read."""

    observation: Observation = field(
        default_factory=Observation
    )  # Each event is for the offering that was tried.
    failures: Sequence[NodesetEvent] = ()  # Those that Slurm has heard of, each for its nodeset.


@dataclass(frozen=True)
class Reading:
    snapshot: Snapshot
    lines: Sequence[Line]  # New in slurmctld's log, and sure to be its own. None is later than the snapshot.
    nodesets: Sequence[Nodeset]
    managed: Nodes  # Those of the nodesets. Other nodes are left alone.
    launch_lines: Sequence[Line] = ()  # New in the platform's log.
    logs_followed: bool = True  # If not, nothing wakes the loop, and failover has to poll.
    offerings: Mapping[str, Sequence[Offering]] = field(
        default_factory=dict
    )  # By nodeset, its own choice first.
    listening: bool = False  # For the hook.
    ledger: Ledger = field(default_factory=Ledger)  # A copy, which is up to date with the snapshot.
    launches: LaunchNews = field(default_factory=LaunchNews)
    preemptions: Preemptions = field(default_factory=Preemptions)
