"""Reservations and placement groups that the script finds it cannot have."""

import pytest

from capacity_circuit.classify import classify, closed_reservation, is_shortage
from capacity_circuit.model import Cause
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.missing import Missing
from tests.helpers import T, calendar

URL = "https://compute.googleapis.com/compute/beta/projects/p/zones/europe-west4-b/reservations/quota-7?alt=json"
INSIDE = {
    "instanceProperties": {
        "reservationAffinity": {"values": ["projects/p/reservations/quota-7/reservationBlocks/b"]}
    }
}


@pytest.mark.parametrize(
    ("record", "state"),
    [
        (None, "deleted"),
        (calendar("2020-01-01T00:00:00.000-08:00", "8"), "ended"),
        (calendar("2090-01-01T00:00:00Z", "0"), "not begun"),
    ],
)
def test_only_a_launch_inside_a_closed_reservation_fails_and_only_one_that_is_to_come_is_a_shortage(
    record, state
):
    missing = Missing()
    assert "deleteAtTime" not in missing.reservation(URL, record, T)
    text = "{code}: {message}".format(**missing.error_for(INSIDE))
    assert (classify(text).cause, classify(text).zone) == (Cause.RESERVATION, "europe-west4-b")
    assert (closed_reservation(text), is_shortage(text)) == (state, state == "not begun")
    assert missing.error_for({"instanceProperties": {"reservationAffinity": {"values": None}}}) is None


@pytest.mark.parametrize("record", [calendar("2090-01-01T00:00:00Z", "8"), {"name": "quota-7"}])
def test_one_that_gives_vms_is_left_as_it_is(record):
    missing = Missing()
    assert (missing.reservation(URL, record, T), missing.error_for(INSIDE)) == (None, None)


@pytest.mark.parametrize(("code", "fails"), [("QUOTA_EXCEEDED", True), ("RESOURCE_ALREADY_EXISTS", False)])
def test_a_launch_fails_with_its_own_groups_error(code, fails):
    missing = Missing()
    missing.group_asked_for("mpi-7-0", {"name": "operation-3"})
    missing.operation_seen({"name": "operation-3", "error": {"errors": [{"code": code, "message": "No."}]}})
    assert bool(missing.error_for({"resourcePolicies": ["regions/r/resourcePolicies/mpi-7-0"]})) is fails
    assert missing.error_for({"instanceProperties": {"resourcePolicies": ["mpi-8-0"]}}) is None
