"""Carrying out one of the agent's orders, until it is known which of its nodes have a VM."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from .compute import CallFailed, Compute, within_project
from .messages import Json, Order, Outcome

RESENDS = 4  # Of a launch whose answer was lost.
_STOPPED = ("STOPPED", "SUSPENDED", "TERMINATED")


class Errand:
    def __init__(self, order: Order, compute: Compute, started: dict[str, str]) -> None:
        """The link of the launch's Operation is put in `started` as soon as it is known."""
        self.order, self.compute, self.started = order, compute, started
        self._made: dict[str, str] = {}
        self._created: dict[str, float] = {}
        self._has_to_look = False  # Google's answer does not settle which VMs there are.

    def run(self) -> Outcome:
        """Raises TimeoutError if that could not be found out."""
        order = self.order
        if order.look and not order.operation:
            self._made = self._look(order.nodes, order.doomed)
        found, nodes = list(self._made), [node for node in order.nodes if node not in self._made]
        if not nodes or not order.body:
            return Outcome(self._made, found, created=self._created)
        try:
            link = self.started[order.attempt] = order.operation or self._send(order.body, nodes)
            errors, status = self._follow(link, nodes)
        except CallFailed as error:
            errors, status = error.errors, error.status
        if self._has_to_look:
            self._made.update(self._look(nodes))
        return Outcome(self._made, found, errors, status, self._created)

    def _send(self, body: Json, nodes: list[str]) -> str:
        """Returns the link of the Operation. The requestId makes it harmless to send a launch twice."""
        order, query = self.order, {"requestId": self.order.attempt}
        if each := body.get("perInstanceProperties"):
            body = {
                **body,
                "count": len(nodes),
                "perInstanceProperties": {node: each[node] for node in nodes},
            }
        if order.merge:
            body = self._with_whole_template(body)
        elif order.template:
            query["sourceInstanceTemplate"] = order.template
        answers_lost, tries = 0, self.compute.tries()
        while True:
            next(tries)
            try:
                return within_project(self.compute.call("POST", order.path, body, **query)["selfLink"])
            except CallFailed as error:
                if not error.refused:
                    answers_lost, self._has_to_look = answers_lost + 1, True
                if error.final or answers_lost > RESENDS:
                    raise

    def _with_whole_template(self, body: Json) -> Json:
        """The same request with all its template's properties, so that Google has no null to honour."""
        if not self.order.template:
            whole = dict(body)
            template = self.compute.template(whole.pop("sourceInstanceTemplate"))
            return {**whole, "instanceProperties": _patched(template, body["instanceProperties"])}
        whole = _patched(self.compute.template(self.order.template), body)
        if tags := whole.pop("resourceManagerTags", None):  # A plain insert has them elsewhere.
            whole["params"]["resourceManagerTags"] = tags
        return whole

    def _follow(self, link: str, nodes: list[str]) -> tuple[list[Json], int]:
        """Waits for the Operation. Returns its errors, and their HTTP status."""
        resent, self._has_to_look = self._has_to_look, True
        operation: Json = {"status": "RUNNING"}
        while operation["status"] != "DONE":
            operation = self.compute.insist("POST", f"{link}/wait")
        made, errors = _made_by_zone(operation), _errors_of(operation)
        # An attempt that was picked up from another run may have been sent for other nodes than these.
        if not errors and list(made.values()) == [len(nodes)] and not self.order.look:
            self._made.update(dict.fromkeys(nodes, next(iter(made))))
            self._has_to_look = False
            return [], 0
        by_code = {error.get("code"): error for error in (*errors, *self._errors_of_vms(operation, made))}
        name_taken = "RESOURCE_ALREADY_EXISTS" in by_code
        self._has_to_look = resent or name_taken or any(made.values()) or "error" not in operation
        return list(by_code.values())[:10], operation.get("httpErrorStatusCode", 0)

    def _errors_of_vms(self, operation: Json, zones: Iterable[str]) -> Iterator[Json]:
        """A bulkInsert's own error is only that too few were made. Each VM's Operation has the cause."""
        group = operation.get("operationGroupId")
        for zone in zones:
            with suppress(CallFailed):
                for page in self.compute.pages(
                    f"zones/{zone}/operations", filter=f'operationGroupId = "{group}"'
                ):
                    for listed in page.get("items", ()):
                        if listed.get("operationGroupId") == group:
                            yield from _errors_of(listed)

    def _look(self, nodes: list[str], doomed: Collection[str] = ()) -> dict[str, str]:
        """The zones of those that have a working VM. Waits for any VM that is coming or going.

        A name is unique only within its zone, so Google would not refuse a second VM with one of these.
        """
        wanted, tries = set(nodes), self.compute.tries()
        while True:
            next(tries)
            vms = [vm for vm in self.compute.vms(nodes[0].rpartition("-")[0]) if vm.name in wanted]
            if all(vm.status == "RUNNING" and vm.name not in doomed for vm in vms):
                self._created.update({vm.name: vm.created for vm in vms})
                return {vm.name: vm.zone for vm in vms}
            for vm in vms:
                # Slurm wants a new VM for this node, so one that has stopped is left over from its last.
                if vm.status in _STOPPED or (vm.name in doomed and vm.status != "STOPPING"):
                    with suppress(CallFailed):  # The next listing shows whether it has gone.
                        self.compute.call("DELETE", f"zones/{vm.zone}/instances/{vm.name}")


def _errors_of(operation: Json) -> list[Json]:
    return list(operation.get("error", {}).get("errors", ()))


def _made_by_zone(operation: Json) -> dict[str, int]:
    places = operation.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {})
    return {
        place.rpartition("/")[2]: counts.get("createdVmCount", 0) - counts.get("deletedVmCount", 0)
        for place, counts in places.items()
    }


def _patched(base: Json, changes: Json) -> Json:
    """JSON Merge Patch, RFC 7396."""
    whole = dict(base)
    for key, value in changes.items():
        if value is None:
            whole.pop(key, None)
        elif isinstance(value, dict) and value:
            whole[key] = _patched(whole.get(key) or {}, value)
        elif value != {}:  # The Toolkit sends that for what it has not set, even for a list.
            whole[key] = value
    return whole
