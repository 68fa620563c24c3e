"""Reading Google's Operations.

They are listed only by time and user, which Google has indexes for. A filter on any other field draws on a quota of
75 units a minute for the project, which cannot be raised.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from .messages import Json

TOO_FEW = "VM_MIN_COUNT_NOT_REACHED"
NO_GROUP = "The placement group could not be made"  # The hook puts this before Google's message.
_RATE_LIMIT = re.compile(r"(?i)rate.?limit|rate.exceeded|quota exceeded for quota metric")


def is_rate_limit(error: str) -> bool:
    return bool(_RATE_LIMIT.search(error))


def errors_of(operation: Json) -> list[Json]:
    return list(operation.get("error", {}).get("errors", ()))


def gives_a_cause(errors: Iterable[Json]) -> bool:
    """A bulkInsert may say only that too few VMs were made. Each VM's own Operation then says why."""
    return any(error.get("code") != TOO_FEW for error in errors)


def distinct(errors: Iterable[Json]) -> list[Json]:
    return list({error.get("code"): error for error in errors}.values())[:10]


def made_by_zone(bulk: Json) -> dict[str, int]:
    places = bulk.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {})
    return {
        place.rpartition("/")[2]: counts.get("createdVmCount", 0) - counts.get("deletedVmCount", 0)
        for place, counts in places.items()
    }


def inserts_since(bulk: Json) -> dict[str, str]:
    """The query that lists the Operations of a bulkInsert's VMs, and those of any later one of the same user's."""
    user, start = bulk.get("user", ""), bulk.get("startTime", "")
    return {
        "filter": f'(user eq "{user}") AND (operationType eq "insert") AND (creationTimestamp > "{start}")',
        "fields": "items(operationGroupId,error),nextPageToken",
    }


def errors_by_group(operations: Iterable[Json]) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for operation in operations:
        if errors := errors_of(operation):
            group = operation.get("operationGroupId", "")
            found[group] = distinct([*found.get(group, ()), *errors])
    return found


def endings_since(seconds: float) -> dict[str, str]:
    """The query that lists the Operations that may have stopped or deleted a VM since then."""
    start = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {
        "filter": f'(creationTimestamp > "{start}") AND (operationType != "insert")',
        "fields": "items(operationType,targetLink,insertTime),nextPageToken",
    }
