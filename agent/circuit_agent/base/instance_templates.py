"""Instance templates, which say what a nodeset's VMs are."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from capacity_circuit.errors import Problem
from circuit_agent.base.merge import Json

# The rest includes start-up scripts, which have no place in a file that anyone may read.
KEPT = (
    "machineType", "guestAccelerators", "scheduling", "advancedMachineFeatures", "reservationAffinity",
    "disks", "networkInterfaces", "minCpuPlatform", "networkPerformanceConfig", "confidentialInstanceConfig",
    "serviceAccounts",
)  # fmt: skip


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
def reading(what: str) -> Iterator[ModuleType]:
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
        with reading(f"instance template {link}") as compute:
            parts = link[link.index("projects/") :].split("/")
            region = {"region": parts[3]} if parts[2] == "regions" else {}
            api = compute.client("RegionInstanceTemplates" if region else "InstanceTemplates")
            template = api.get(project=parts[1], instance_template=parts[-1], **compute.BOUNDED, **region)
            properties = compute.as_json(template)["properties"]
        found[link] = {key: properties.get(key) for key in KEPT}
        found[link]["dns"] = dns_setting(properties.get("metadata"))
    return found


def dns_setting(metadata: Json | None) -> str:
    items = (metadata or {}).get("items", ())
    return next((str(one.get("value")) for one in items if one.get("key", "").lower() == "vmdnssetting"), "")
