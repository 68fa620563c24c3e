"""Reservations and placement groups that the script finds it cannot have, before it launches anything.

By itself the script then fails the nodes, crashes, or launches into a group that is not there. Here it is led on to
its bulkInsert, so that the agent can choose. An attempt that names what is missing fails with the true cause.
"""

from __future__ import annotations

import re

from .compute import seconds
from .messages import Json
from .operations import NO_GROUP


class Missing:
    def __init__(self) -> None:
        self._errors: dict[str, Json] = {}  # By resource, such as reservations/block-1.
        self._groups: dict[str, str] = {}  # By the Operation that makes each.

    def error_for(self, launch: Json) -> Json | None:
        properties = launch.get("instanceProperties", launch)
        affinity = properties.get("reservationAffinity") or {}
        named = [
            *re.findall(r"reservations/[\w-]+", " ".join(affinity.get("values") or ())),
            *(_group(link) for link in properties.get("resourcePolicies") or ()),
        ]
        return next((self._errors[name] for name in named if name in self._errors), None)

    def reservation(self, url: str, record: Json | None, now: float) -> Json | None:
        """For one that gives no VMs now, a record with which the script goes on. `record` is None if it is deleted."""
        zone, name = re.findall(r"zones/([\w-]+)/reservations/([\w-]+)", url)[0]
        if not (closed := _why_closed(record, now)):
            return None
        code, what = closed
        message = f"Reservation '{name}' in the zone {zone} {what}."
        self._errors[f"reservations/{name}"] = {"code": code, "message": message}
        return {key: value for key, value in (record or {"name": name}).items() if key != "deleteAtTime"}

    def group_asked_for(self, name: str, operation: Json) -> None:
        self._groups[operation["name"]] = _group(name)
        self.operation_seen(operation)

    def operation_seen(self, operation: Json) -> None:
        group, errors = self._groups.get(operation.get("name", "")), operation.get("error", {}).get("errors")
        if group and errors and "ALREADY_EXISTS" not in errors[0]["code"]:
            message = f"{NO_GROUP}: {errors[0].get('message', '')}"
            self._errors[group] = {"code": errors[0]["code"], "message": message}


def _group(link: str) -> str:
    return f"resourcePolicies/{link.rpartition('/')[2]}"


def _why_closed(record: Json | None, now: float) -> tuple[str, str] | None:
    """These are the script's own tests of a calendar reservation."""
    if record is None:
        return "RESERVATION_DELETED", "has been deleted, or never existed"
    if record.get("reservationMode") != "CALENDAR" or not (end := record.get("deleteAtTime")):
        return None
    if seconds(end) <= now:
        return "RESERVATION_ENDED", f"ended at {end}"
    assured = int(record.get("specificReservation", {}).get("assuredCount", 0))
    return None if assured else ("RESERVATION_NOT_BEGUN", "has not begun")
