"""Whether a nodeset's own choice is known to have room again, so that its dearer VMs can be given up. Pure."""

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.ledger import Launch, Ledger, Stage
from circuit_agent.slurm.snapshot import Snapshot


def dearer_vms(nodeset: Nodeset, ledger: Ledger, snapshot: Snapshot) -> dict[str, Launch]:
    """Those that could be kept for ever. On an exclusive partition a VM ends with its job."""
    away = nodeset.names & ledger.away
    launches = ledger.of(away if away and snapshot.shared(nodeset.names) else ())
    return {node: one for node, one in launches if one.offering.dearer and one.stage is not Stage.ENDING}


def has_room(nodeset: str, own: Decision, ledger: Ledger) -> bool:
    """A failure that has only been forgotten is no sign of room."""
    summary = ledger.summary
    answered = max(summary.made_at.get(nodeset, 0), own.answered or 0) >= summary.failed_at.get(nodeset, 0)
    return answered and not own.out and not own.refused
