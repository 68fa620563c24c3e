"""Instance templates and machine types, which say what a nodeset's VMs are."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from capacity_circuit.errors import Problem
from circuit_agent.base.merge import Json

# The rest includes start-up scripts, which have no place in a file that anyone may read.
KEPT = ("machineType", "guestAccelerators", "scheduling", "advancedMachineFeatures", "reservationAffinity")


def shape(properties: Json) -> Json:
    """The part of a pool that an instance's properties decide. They may be only some of them."""
    scheduling, gpus = properties.get("scheduling") or {}, properties.get("guestAccelerators") or ()
    model, affinity = scheduling.get("provisioningModel"), properties.get("reservationAffinity") or {}
    spot = bool(scheduling.get("preemptible")) or model == "SPOT"
    consumes = affinity.get("consumeReservationType")
    reserved = consumes == "SPECIFIC_RESERVATION" or model == "RESERVATION_BOUND"
    # Before it had a provisioning model, this is how flex-start was asked for.
    queued = scheduling.get("maxRunDuration") and consumes == "NO_RESERVATION" and not spot
    return {
        "machine_type": (properties.get("machineType") or "").rpartition("/")[2],
        "accelerators": ".".join(
            f"{gpu['acceleratorType'].rpartition('/')[2]}:{gpu['acceleratorCount']}" for gpu in gpus
        ),
        "local_ssds": sum(disk.get("type") == "SCRATCH" for disk in properties.get("disks") or ()),
        "spot": spot,
        "reservation": (",".join(affinity.get("values") or ()) or "(its template's)") if reserved else "",
        "flex_start": bool(model == "FLEX_START" or queued),
    }


@contextmanager
def _reading(what: str) -> Iterator[ModuleType]:
    try:
        from capacity_circuit import compute
    except ModuleNotFoundError:
        raise Problem(f"reading {what} needs the package's [gcp] extra") from None
    try:
        yield compute
    except (*compute.API_ERRORS, IndexError, ValueError) as error:
        raise Problem(f"cannot read {what}: {error}") from None


def read_templates(links: list[str]) -> dict[str, Json]:
    """The properties that matter of some instance templates, global or regional."""
    found = {}
    for link in links:
        with _reading(f"instance template {link}") as compute:
            parts = link[link.index("projects/") :].split("/")
            region = {"region": parts[3]} if parts[2] == "regions" else {}
            api = compute.client("RegionInstanceTemplates" if region else "InstanceTemplates")
            template = api.get(project=parts[1], instance_template=parts[-1], **compute.BOUNDED, **region)
            properties = compute.as_json(template)["properties"]
        found[link] = {key: properties.get(key) for key in KEPT}
        found[link]["disks"] = [{"type": disk.get("type")} for disk in properties.get("disks", ())]
    return found


def read_machine_types(project: str, names: list[str]) -> dict[str, Json]:
    """Each one's size, and the `zones` that offer it."""
    found: dict[str, Json] = {name: {"zones": []} for name in names}
    for name in names:
        with _reading(f"machine type {name}") as compute:
            request = {"project": project, "filter": f'name = "{name}"'}
            for page in compute.pages(compute.client("MachineTypes").aggregated_list, request):
                offers = [
                    one for place in page.get("items", {}).values() for one in place.get("machineTypes", ())
                ]
                for offer in (one for one in offers if one["name"] == name):
                    found[name]["zones"].append(offer["zone"].rpartition("/")[2])
                    found[name] |= {key: offer.get(key) for key in ("guestCpus", "memoryMb", "accelerators")}
    return found
