"""What one pass has read of Slurm, for all its reconcilers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from capacity_circuit.alternatives import Alternative
from capacity_circuit.loglines import Line
from capacity_circuit.model import Nodeset
from circuit_agent.resume.record import Record
from circuit_agent.slurm.snapshot import Nodes, Snapshot


@dataclass(frozen=True)
class Reading:
    snapshot: Snapshot
    lines: Sequence[Line]  # New in slurmctld's log, and sure to be its own. None is later than the snapshot.
    nodesets: Sequence[Nodeset]
    managed: Nodes  # Those of the nodesets. Other nodes are left alone.
    launch_lines: Sequence[Line] = ()  # New in the platform's log.
    logs_followed: bool = True  # If not, nothing wakes the loop, and failover has to poll.
    alternatives: Mapping[str, Sequence[Alternative]] = field(default_factory=dict)  # By nodeset.
    records: Sequence[Record] = ()  # The resume program's, read just after the snapshot.
