"""Failures whose nodes or cause are on another line, and errors that only look like JSON."""

import io

import pytest

from capacity_circuit.model import Cause
from circuit_agent.replay.reader import Reader

NO_GROUP = """2025-06-01 08:00:00,100 INFO: resume sea-cfd-[2-3]
2025-06-01 08:00:01,100 ERROR: placement group failed to create: 'sea-cfd-5-0' (op-9): QUOTA_EXCEEDED: \
Quota 'AFFINITY_GROUPS' exceeded.  Limit: 3.0 in region asia-east1.
2025-06-01 08:00:02,100 ERROR: Marking nodes sea-cfd-[2-3] as DOWN. Reason: GCP Error: \
The resource 'projects/p/regions/asia-east1/resourcePolicies/sea-cfd-5-0' was not found
"""
CRASH = """2025-06-01 08:00:00,100 INFO: resume sea-gpu-7
2025-06-01 08:00:01,100 ERROR: Fatal exception
Traceback (most recent call last):
googleapiclient.errors.HttpError: <HttpError 404 when requesting https://compute.googleapis.com/x returned \
"The resource 'projects/p/zones/asia-east1-c/reservations/june' was not found". Details: "[]">
"""
PRINTED = """{'done': True, 'error': {'errors': [{'code': 'ZONE_RESOURCE_POOL_EXHAUSTED', 'message': \
"The zone 'projects/p/zones/asia-east1-b' does not have enough resources available to fulfill the request."}]}}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "read"),
    [
        (NO_GROUP, (Cause.QUOTA, ("sea-cfd-2", "sea-cfd-3"), "")),
        (
            NO_GROUP.replace("sea-cfd-5-0' was", "other' was"),
            (Cause.CONFIGURATION, ("sea-cfd-2", "sea-cfd-3"), ""),
        ),
        (CRASH, (Cause.RESERVATION, ("sea-gpu-7",), "asia-east1-c")),
        (PRINTED, (Cause.STOCKOUT, (), "asia-east1-b")),
    ],
    ids=["a group's quota", "another group", "a deleted reservation", "a Python dict"],
)
def test_each_is_one_failure_with_its_true_cause(text, read, newline):
    complaints = []
    events = list(
        Reader(io.StringIO(text.replace("\n", newline)), lambda *complaint: complaints.append(complaint))
    )
    assert ([(event.diagnosis.cause, event.nodes, event.zone) for event in events], complaints) == (
        [read],
        [],
    )
