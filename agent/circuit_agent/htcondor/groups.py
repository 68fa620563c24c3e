"""Managed instance groups, zonal or regional, through Compute Engine's API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from capacity_circuit.compute import API_ERRORS, DEADLINE, as_json, client
from capacity_circuit.entries import read_event
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event, parse_time
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.snapshot import Group, Instance

MAX_ERRORS = 2000
_LAUNCHING = ("CREATING", "CREATING_WITHOUT_RETRIES", "RECREATING", "STARTING", "RESUMING")
_client = cache(client)


class Manager:
    def __init__(self, project: str, nodeset: NodesetConfig) -> None:
        self.name, self.regional = nodeset.name, bool(nodeset.region)
        place = {"region": nodeset.region} if nodeset.region else {"zone": nodeset.zones[0]}
        self._call = {
            "project": project,
            "instance_group_manager": nodeset.name,
            "timeout": DEADLINE,
            **place,
        }

    @contextmanager
    def _api(self) -> Iterator[Any]:
        try:
            yield _client("RegionInstanceGroupManagers" if self.regional else "InstanceGroupManagers")
        except (*API_ERRORS, ValueError) as error:
            raise Problem(f"instance group {self.name}: {error}") from None

    def read(self) -> Group:
        with self._api() as api:
            target, listed = api.get(**self._call).target_size, list(api.list_managed_instances(**self._call))
        instances = {}
        for one in listed:
            if one.current_action not in ("DELETING", "ABANDONING"):
                vm, created = one.instance.rpartition("/")[2], one.instance_status in ("STAGING", "RUNNING")
                creating = one.current_action in _LAUNCHING and not created
                instances[vm] = Instance(
                    one.instance, created, creating, bool(one.last_attempt.errors.errors)
                )
        return Group(instances, target)

    def failures(self, since: float) -> list[Event]:
        events = []
        with self._api() as api:
            for one in islice(api.list_errors(**self._call), MAX_ERRORS):
                details = one.instance_action_details
                if details.action in _LAUNCHING and (time := parse_time(one.timestamp)) >= since:
                    error = read_event(as_json(one.error))
                    zone = details.instance.partition("/zones/")[2].partition("/")[0]
                    events.append(error._replace(time=time, source="MIG errors", zone=zone or error.zone))
        return events

    def grow(self, was: int, size: int) -> None:
        """A resize to less than the present size would delete VMs of Google's choosing, so look again first."""
        with self._api() as api:
            if api.get(**self._call).target_size != was:
                raise Problem(f"something else is resizing {self.name}")
            api.resize_unary(size=size, **self._call)

    def delete(self, links: Sequence[str]) -> None:
        key = "instance_group_managers_delete_instances_request_resource"
        request = {"instances": links, "skip_instances_on_validation_error": True}
        with self._api() as api:
            api.delete_instances_unary(**{f"region_{key}" if self.regional else key: request}, **self._call)
