"""From a bulkInsert that the Toolkit built to one for some of its nodes, on some offering. Pure.

A request's properties are changes to its template, and a null removes one of the template's. Nobody is known to have
seen Google honour such a null, so none reaches it: see `needs_whole_template`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from capacity_circuit.model import region_of
from capacity_circuit.offering import OWN, Offering
from circuit_agent.base.merge import Json, merged
from circuit_agent.machines.families import Family, family_name, family_of
from circuit_agent.platforms.toolkit import suiting

_UNRESERVED = {"consumeReservationType": "NO_RESERVATION", "key": None, "values": None}
# An empty list might be taken for no change.
_TEST_METADATA = {"items": [{"key": "capacity-circuit", "value": "test"}]}
_OF_A_JOB = ("labels", "disks", "resourcePolicies")  # The disks have its label too.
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

    @property
    def zone(self) -> str:
        """Nothing, if it leaves the choice to Google."""
        return self.place.removeprefix("zones/") if self.place.startswith("zones/") else ""

    @property
    def grouped(self) -> bool:
        """Whether it asks for several VMs in a placement group."""
        return len(self.nodes) > 1 and bool(
            (self.body.get("instanceProperties") or {}).get("resourcePolicies")
        )

    def asks_for_the_same(self, other: "BulkInsert") -> bool:
        """Whether nothing but their jobs tells their VMs apart. A redeploy can change anything."""
        return self._without_its_job() == other._without_its_job()

    def _without_its_job(self) -> object:
        properties = dict(self.body.get("instanceProperties") or {})
        scheduling = dict(properties.pop("scheduling", None) or {})
        scheduling.pop("onHostMaintenance", None)  # It comes with a placement group.
        kept = {key: value for key, value in properties.items() if value and key not in _OF_A_JOB}
        return (
            self.place,
            self.body.get("sourceInstanceTemplate"),
            self.body.get("locationPolicy"),
            kept,
            scheduling,
        )

    def for_a_test(self, offering: Offering, name: str) -> "BulkInsert":
        """One VM that is no node. Without the template's metadata, it starts no slurmd."""
        body: Json = self.body | {"perInstanceProperties": {name: {}}}
        body["instanceProperties"] = (body.get("instanceProperties") or {}) | {"metadata": _TEST_METADATA}
        # The zones are today's, since this request may be older than the last redeploy.
        place, zones = self.place, offering.zones
        if len(zones) == 1:
            place = f"zones/{zones[0]}"
            body.pop("locationPolicy", None)
        elif zones:
            place = f"regions/{zones[0].rpartition('-')[0]}"
            body["locationPolicy"] = body.get("locationPolicy", {}) | {
                "zones": [{"zone": f"zones/{zone}"} for zone in zones]
            }
        return BulkInsert(place, body).on(offering, [name], whole=True, probe=True)

    def on(self, offering: Offering, nodes: Sequence[str], *, whole: bool, probe: bool) -> "BulkInsert":
        """With `whole`, it makes all the VMs or none."""
        each = self.body["perInstanceProperties"]
        body: Json = self.body | {
            "count": len(nodes),
            "perInstanceProperties": {node: each.get(node, {}) for node in nodes},
        }
        properties = dict(body.get("instanceProperties") or {})
        # A request with a minimum joins the nodeset's standing placement group, which has to stay in the
        # nodeset's own zone. A probe's VM in it would change the topology, and a reservation brings its own.
        standing = "minCount" in body and offering.key != OWN
        reserved = offering.key == OWN and offering.reservation
        if standing or (probe and not reserved) or offering.key.reservation is not None or offering.key.loose:
            properties.pop("resourcePolicies", None)
        if whole:
            body.pop("minCount", None)
        if offering.key == OWN:
            return BulkInsert(self.place, body | {"instanceProperties": properties})
        body.pop("locationPolicy", None)
        body["instanceProperties"] = _trimmed(
            merged(_suited(properties, offering), _changes(offering)), offering
        )
        return BulkInsert(f"zones/{offering.key.zone}", body)

    def across(self, zones: Sequence[str]) -> "BulkInsert":
        """Google picks one of these zones, which are in one region, for all its VMs."""
        policy = {"zones": [{"zone": f"zones/{zone}"} for zone in zones], "targetShape": "ANY_SINGLE_ZONE"}
        return BulkInsert(f"regions/{region_of(zones[0])}", self.body | {"locationPolicy": policy})


def needs_whole_template(properties: Json) -> bool:
    """Whether they remove something from the template. The hook then merges them itself, and names no template."""
    return any(
        value is None or (isinstance(value, dict) and needs_whole_template(value))
        for value in properties.values()
    )


def _trimmed(properties: Json, offering: Offering) -> Json:
    """Without the nulls that have nothing to remove. Until the template has been read, any of them may have."""

    def trim(changes: Json, base: Json) -> Json:
        kept = {key: value for key, value in changes.items() if value is not None or base.get(key)}
        return {
            key: trim(value, base.get(key) or {}) if isinstance(value, dict) else value
            for key, value in kept.items()
        }

    template = json.loads(offering.template)
    return trim(properties, template) if template.get("machineType") else properties


