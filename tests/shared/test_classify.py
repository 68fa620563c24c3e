"""Every row of the taxonomy."""

import pytest

from capacity_circuit.classify import classify, is_shortage

NO_ROOM = "The zone 'projects/p/zones/us-central1-a' does not have enough resources available to fulfill the request."
TAXONOMY = {
    "stockout": [
        *(
            f"{scope}RESOURCE_POOL_EXHAUSTED{more}"
            for scope in ("ZONE_", "REGION_", "")
            for more in ("", "_WITH_DETAILS")
        ),
        "INSUFFICIENT_CAPACITY",
        "(Code:InsufficientInstanceCapacity)Failure when resuming nodes",
        "POOL_CAPACITY_INSUFFICIENT",
        "[insufficientCapacity]",
        "Region does not currently have sufficient capacity for the requested resources.",
        NO_ROOM,
        f"{NO_ROOM} The minimum CPU platform must be available there.",
        'There is no more capacity in the zone "us-east1-d"; you can try in another zone.',
        "VM_MIN_COUNT_NOT_REACHED,ZONE_RESOURCE_POOL_EXHAUSTED",
        f"GCP Capacity Exhausted: {NO_ROOM} Consider a reservation.",
    ],
    "disk": [
        "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS reason=persistent_disk_availability",
        f"{NO_ROOM} '(resource type:pd-ssd)'.",
        "ZONE_RESOURCE_POOL_EXHAUSTED reason=cpu_availability,persistent_disk_availability",
    ],
    "configuration": [
        "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS reason=configuration_availability",
        "Required 'compute.instances.create' permission for 'projects/p/zones/z/instances/i'",
        "CONDITION_NOT_MET: Constraint constraints/compute.vmExternalIpAccess violated for project 1.",
        "INVALID_ARGUMENT",
        "CONDITION_NOT_MET: Unsupported accelerator topology",
        "pd-standard disk type cannot be used by c3-standard-8 machine type.",
        "Instances with guest accelerators do not support live migration.",
        "Requested disk size cannot be smaller than the image size (50 GB)",
        "Network interface must specify a subnet if the network resource is in custom subnet mode.",
        "The selected machine type requires the gVNIC interface.",
        "Invalid value for field 'resource.machineType'",
        "The selected machine type (c2-standard-4) has a required CPU platform of cascadelake.",
        "The resource 'projects/p/global/images/reservation-image' was not found",
    ],
    "transient": [
        "[rateLimitExceeded]",
        "RATE_LIMIT_EXCEEDED",
        "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute' of service 'compute.googleapis.com'",
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "RESOURCE_NOT_READY",
        "VM_MIN_COUNT_NOT_REACHED,TIMEOUT",
        "[backendError]",
        "The resource 'projects/p/regions/r/subnetworks/s' is not ready",
        "MIG Error (LIST_UNAVAILABLE): could not list MIG m",
        "GCP Capacity Exhausted: RATE_LIMIT_EXCEEDED: Rate Limit Exceeded",
    ],
    "quota": [
        "QUOTA_EXCEEDED",
        "[quotaExceeded]",
        "Quota 'CPUS' exceeded.  Limit: 24.0 in region us-central1.",
        "Quota GPUS_ALL_REGIONS exceeded. Limit: 0.0 globally.",
        "VM_MIN_COUNT_NOT_REACHED,QUOTA_EXCEEDED",
        "(Code:VcpuLimitExceeded)Failure when resuming nodes",
    ],
    "reservation": [
        "CONDITION_NOT_MET: The reservation must exist in the same project as the instance.",
        "CONDITION_NOT_MET: Could not find the given reservation with the following name: gpus",
        "Cannot insert instance to a reservation with status: CREATING, as it requires reservation to be in READY state.",
        "Reservation gpus does not have sufficient capacity for the requested resources.",
        "Reservation gpus is incorrect for the requested resources",
        "Incompatible AggregateReservation VMFamily",
        "Reservation is not active, nodes cannot be resumed",
        "Specified reservation 'gpus' does not have available resources for the request.",
        "Specified reservations [gpus] do not exist.",
        "The resource 'projects/p/zones/us-central1-a/reservations/gpus' was not found",
        "The reservation gpus is not ready.",
        "Reservation 'gpus' does not have enough resources.",
    ],
    "network": ["IP_SPACE_EXHAUSTED", "IP_SPACE_EXHAUSTED_WITH_DETAILS"],
    "ignored": [
        "RESOURCE_ALREADY_EXISTS",
        "OPERATION_CANCELED_BY_USER",
        "Instance was preempted.",
        "A host error.",
        "Instance failed to start due to preemption.",
    ],
    "unknown": [
        "CONDITION_NOT_MET",
        "VM_MIN_COUNT_NOT_REACHED",
        "Requested minimum count of 2 VMs could not be created.",
        "SOMETHING_NEW: it broke",
        "",
        "GCP Capacity Exhausted:",
    ],
}


@pytest.mark.parametrize(
    ("cause", "text"), [(cause, text) for cause, texts in TAXONOMY.items() for text in texts]
)
def test_the_taxonomy(cause, text):
    assert classify(text).cause == cause


@pytest.mark.parametrize("name", ["quota-exceeded", "reservation", "timeout", "zone-resource-pool-exhausted"])
def test_a_resources_name_is_never_judged(name):
    assert classify(f"ODD: on {name} at 'projects/{name}/zones/z/instances/{name}'").cause == "unknown"
    assert classify(f"The resource '{name}' was not found").cause == "configuration"


def test_what_a_person_needs_is_kept():
    text = (
        "A n2-standard-8 VM instance is currently unavailable in the europe-west4-a zone."
        " Consider trying your request in the europe-west4-b, europe-west4-c zone(s)."
    )
    found = classify(text)
    assert (found.text, found.zone, found.machine_type) == (text, "europe-west4-a", "n2-standard-8")
    assert found.zones_available == ("europe-west4-b", "europe-west4-c")
    assert classify(TAXONOMY["quota"][2]).quota == "CPUS (limit 24 in region us-central1)"
    assert classify(TAXONOMY["quota"][3]).quota == "GPUS_ALL_REGIONS (limit 0 globally)"


def test_a_bare_stockout_does_not_say_that_the_machine_ran_out():
    assert not classify(NO_ROOM).machine
    assert classify(f"{NO_ROOM} '(resource type:compute)'.").machine


@pytest.mark.parametrize(
    ("text", "quota"),
    [
        ("Quota 'SSD_TOTAL_GB' exceeded.  Limit: 500.0", "SSD_TOTAL_GB (limit 500)"),
        ("QUOTA_EXCEEDED: Quota 'IN_USE_ADDRESSES' exceeded.", "IN_USE_ADDRESSES"),
        (
            "Quota 'GPUS_PER_GPU_FAMILY' exceeded. Limit: 8.0 in region us-east4. dimensions = gpu_family: NVIDIA_H100",
            "GPUS_PER_GPU_FAMILY for NVIDIA_H100 (limit 8 in region us-east4)",
        ),
    ],
)
def test_as_much_of_a_quota_is_kept_as_the_text_has(text, quota):
    assert classify(text).quota == quota


def test_a_full_reservation_is_a_shortage_and_a_missing_one_is_a_mistake():
    assert is_shortage("Specified reservation 'gpus' does not have available resources for the request.")
    assert not is_shortage("Specified reservations [gpus] do not exist.")
