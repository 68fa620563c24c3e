"""Why a spot VM ended, from the Toolkit's listings of VMs and from Google's Operations.

The Toolkit calls any stopped spot VM preempted, and soon deletes or restarts it. The hook shows each listing first.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlencode

from capacity_circuit.events import parse_time
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Listing, ListingReply
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.operations import endings_since
from circuit_agent.slurm.launches.answers import key_in
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Ending, Launch, Stage
from circuit_agent.slurm.snapshot import Snapshot, names, union

PREEMPTED = "compute.instances.preempted"
_ENDINGS = (PREEMPTED, "compute.instances.hostError", "compute.instances.guestTerminate", "stop", "delete")
ENDED_WITHIN = (
    600  # Seconds before the first listing that shows it. The sync lists every minute, or more often.
)


def examine(listing: Listing, ledger: Ledger, picture: Picture, now: float) -> ListingReply:
    """Until the hook has sent Operations, the reply has the questions that fetch them."""
    with_vm = ledger.at(Stage.CREATED, Stage.UP, Stage.ENDING)
    _locate(listing, dict(ledger.of(with_vm)), ledger, picture, now)
    launches = dict(ledger.of(with_vm))
    running = {node for node in listing.spot if listing.statuses.get(node) == "RUNNING"}
    stopped = {node for node in listing.spot if listing.statuses.get(node) == "TERMINATED"}
    current = {node: launch for node, launch in launches.items() if _is_news(listing, launch, picture)}
    ledger.advance(
        [
            node
            for node in running & current.keys()
            if current[node].ending or not current[node].listed_as_spot
        ],
        events.ListedRunning(),
        now,
    )
    ended = _newly_ended(current, stopped, listing)
    not_to_restart = sorted(stopped & launches.keys() & _chosen_afresh(picture))
    if listing.operations is None:
        return ListingReply(not_to_restart, list(_questions(ended, now)))
    by_node = defaultdict(list)
    for operation in listing.operations:
        by_node[operation.get("targetLink", "").rpartition("/")[2]].append(operation)
    for node, launch in ended.items():
        cause = _first_ending(launch, by_node[node])
        # With no Operation to say otherwise, a spot VM that has stopped was preempted.
        preempted = cause == PREEMPTED if cause else node in stopped
        jobs = _jobs_on(node, picture.snapshot) if preempted else {}
        ledger.advance([node], events.ListedEnded(Ending(now, preempted, jobs)), now)
    return ListingReply(not_to_restart)


def _is_news(listing: Listing, launch: Launch, picture: Picture) -> bool:
    """Several scripts list at once, so one can be overtaken. And an ending stays until a pass has counted it."""
    ended = launch.ending.time if launch.ending else 0
    return listing.listed_at >= max(launch.created, ended) and picture.snapshot.time >= ended


def _newly_ended(launches: Mapping[str, Launch], stopped: set[str], listing: Listing) -> dict[str, Launch]:
    return {
        node: launch
        for node, launch in launches.items()
        if launch.zone and not launch.ending
        if node in stopped or (launch.listed_as_spot and node not in listing.statuses)
    }


def _chosen_afresh(picture: Picture) -> frozenset[str]:
    """Nodes whose next VM may be better off elsewhere than restarted in place."""
    with_alternatives = (nodeset for nodeset in picture.nodesets if picture.offerings[nodeset.name][1:])
    return union(nodeset.names for nodeset in with_alternatives) - picture.snapshot.static


def _first_ending(launch: Launch, operations: Sequence[Json]) -> str:
    endings = sorted(
        (parse_time(operation["insertTime"]), operation["operationType"])
        for operation in operations
        if operation.get("operationType") in _ENDINGS
    )
    return next((kind for time, kind in endings if time >= launch.created), "")


def _jobs_on(node: str, snapshot: Snapshot) -> dict[str, int]:
    return {
        job.id: job.restarts
        for job in snapshot.jobs
        if job.nodes and not job.over and node in names(job.nodes)
    }


def _questions(ended: Mapping[str, Launch], now: float) -> Iterator[str]:
    for zone in sorted({launch.zone for launch in ended.values()} - {""}):
        made = min(launch.created for launch in ended.values() if launch.zone == zone)
        yield f"zones/{zone}/operations?{urlencode(endings_since(max(made, now - ENDED_WITHIN)))}"


def _locate(
    listing: Listing, launches: Mapping[str, Launch], ledger: Ledger, picture: Picture, now: float
) -> None:
    for node, launch in launches.items():
        zone = listing.zones.get(node, "")
        if launch.also and (key := key_in(zone, launch.offerings, picture.nodeset_of(node))):
            ledger.advance([node], events.Located(zone, key), now)
