"""Whether a nodeset's own choice is known to have room again, so that its more expensive VMs can be given up."""

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.snapshot import Snapshot


def expensive_vms(nodeset: Nodeset, ledger: Ledger, snapshot: Snapshot) -> dict[str, Launch]:
    """Those that could be kept for ever. On an exclusive partition a VM ends with its job."""
    away = nodeset.names & ledger.away
    if not away or not snapshot.shared(nodeset.names):
        return {}
    return {
        node: launch
        for node, launch in ledger.of(away)
        if launch.offering.may_cost_more and launch.stage is not Stage.ENDING
    }


def has_room(nodeset: str, own: Decision, ledger: Ledger) -> bool:
    """A failure that has only been forgotten is no sign of room."""
    summary = ledger.summary
    answered = max(summary.made_at.get(nodeset, 0), own.answered or 0) >= summary.failed_at.get(nodeset, 0)
    return answered and not own.out and not own.refused