def queued(insert: BulkInsert, offering: Offering, run_for: float, wait: float) -> Json:
    """The body of an insert for one flex-start VM, from a bulkInsert for it. Only a plain insert can queue.

    The VM ends by itself, and so does its wait.
    """
    scheduling = _SCHEDULING[True] | {"provisioningModel": "FLEX_START", "preemptible": False}
    scheduling |= {"instanceTerminationAction": "DELETE", "maxRunDuration": {"seconds": int(run_for)}}
    changes = {"scheduling": scheduling, "reservationAffinity": _UNRESERVED}
    asked = _trimmed(merged(insert.body["instanceProperties"], changes), offering)
    if needs_whole_template(asked):  # The template has names for these too.
        template = json.loads(offering.template)
        asked = {
            key: template[key] for key in ("machineType", "guestAccelerators", "disks") if template.get(key)
        } | asked
    params = {"requestValidForDuration": {"seconds": int(wait)}}
    return _with_links(asked, offering.key.zone) | {"name": insert.nodes[0], "params": params}


def _with_links(properties: Json, zone: str) -> Json:
    """A plain insert takes links where a bulkInsert takes names."""

    def linked(settings: Json, key: str) -> Json:
        name = settings.get(key)
        return settings | ({key: f"zones/{zone}/{key}s/{name.rpartition('/')[2]}"} if name else {})

    body = linked(properties, "machineType")
    if "guestAccelerators" in body:
        body["guestAccelerators"] = [linked(gpu, "acceleratorType") for gpu in body["guestAccelerators"]]
    if "disks" in body:
        body["disks"] = [
            disk | {"initializeParams": linked(disk["initializeParams"], "diskType")}
            if "initializeParams" in disk
            else disk
            for disk in body["disks"]
        ]
    if groups := body.pop("resourcePolicies", None):
        region = zone.rpartition("-")[0]
        body["resourcePolicies"] = [
            f"regions/{region}/resourcePolicies/{name.rpartition('/')[2]}" for name in groups
        ]
    return body


def _suited(properties: Json, offering: Offering) -> Json:
    """Without what ties the template to its own machine type. A list in a request replaces the template's whole."""
    name, template = offering.machine_type, json.loads(offering.template)
    family = family_of(name)
    if not family or not offering.machine:
        return properties
    asked, changes = merged(template, properties), dict[str, object]()
    other_family = family_name(name) != family_name(template.get("machineType") or "")
    if other_family:
        changes |= _for_another_family(asked, family)
    changes |= _cpu_floor(name, asked, other_family)
    if not family.migrates or offering.machine.gpus:
        changes["scheduling"] = {"onHostMaintenance": "TERMINATE"}
    suited = dict(merged(properties, changes))
    if not suiting.takes_placement(name, template):
        suited.pop("resourcePolicies", None)
    return suited


def _for_another_family(asked: Json, family: Family) -> Json:
    changes: Json = {}
    disks = asked.get("disks") or []
    if (suited := [_suited_disk(disk, family) for disk in disks]) != disks:
        changes["disks"] = suited
    cards = asked.get("networkInterfaces") or ()
    if family.gvnic and any(card.get("nicType") == "VIRTIO_NET" for card in cards):
        changes["networkInterfaces"] = [card | {"nicType": "GVNIC"} for card in cards]
    unsupported = ["turboMode", "performanceMonitoringUnit"]
    if family.threads == 1:
        unsupported.append("threadsPerCore")
    if features := [key for key in unsupported if (asked.get("advancedMachineFeatures") or {}).get(key)]:
        changes["advancedMachineFeatures"] = dict.fromkeys(features)
    return changes


def _cpu_floor(name: str, asked: Json, other_family: bool) -> Json:
    """Google refuses a minCpuPlatform that the family does not have, even one that is older than all of its own."""
    needed = suiting.needed_cpu(asked)
    if needed and not suiting.has_cpu(name, needed) and suiting.can_ask_for_cpu(name, needed):
        return {"minCpuPlatform": needed.name}
    return {"minCpuPlatform": None} if other_family and asked.get("minCpuPlatform") else {}


def _suited_disk(disk: Json, family: Family) -> Json:
    own_type = suiting.disk_type(disk)
    if not own_type:
        return disk
    made, its_type = disk["initializeParams"], suiting.disk_type_for(disk, family) or own_type
    if its_type != own_type:
        made = {key: value for key, value in made.items() if not key.startswith("provisioned")}
        made["diskType"] = its_type
    kept = {key: value for key, value in disk.items() if key != "interface" or not family.gvnic}
    return kept | {"initializeParams": made}


def _changes(offering: Offering) -> Json:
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
    if family and family.must_migrate and offering.key.may_cost_more and not offering.spot:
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
