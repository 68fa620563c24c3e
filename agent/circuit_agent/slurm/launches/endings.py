"""Why a spot VM ended, from the Toolkit's listings of VMs and from Google's Operations. Pure.

The Toolkit calls any stopped spot VM preempted, and soon deletes or restarts it. The hook shows each listing first.
"""

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from capacity_circuit.events import parse_time
from circuit_agent.base.merge import Json
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ending, Launch, Ledger, Stage
from circuit_agent.slurm.snapshot import names

PREEMPTED = "compute.instances.preempted"
_ENDINGS = (PREEMPTED, "compute.instances.hostError", "compute.instances.guestTerminate", "stop", "delete")
_QUERY = urlencode(
    {
        "filter": " OR ".join(f'(operationType = "{one}")' for one in _ENDINGS),
        "fields": "items(operationType,targetLink,insertTime)",
    }
)
STOPPED_SPOT = "TERMINATED spot"


def examine(
    vms: Mapping[str, str], operations: Sequence[Json] | None, ledger: Ledger, picture: Picture, now: float
) -> list[str]:
    """Returns what the hook has to fetch, if it has not sent `operations` yet.

    `vms` has each one's status, and then "spot" if it is.
    """
    suspects: dict[str, Launch] = {}
    for node, launch in list(ledger.of(ledger.at(Stage.CREATED, Stage.UP, Stage.ENDING))):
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
        return sorted({f"zones/{one.zone}/operations?{_QUERY}" for one in suspects.values()})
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
    return []
