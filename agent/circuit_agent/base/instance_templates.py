"""Instance templates, which say what pool a nodeset draws on."""

from typing import Any

from capacity_circuit.errors import Problem

Json = dict[str, Any]


def shape(properties: Json) -> Json:
    """The part of a pool that an instance template decides."""
    scheduling, gpus = properties.get("scheduling") or {}, properties.get("guestAccelerators") or ()
    return {
        "machine_type": properties["machineType"].rpartition("/")[2],
        "accelerators": ".".join(
            f"{gpu['acceleratorType'].rpartition('/')[2]}:{gpu['acceleratorCount']}" for gpu in gpus
        ),
        "local_ssds": sum(disk.get("type") == "SCRATCH" for disk in properties.get("disks") or ()),
        "spot": bool(scheduling.get("preemptible")) or scheduling.get("provisioningModel") == "SPOT",
    }


def read_templates(links: list[str]) -> dict[str, Json]:
    """The properties that matter of some instance templates, global or regional."""
    try:
        from capacity_circuit.compute import API_ERRORS, DEADLINE, as_json, client
    except ModuleNotFoundError:
        raise Problem("reading instance templates needs the package's [gcp] extra") from None
    found = {}
    for link in links:
        try:
            parts = link[link.index("projects/") :].split("/")
            region = {"region": parts[3]} if parts[2] == "regions" else {}
            api = client("RegionInstanceTemplates" if region else "InstanceTemplates")
            template = api.get(project=parts[1], instance_template=parts[-1], timeout=DEADLINE, **region)
        except (*API_ERRORS, IndexError, ValueError) as error:
            raise Problem(f"cannot read instance template {link}: {error}") from None
        properties = as_json(template)["properties"]
        # The rest includes start-up scripts, which have no place in a file that anyone may read.
        found[link] = {key: properties.get(key) for key in ("machineType", "guestAccelerators", "scheduling")}
        found[link]["disks"] = [{"type": disk.get("type")} for disk in properties.get("disks", ())]
    return found
