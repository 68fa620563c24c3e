"""Nodes that were waiting for a VM when the ledger was lost. Left alone they would time out, and end their jobs.

To Slurm such a node looks like one whose VM boots, which must not be renewed. A listing of VMs tells them apart.
"""

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.renewals import last_moment_after
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Stage

# Seconds from the ledger's beginning, by which a script that was running then has sent its request.
SENT_WITHIN = 10


def adopt(listing: Listing, ledger: Ledger, picture: Picture, now: float) -> bool:
    """Returns whether there were any."""
    orphans = _orphans(listing, ledger, picture)
    for node, nodeset in orphans.items():
        # When Slurm's timer began is not known, so it is renewed at once.
        timer = now - last_moment_after(picture.resume_timeouts[nodeset])
        ledger.advance([node], events.Adopted(timer, queued=node in listing.statuses), now)
    return bool(orphans)


def _orphans(listing: Listing, ledger: Ledger, picture: Picture) -> dict[str, str]:
    """With their nodesets. The hook leaves a flex-start nodeset to the Toolkit."""
    began = ledger.summary.began
    if listing.listed_at < began + SENT_WITHIN:
        return {}
    # Some seem to boot, since the platform's log tells of a VM that has been given back since.
    without_vm = [
        node
        for node, launch in ledger.of(ledger.at(Stage.ASKED, Stage.CREATED) & picture.snapshot.booting)
        if not launch.hooked and max(launch.asked, launch.created) <= began
        if listing.statuses.get(node) in (None, "PENDING")
    ]
    return {
        node: nodeset.name
        for node in without_vm
        if (nodeset := picture.nodeset_of(node)) and not nodeset.flex_start
    }
