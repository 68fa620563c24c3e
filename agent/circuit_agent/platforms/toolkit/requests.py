"""From a bulkInsert that the Toolkit built to one for some of its nodes, on some offering. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from capacity_circuit.offering import OWN, Offering
from circuit_agent.base.merge import Json, merged

_SCHEDULING = {
    True: {
        "provisioningModel": "SPOT",
        "preemptible": True,
        "automaticRestart": False,
        "onHostMaintenance": "TERMINATE",
    },
    False: {"provisioningModel": "STANDARD", "preemptible": False, "instanceTerminationAction": None},
}


@dataclass(frozen=True)
class BulkInsert:
    place: str  # zones/ZONE or regions/REGION
    body: Json

    @property
    def nodes(self) -> list[str]:
        return list(self.body["perInstanceProperties"])

    def on(self, offering: Offering, nodes: Sequence[str], *, whole: bool, probe: bool) -> "BulkInsert":
        """With `whole`, it makes all the VMs or none."""
        each = self.body["perInstanceProperties"]
        body: Json = self.body | {
            "count": len(nodes),
            "perInstanceProperties": {one: each[one] for one in nodes},
        }
        properties = dict(body.get("instanceProperties") or {})
        # A request with a minimum joins the nodeset's standing placement group, which has to stay in the
        # nodeset's own zone. A probe's VM in it would change the topology, and a reservation brings its own.
        standing = "minCount" in body and offering.key != OWN
        reserved = offering.key == OWN and offering.reservation
        if standing or (probe and not reserved) or offering.key.reservation is not None:
            properties.pop("resourcePolicies", None)
        if whole:
            body.pop("minCount", None)
        if offering.key == OWN:
            return BulkInsert(self.place, body | {"instanceProperties": properties})
        body.pop("locationPolicy", None)
        body["instanceProperties"] = merged(properties, _changes(offering))
        return BulkInsert(f"zones/{offering.key.zone}", body)


def _changes(offering: Offering) -> Json:
    """Compute Engine merges these over the template, and a null removes the template's value."""
    changes: Json = {}
    if machine := offering.machine:
        gpus = (
            [{"acceleratorType": machine.gpu_type, "acceleratorCount": machine.gpus}] if machine.gpus else []
        )
        changes |= {"machineType": offering.machine_type, "guestAccelerators": gpus}
    # Outside a reservation, the nodeset's own model may no longer do: it can be RESERVATION_BOUND.
    if offering.key.spot is not None or offering.key.reservation == "":
        changes["scheduling"] = _SCHEDULING[offering.spot]
    if offering.key.reservation == "":
        changes["reservationAffinity"] = {
            "consumeReservationType": "NO_RESERVATION",
            "key": None,
            "values": None,
        }
    elif offering.key.reservation:
        changes["reservationAffinity"] = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [offering.reservation],
        }
    return changes
