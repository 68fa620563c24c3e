"""Managed instance groups, zonal or regional, through Compute Engine's API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from capacity_circuit.classify import IGNORED
from capacity_circuit.compute import API_ERRORS, BOUNDED, as_json, client, pages
from capacity_circuit.entries import LAUNCHING, Json, read_event
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event, parse_time
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.snapshot import Instance, InstanceGroup

MAX_ERRORS = 2000
_client = cache(client)


class Manager:
    def __init__(self, project: str, nodeset: NodesetConfig) -> None:
        self.name, self.regional = nodeset.name, bool(nodeset.region)
        place = {"region": nodeset.region} if nodeset.region else {"zone": nodeset.zones[0]}
        self._group = {"project": project, "instance_group_manager": nodeset.name, **place}

    @contextmanager
    def _api(self) -> Iterator[Any]:
        try:
            yield _client("RegionInstanceGroupManagers" if self.regional else "InstanceGroupManagers")
        except (*API_ERRORS, ValueError) as error:
            raise Problem(f"instance group {self.name}: {error}") from None

    def read(self, since: float) -> tuple[InstanceGroup, list[Event]]:
        """The group, and its failed launches since then."""
        with self._api() as api:
            group = as_json(api.get(**self._group, **BOUNDED))
            bulk = _bulk_failure(group)
            listed = (
                one
                for page in pages(api.list_managed_instances, self._group)
                for one in page["managedInstances"]
            )
            instances = dict(_instances(listed, all_failing=bool(bulk)))
            errors = (one for page in pages(api.list_errors, self._group) for one in page["items"])
            events = [
                *bulk,
                *(read_event(one) for one in islice(errors, MAX_ERRORS) if "instanceActionDetails" in one),
            ]
        failures = [one for one in events if one.diagnosis != IGNORED and (one.time or 0) >= since]
        return InstanceGroup(instances, group.get("targetSize", 0)), failures

    def grow(self, was: int, size: int) -> None:
        """A resize to less than the present size would delete VMs of Google's choosing, so look again first."""
        with self._api() as api:
            if api.get(**self._group, **BOUNDED).target_size != was:
                raise Problem(f"something else is resizing {self.name}")
            api.resize_unary(size=size, **self._group, **BOUNDED)

    def delete(self, links: Sequence[str]) -> None:
        """A queued instance has only a name, and one request cannot have both names and URLs."""
        key = "instance_group_managers_delete_instances_request_resource"
        key = f"region_{key}" if self.regional else key
        urls, names = [one for one in links if "/" in one], [one for one in links if "/" not in one]
        with self._api() as api:
            for alike in filter(None, (urls, names)):
                request = {"instances": alike, "skip_instances_on_validation_error": True}
                api.delete_instances_unary(**{key: request}, **self._group, **BOUNDED)


def _instances(listed: Iterator[Json], *, all_failing: bool) -> Iterator[tuple[str, Instance]]:
    for one in listed:
        if one.get("currentAction") not in ("DELETING", "ABANDONING"):
            link = one.get("instance") or one.get("name", "")
            created = one.get("instanceStatus") == "RUNNING"  # A VM can be STAGING, and then be stocked out.
            creating = not created and (one.get("currentAction") in LAUNCHING or "/" not in link)
            failing = bool(one.get("lastAttempt", {}).get("errors", {}).get("errors"))
            yield (
                link.rpartition("/")[2],
                Instance(link, created, creating, failing or (creating and all_failing)),
            )


def _bulk_failure(group: Json) -> list[Event]:
    """A group in BULK mode has its error in its status, and not in its list of errors."""
    operation = group.get("status", {}).get("bulkInstanceOperation", {})
    check = operation.get("lastProgressCheck", {})
    if not (operation.get("inProgress") and check.get("error", {}).get("errors") and check.get("timestamp")):
        return []
    return [read_event(check["error"])._replace(time=parse_time(check["timestamp"]), source="MIG errors")]
