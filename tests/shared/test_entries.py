"""Each shape of audit entry and Operation, and where its evidence goes."""

import pytest

from capacity_circuit.classify import classify
from capacity_circuit.entries import read_event
from capacity_circuit.scope import scope
from lab import shapes
from tests.helpers import POOL, ZONE_A, ZONE_B, T, nodeset

OWN = "nodeset hpc a"
EMPTY = "ZONE_RESOURCE_POOL_EXHAUSTED"
REGIONAL = "beta.compute.regionInstances.bulkInsert"


def entry(code="", **options):
    return shapes.audit_entry("hpc-a-1", T, code, **options)


@pytest.mark.parametrize("prefix", ["", "v1.", "beta."])
@pytest.mark.parametrize("method", ["insert", "bulkInsert", "start", "resume"])
def test_each_way_to_launch_is_read(prefix, method):
    event = read_event(entry(EMPTY, method=f"{prefix}compute.instances.{method}"))
    assert (event.diagnosis.cause, event.zone, event.nodes, event.time) == (
        "stockout",
        ZONE_A,
        ("hpc-a-1",),
        T,
    )
    assert read_event(entry(method=f"{prefix}compute.instances.{method}")).diagnosis.cause == "success"


@pytest.mark.parametrize(
    "method", ["instances.stop", "instances.preempted", "disks.insert", "instances.startWithX"]
)
def test_other_methods_are_ignored(method):
    assert read_event(entry(EMPTY, method=f"v1.compute.{method}")).diagnosis.cause == "ignored"


def test_an_accepted_request_and_a_whole_bulk_inserts_end_are_not_successes():
    accepted, whole = entry() | {"operation": {"first": True}}, entry()
    whole["protoPayload"]["resourceName"] = f"projects/p/zones/{ZONE_A}/instances"
    assert read_event(accepted).diagnosis.cause == read_event(whole).diagnosis.cause == "ignored"


def test_an_immediate_refusal_names_its_vms_in_the_request():
    refusal = entry("The request was refused.", method=REGIONAL)
    del refusal["operation"], refusal["resource"]["labels"]["zone"]
    refusal["protoPayload"] |= {
        "resourceName": "projects/p/regions/us-central1/instances",
        "request": {"perInstanceProperties": [{"key": "hpc-a-1", "value": {}}, {"key": "hpc-a-2"}]},
        "response": {"error": {"errors": [{"reason": "insufficientCapacity"}]}},
    }
    event = read_event(refusal)
    assert (event.diagnosis.cause, event.nodes, event.region) == (
        "stockout",
        ("hpc-a-1", "hpc-a-2"),
        "us-central1",
    )


def test_a_migs_entry_has_its_project_in_the_labels_and_its_code_in_the_details():
    made = entry("FAILED") | {"timestamp": "2027-01-15T08:00:00.123456789Z"}
    made["protoPayload"]["resourceName"] = f"projects/1234/zones/{ZONE_A}/instances/pool-x1z2"
    made["protoPayload"]["status"]["details"] = [{"value": {"ipSpaceExhausted": {"resourceName": "quota"}}}]
    event = read_event(made)
    assert (event.diagnosis.cause, event.project, int(event.time)) == ("network", "lab-project", T)


@pytest.mark.parametrize(
    ("sort", "cause"), [("stockout", "stockout"), ("disk", "disk"), ("shape", "configuration")]
)
def test_an_operations_details_tell_stockouts_apart(sort, cause):
    errors = [{"code": "VM_MIN_COUNT_NOT_REACHED", "message": ""}, shapes.error(sort, ZONE_A)]
    diagnosis = read_event(shapes.operation("op", "hpc-a-1", T, errors, zone=ZONE_A, project="p")).diagnosis
    assert (diagnosis.cause, diagnosis.machine, diagnosis.zones_available) == (
        cause,
        sort == "stockout",
        ("us-central1-f",),
    )


def test_an_operations_quota_details_are_kept():
    info = {"metricName": "compute.googleapis.com/gpus", "limit": 8.0, "dimensions": {"region": "us-east1"}}
    error = {"code": "QUOTA_EXCEEDED", "message": "No.", "errorDetails": [{"quotaInfo": info}]}
    assert read_event(error).diagnosis.quota == "gpus (limit 8 in region us-east1)"


MACHINE = f"{EMPTY} reason=resource_availability vmType={shapes.MACHINE_TYPE}"


@pytest.mark.parametrize(
    ("text", "method", "keys", "expected"),
    [
        (MACHINE, "", {}, [POOL, OWN]),
        (MACHINE, "", {"zones": [ZONE_A, ZONE_B]}, [POOL]),
        (MACHINE, REGIONAL, {"zones": [ZONE_A, ZONE_B]}, [POOL, OWN]),
        (MACHINE, "", {"spot": True}, [POOL.replace("standard", "spot"), OWN]),
        (MACHINE, "", {"reservation": "mine"}, [OWN]),
        (MACHINE, "", {"flex_start": True}, []),
        (MACHINE, "", {"machine_type": "claimed-by-the-cluster"}, [OWN]),
        (EMPTY, "", {}, [OWN]),
        (f"{EMPTY} reason=persistent_disk_availability", "", {}, [OWN]),
        ("QUOTA_EXCEEDED", "", {}, [OWN]),
        ("QUOTA_EXCEEDED", "", {"flex_start": True}, [OWN]),
        ("RATE_LIMIT_EXCEEDED", "", {}, []),
        ("", "", {}, [POOL, OWN]),
        ("", "", {"reservation": "mine"}, [OWN]),
    ],
)
def test_the_cause_sets_the_scope(text, method, keys, expected):
    event = read_event(entry(text, method=method or "v1.compute.instances.insert"))
    assert scope(event, "hpc", nodeset(**keys)) == expected


def test_what_a_cluster_says_itself_stays_with_its_nodeset():
    message = f"Marking nodes hpc-a-[1-2] as DOWN, reason: GCP Error: {MACHINE} zone={ZONE_A}"
    event = read_event({"jsonPayload": {"message": message}, "timestamp": shapes.stamp(T)})
    assert (classify(MACHINE).machine, event.zone) == (True, ZONE_A)
    assert scope(event, "hpc", nodeset()) == [OWN]
