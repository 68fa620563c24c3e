"""From a bulkInsert that the Toolkit built to one for some of its nodes, on some offering. Pure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from capacity_circuit.offering import OWN, Offering
from circuit_agent.base.merge import Json, merged
from circuit_agent.machines.families import Family, family_name, family_of

_UNRESERVED = {"consumeReservationType": "NO_RESERVATION", "key": None, "values": None}
_SCHEDULING: dict[bool, Json] = {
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

    def for_a_test(self, offering: Offering, name: str) -> "BulkInsert":
        """One VM that is no node. With no metadata, it starts no slurmd."""
        body: Json = self.body | {"perInstanceProperties": {name: {}}}
        body["instanceProperties"] = (body.get("instanceProperties") or {}) | {"metadata": {"items": []}}
        return BulkInsert(self.place, body).on(offering, [name], whole=True, probe=True)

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
        body["instanceProperties"] = merged(_suited(properties, offering), _changes(offering))
        return BulkInsert(f"zones/{offering.key.zone}", body)


def queued(insert: BulkInsert, run_for: float, wait: float) -> Json:
    """The order for one flex-start VM, from a bulkInsert for it. Only a plain insert can queue.

    That takes links where a bulkInsert takes names. The VM ends by itself, and so does its wait.
    """
    asked = {
        key: value for key, value in insert.body["instanceProperties"].items() if key != "resourcePolicies"
    }

    def linked(settings: Json, key: str) -> Json:
        name = settings.get(key)
        return settings | ({key: f"{insert.place}/{key}s/{name.rpartition('/')[2]}"} if name else {})

    body = linked(asked, "machineType") | {
        "name": insert.nodes[0],
        "params": {"requestValidForDuration": {"seconds": int(wait)}},
    }
    if "guestAccelerators" in asked:
        body["guestAccelerators"] = [linked(one, "acceleratorType") for one in asked["guestAccelerators"]]
    if "disks" in asked:
        body["disks"] = [
            one | {key: linked(one[key], "diskType") for key in one.keys() & {"initializeParams"}}
            for one in asked["disks"]
        ]
    scheduling = _SCHEDULING[True] | {"provisioningModel": "FLEX_START", "preemptible": False}
    scheduling |= {"instanceTerminationAction": "DELETE", "maxRunDuration": {"seconds": int(run_for)}}
    return {
        "path": f"{insert.place}/instances",
        "query": {"sourceInstanceTemplate": insert.body.get("sourceInstanceTemplate")},
        "body": merged(body, {"scheduling": scheduling, "reservationAffinity": _UNRESERVED}),
    }


def _suited(properties: Json, offering: Offering) -> Json:
    """Without what ties the template to its own family. A list in a request replaces the template's whole."""
    family, template = family_of(offering.machine_type), json.loads(offering.template)
    if not family or not offering.machine:
        return properties
    asked, changes = merged(template, properties), dict[str, object]()
    disks = asked.get("disks") or []
    if (suited := [_suited_disk(one, family) for one in disks]) != disks:
        changes["disks"] = suited
    cards = asked.get("networkInterfaces") or ()
    if family.gvnic and any(one.get("nicType") == "VIRTIO_NET" for one in cards):
        changes["networkInterfaces"] = [one | {"nicType": "GVNIC"} for one in cards]
    if family_name(offering.machine_type) != family_name(template.get("machineType") or ""):
        changes |= {"minCpuPlatform": None} if asked.get("minCpuPlatform") else {}
        unsupported = ["turboMode", "performanceMonitoringUnit", *["threadsPerCore"] * (family.threads == 1)]
        if features := [one for one in unsupported if (asked.get("advancedMachineFeatures") or {}).get(one)]:
            changes["advancedMachineFeatures"] = dict.fromkeys(features)
    if not family.migrates or offering.machine.gpus:
        changes["scheduling"] = {"onHostMaintenance": "TERMINATE"}
    kept = {key: value for key, value in properties.items() if family.placement or key != "resourcePolicies"}
    return dict(merged(kept, changes))


def _suited_disk(disk: Json, family: Family) -> Json:
    if disk.get("type") == "SCRATCH" or "initializeParams" not in disk:
        return disk
    made = disk["initializeParams"]
    if made.get("diskType", "pd-standard").rpartition("/")[2] not in family.disks:
        made = {key: value for key, value in made.items() if not key.startswith("provisioned")}
        made["diskType"] = family.disks[0]
    return {key: value for key, value in disk.items() if key != "interface" or not family.gvnic} | {
        "initializeParams": made
    }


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
    family = family_of(offering.machine_type)
    if family and family.must_migrate and offering.key.dearer and not offering.spot:
        changes = merged(changes, {"scheduling": {"onHostMaintenance": "MIGRATE"}})
    if offering.key.reservation == "":
        changes["reservationAffinity"] = _UNRESERVED
    elif offering.key.reservation:
        changes["reservationAffinity"] = {
            "consumeReservationType": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [offering.reservation],
        }
    return changes
