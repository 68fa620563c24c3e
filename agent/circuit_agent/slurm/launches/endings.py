"""Why a spot VM ended, from the Toolkit's listings of VMs and from Google's Operations. Pure.

The Toolkit calls any stopped spot VM preempted, and soon deletes or restarts it. The hook shows each listing first.
"""

from collections.abc import Iterator, Mapping
from urllib.parse import urlencode

from capacity_circuit.events import parse_time
from circuit_agent.base.merge import Json
from circuit_agent.slurm.actions import batches
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ending, Launch, Ledger, Stage
from circuit_agent.slurm.snapshot import names, union

PREEMPTED = "compute.instances.preempted"
_ENDINGS = (PREEMPTED, "compute.instances.hostError", "compute.instances.guestTerminate", "stop", "delete")
NODES_IN_A_QUESTION = 50
STOPPED_SPOT = "TERMINATED spot"


def examine(listing: Json, ledger: Ledger, picture: Picture, now: float) -> Json:
    """The reply to the hook. Until that has sent `operations`, it has the `questions` that fetch them.

    `vms` has each one's status, and then "spot" if it is.
    """
    vms, operations = listing["vms"], listing.get("operations")
    launches = dict(ledger.of(ledger.at(Stage.CREATED, Stage.UP, Stage.ENDING)))
    steered = (
        union(one.names for one in picture.nodesets if picture.offerings[one.name][1:])
        - picture.snapshot.static
    )
    reply = {
        "not_to_restart": sorted(node for node in steered & launches.keys() if vms.get(node) == STOPPED_SPOT)
    }
    suspects: dict[str, Launch] = {}
    for node, launch in launches.items():
        if listing["listed_at"] < max(launch.created, launch.ending.time if launch.ending else 0):
            continue  # Several scripts list at once, and this one has been overtaken.
        if launch.ending and picture.snapshot.time < launch.ending.time:
            continue  # A pass has yet to count it.
        status = vms.get(node, "")
        if status == "RUNNING spot" and (launch.ending or not launch.listed_as_spot):
            # One that had ended has been restarted in place.
            ledger.update(
                [node], listed_as_spot=True, ending=None, created=now if launch.ending else launch.created
            )
        elif (
            launch.zone
            and not launch.ending
            and (status == STOPPED_SPOT or (launch.listed_as_spot and not status))
        ):
            suspects[node] = launch
    if operations is None:
        return reply | {"questions": list(_questions(suspects))}
    for node, launch in suspects.items():
        its = sorted(
            (parse_time(one["insertTime"]), one["operationType"])
            for one in operations
            if one.get("operationType") in _ENDINGS and one.get("targetLink", "").endswith(f"/{node}")
        )
        first = next((sort for time, sort in its if time >= launch.created), "")
        # With no Operation to say otherwise, a spot VM that has stopped was preempted.
        preempted = first == PREEMPTED or (not first and vms.get(node) == STOPPED_SPOT)
        jobs = [
            job
            for job in picture.snapshot.jobs
            if preempted and job.nodes and not job.over and node in names(job.nodes)
        ]
        ledger.update([node], ending=Ending(now, preempted, {job.id: job.restarts for job in jobs}))
    return reply


def _questions(suspects: Mapping[str, Launch]) -> Iterator[str]:
    """The hook reads one page of each, and a busy zone has many Operations. So they name the VMs."""
    for zone in sorted({one.zone for one in suspects.values()}):
        for nodes in batches(
            [node for node, one in suspects.items() if one.zone == zone], NODES_IN_A_QUESTION
        ):
            wanted = f'(operationType eq "{"|".join(_ENDINGS)}") (targetLink eq ".*/({"|".join(nodes)})")'
            query = urlencode({"filter": wanted, "fields": "items(operationType,targetLink,insertTime)"})
            yield f"zones/{zone}/operations?{query}"
