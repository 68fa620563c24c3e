"""Compute Engine's audit entries and Operations.

The shapes are those of captured entries for other failures of the same methods. No complete capture
of a stockout is public, so those are composed.
"""

from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
MACHINE_TYPE = "a2-highgpu-1g"
TAKEN = "RESOURCE_ALREADY_EXISTS"


def stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def error(sort: str, zone: str, machine_type: str = MACHINE_TYPE) -> Json:
    """One element of an Operation's error.errors."""
    empty = (
        f"The zone 'projects/p/zones/{zone}' does not have enough resources available to fulfill the request."
    )
    reasons = {
        "stockout": "resource_availability",
        "disk": "persistent_disk_availability",
        "shape": "configuration_availability",
    }
    if sort in reasons:
        facts = {"vmType": machine_type, "zone": zone, "attachment": "", "zonesAvailable": "us-central1-f"}
        info = {"reason": reasons[sort], "domain": "compute.googleapis.com", "metadatas": facts}
        message = empty + (" '(resource type:pd-ssd)'." if sort == "disk" else "")
        return {
            "code": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
            "message": message,
            "errorDetails": [{"errorInfo": info}],
        }
    code, message = {
        "bare": ("ZONE_RESOURCE_POOL_EXHAUSTED", empty),
        "quota": ("QUOTA_EXCEEDED", f"Quota 'NVIDIA_A100_GPUS' exceeded.  Limit: 4.0 in region {zone[:-2]}."),
        "rate": ("RATE_LIMIT_EXCEEDED", "Rate Limit Exceeded"),
        "internal": ("INTERNAL_ERROR", "Internal error. Please try again or contact Google Support."),
        "taken": (TAKEN, "The resource already exists"),
        "invalid": (
            "INVALID",
            f"Invalid value for field 'resource.instanceProperties.machineType': '{machine_type}'.",
        ),
        "full": (
            "CONDITION_NOT_MET",
            "Specified reservation 'r' does not have available resources for the request.",
        ),
        "odd": ("SOMETHING_NEW", "Nobody has met this error."),
    }[sort]
    return {"code": code, "message": message}


def audit_entry(
    node: str,
    time: float,
    code: str = "",
    *,
    zone: str = "us-central1-a",
    project: str = "lab-project",
    method: str = "beta.compute.instances.bulkInsert",
    operation: str = "operation-1",
) -> Json:
    """One VM's last entry: a failure if it has a code, and otherwise a success."""
    payload = {
        "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
        **({"status": {"code": 8, "message": code}} if code else {}),
        "authenticationInfo": {"principalEmail": f"controller@{project}.iam.gserviceaccount.com"},
        "requestMetadata": {"callerIp": "private", "requestAttributes": {}, "destinationAttributes": {}},
        "serviceName": "compute.googleapis.com",
        "methodName": method,
        "resourceName": f"projects/{project}/zones/{zone}/instances/{node}",
        "request": {"@type": f"type.googleapis.com/{method.partition('.')[2]}"},
    }
    return {
        "protoPayload": payload,
        "insertId": f"{node}-{time}",
        "resource": {
            "type": "gce_instance",
            "labels": {"instance_id": "1", "project_id": project, "zone": zone},
        },
        "timestamp": stamp(time),
        "severity": "ERROR" if code else "NOTICE",
        "logName": f"projects/{project}/logs/cloudaudit.googleapis.com%2Factivity",
        "operation": {"id": operation, "producer": "compute.googleapis.com", "first": True, "last": True},
        "receiveTimestamp": stamp(time + 0.5),
    }


def operation(name: str, node: str, time: float, errors: list[Json], *, zone: str, project: str) -> Json:
    place = f"https://www.googleapis.com/compute/v1/projects/{project}/zones/{zone}"
    return {
        "kind": "compute#operation",
        "name": name,
        "zone": place,
        "operationType": "insert",
        "targetLink": f"{place}/instances/{node}",
        "status": "DONE",
        "endTime": stamp(time),
        **({"error": {"errors": errors}} if errors else {}),
    }
