"""Nodes that were waiting for a VM when the ledger was lost. Left alone they would time out, and end their jobs.

To Slurm such a node looks like one whose VM boots, which must not be renewed. A listing of VMs tells them apart.
"""

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.renewals import last_moment_after
from circuit_agent.slurm.launches.scripts import SENT_WITHIN
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Stage


def adopt(listing: Listing, ledger: Ledger, picture: Picture, now: float) -> bool:
    """Returns whether there were any."""
    orphans, adopted = _without_vm(listing, ledger, picture), False
    for nodeset in picture.nodesets:
        if nodeset.flex_start:  # The hook leaves it to the Toolkit.
            continue
        for node in orphans & nodeset.names:
            # It is not known when Slurm's timer began. This makes the node due for renewal at once.
            timer = now - last_moment_after(picture.resume_timeouts[nodeset.name])
            ledger.advance([node], events.Adopted(timer, queued=node in listing.statuses), now)
            adopted = True
    return adopted


def _without_vm(listing: Listing, ledger: Ledger, picture: Picture) -> set[str]:
    """Nodes that were already powering up when the ledger began, and that have no VM, or only a place in Google's queue."""
    began = ledger.summary.began
    if listing.listed_at < began + SENT_WITHIN:
        return set()  # A script that was running then may be about to ask for a VM.
    # A launch can be CREATED and have no VM: the platform's log may tell of one that was given back later.
    return {
        node
        for node, launch in ledger.of(ledger.at(Stage.ASKED, Stage.CREATED) & picture.snapshot.booting)
        if not launch.hooked and max(launch.asked, launch.created) <= began
        if listing.statuses.get(node) in (None, "PENDING")
    }
