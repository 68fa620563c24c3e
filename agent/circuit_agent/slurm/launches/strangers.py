"""VMs of alternatives that the agent finds up when it has no record at all, as on a new controller with a new disk."""

from collections.abc import Sequence

from capacity_circuit.offering import OWN, Offering
from capacity_circuit.text import month
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing
from circuit_agent.slurm import comment_text
from circuit_agent.slurm.comment_text import Topic
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import Snapshot, names, union


def notice_in_comments(ledger: Ledger, snapshot: Snapshot) -> None:
    """At the first read. Only an agent writes that on a job, so one has been buying VMs here."""
    summary = ledger.summary
    no_record = summary.blank_since and not summary.read_at and not summary.spent
    if no_record and any(
        comment_text.read(job).topic is Topic.LAUNCHED for job in snapshot.jobs if job.comment
    ):
        ledger.note(unknown_month=month(snapshot.time))


def identify(listing: Listing, ledger: Ledger, picture: Picture, now: float) -> None:
    """The Toolkit's listing has no machine types, so each is taken for the most expensive that it could be."""
    if not ledger.summary.blank_since:
        return
    with_vm, said_to_be_away = (
        ledger.at(Stage.CREATED, Stage.UP),
        _nodes_of_jobs_that_are_away(picture.snapshot),
    )
    for nodeset in picture.nodesets:
        for node, launch in list(ledger.of(nodeset.names & with_vm & listing.zones.keys())):
            if launch.offering == OWN and not launch.hooked:
                zone = listing.zones[node]
                could_be = [
                    offering
                    for offering in picture.offerings[nodeset.name]
                    if zone in offering.zones and offering.spot == (node in listing.spot)
                ]
                if made_by := _likeliest(could_be, away=node in said_to_be_away):
                    ledger.advance([node], events.Located(zone, made_by.key), now)
                    if made_by.extra and not ledger.summary.spent:
                        ledger.note(unknown_month=month(now))
    ledger.note(blank_since=0)


def _likeliest(offerings: Sequence[Offering], *, away: bool) -> Offering | None:
    """None for the own choice."""
    alternatives = [offering for offering in offerings if offering.key != OWN]
    if len(alternatives) < len(offerings) and not away:
        return None
    return max(alternatives, key=lambda offering: offering.extra or 0, default=None)


def _nodes_of_jobs_that_are_away(snapshot: Snapshot) -> frozenset[str]:
    return union(
        names(job.nodes)
        for job in snapshot.jobs
        if not job.over and comment_text.read(job).topic is Topic.LAUNCHED
    )
