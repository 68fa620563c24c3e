"""Carrying out one of the agent's orders, until it is known which of its nodes have a VM.

An errand is a generator. It yields wherever it has to wait, so that a few threads can carry out thousands.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, TypeVar

from . import operations, pace
from .compute import CallFailed, Compute, within_project
from .messages import Json, Order, Outcome

RESENDS = 4  # Of a launch whose answer was lost.
# In seconds.
GOOGLE_PATIENCE = 540  # For a call that keeps failing. The Toolkit outwaits a rate limit for about as long.
CAUSE_PATIENCE = 8  # For the listing that has a failure's cause.
QUEUE_LOOKED_AT = 5  # Between the listings that show whether flex-start requests still wait.

_STOPPED = ("STOPPED", "SUSPENDED", "TERMINATED")


class Wait(NamedTuple):
    seconds: float = 0
    for_google: bool = False  # The next call may be held open for minutes, and must not hold up launches.


T = TypeVar("T")
Steps = Generator[Wait, None, T]


class Listener(Protocol):
    def started(self, order: Order, link: str) -> None:
        """Google has taken the launch, and this is its Operation."""

    def carried_out(self, order: Order, outcome: Outcome) -> None: ...

    def explained(self, order: Order, errors: list[Json]) -> None:
        """It follows each outcome whose cause was awaited."""


class Errand:
    def __init__(self, order: Order, compute: Compute, listener: Listener) -> None:
        self.order, self.compute, self.listener = order, compute, listener
        self._made: dict[str, str] = {}
        self._created: dict[str, float] = {}
        self._has_to_look = False  # Google's answer does not settle which VMs there are.

    def run(self) -> Steps[None]:
        """Raises TimeoutError if it could not be found out which VMs there are."""
        order = self.order
        if order.look and not order.operation:
            self._made = yield from self._look(order.nodes, order.doomed)
        found, nodes = list(self._made), [node for node in order.nodes if node not in self._made]
        if not nodes or not order.body:
            self.listener.carried_out(order, Outcome(self._made, found, created=self._created))
            return
        operation = yield from self._launch(order.body, nodes)
        if self._has_to_look:
            self._made.update((yield from self._look(nodes)))
        errors, status = (
            operations.distinct(operations.errors_of(operation)),
            operation.get("httpErrorStatusCode", 0),
        )
        unexplained = len(self._made) < len(order.nodes) and not operations.gives_a_cause(errors)
        self.listener.carried_out(
            order, Outcome(self._made, found, errors, status, self._created, unexplained)
        )
        if unexplained:
            of_vms = yield from self._errors_of_vms(operation)
            self.listener.explained(order, operations.distinct([*errors, *of_vms]))

    def _launch(self, body: Json, nodes: list[str]) -> Steps[Json]:
        """Returns the finished Operation. A refusal is given as one."""
        try:
            link = self.order.operation or (yield from self._send(body, nodes))
            self.listener.started(self.order, link)
            return (yield from self._follow(link, nodes))
        except CallFailed as error:
            return {"error": {"errors": error.errors}, "httpErrorStatusCode": error.status}

    def _send(self, body: Json, nodes: list[str]) -> Steps[str]:
        """Returns the link of the Operation. The requestId makes it harmless to send a launch twice."""
        order, query = self.order, {"requestId": self.order.attempt}
        if each := body.get("perInstanceProperties"):
            body = {
                **body,
                "count": len(nodes),
                "perInstanceProperties": {node: each[node] for node in nodes},
            }
        if order.merge:
            body = yield from self._insist(partial(self._with_whole_template, body))
        elif order.template:
            query["sourceInstanceTemplate"] = order.template
        tries, answers_lost, end = 0, 0, self.compute.clock() + GOOGLE_PATIENCE
        while True:
            try:
                return within_project(self.compute.call("POST", order.path, body, **query)["selfLink"])
            except CallFailed as error:
                if not error.refused:
                    answers_lost, self._has_to_look = answers_lost + 1, True
                if error.final or answers_lost > RESENDS or self.compute.clock() > end:
                    raise
            tries += 1
            yield _after(tries)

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

    def _follow(self, link: str, nodes: list[str]) -> Steps[Json]:
        """Waits for the Operation to finish."""
        resent, self._has_to_look = self._has_to_look, True
        wait = self._wait if self.order.path.endswith("/bulkInsert") else self._wait_in_queue
        operation: Json = {"status": "RUNNING"}
        while operation["status"] != "DONE":
            sent = self.compute.clock()
            operation = yield from wait(link)
        made, errors = operations.made_by_zone(operation), operations.errors_of(operation)
        if operations.is_rate_limit(json.dumps(errors)):
            self.compute.paces[pace.LAUNCHES].refused(sent, self.compute.clock())
        # An attempt that was picked up from another run may have been sent for other nodes than these.
        if not errors and list(made.values()) == [len(nodes)] and not self.order.look:
            self._made.update(dict.fromkeys(nodes, next(iter(made))))
            self._has_to_look = False
        else:
            name_taken = any(error.get("code") == "RESOURCE_ALREADY_EXISTS" for error in errors)
            may_be_taken = name_taken or not operations.gives_a_cause(errors)
            # Since an attempt that another run sent, a script that found no agent may have made the VMs.
            picked_up = self.order.look and bool(self.order.operation)
            self._has_to_look = resent or picked_up or may_be_taken or any(made.values())
        return operation

    def _wait(self, link: str) -> Steps[Json]:
        yield Wait(for_google=True)
        return (yield from self._insist(partial(self.compute.call, "POST", f"{link}/wait"), for_google=True))

    def _wait_in_queue(self, link: str) -> Steps[Json]:
        """A flex-start request can wait for hours, and there may be hundreds."""
        node, sent = self.order.nodes[0], self.compute.clock()
        while not self.compute.places_in_queue.acquire(blocking=False):
            yield Wait(QUEUE_LOOKED_AT)
            since = max(sent, self.compute.clock() - QUEUE_LOOKED_AT)
            vms = yield from self._insist(partial(self.compute.vms, node.rpartition("-")[0], since))
            if all(vm.status != "PENDING" for vm in vms.get(node, ())):
                return (yield from self._wait(link))
        try:
            return (yield from self._wait(link))
        finally:
            self.compute.places_in_queue.release()

    def _errors_of_vms(self, bulk: Json) -> Steps[list[Json]]:
        """Nothing, if Google does not soon say. The launch has gone on meanwhile."""
        errors: list[Json] = []
        for zone in operations.made_by_zone(bulk):
            yield Wait(for_google=True)
            with suppress(CallFailed, TimeoutError):
                listing = partial(self.compute.insert_errors, zone, bulk)
                by_group = yield from self._insist(listing, CAUSE_PATIENCE, for_google=True)
                errors += by_group.get(bulk.get("operationGroupId", ""), ())
        return errors

    def _look(self, nodes: list[str], doomed: Collection[str] = ()) -> Steps[dict[str, str]]:
        """The zones of those that have a working VM. Waits for any VM that is coming or going.

        A name is unique only within its zone, so Google would not refuse a second VM with one of these.
        """
        nodeset, since = nodes[0].rpartition("-")[0], self.compute.clock()
        end = since + GOOGLE_PATIENCE
        for tries in count(1):
            listed = yield from self._insist(partial(self.compute.vms, nodeset, since))
            vms = [vm for node in nodes for vm in listed.get(node, ())]
            if all(vm.status == "RUNNING" and vm.name not in doomed for vm in vms):
                break
            for vm in vms:
                # Slurm wants a new VM for this node, so one that has stopped is left over from its last.
                if vm.status in _STOPPED or (vm.name in doomed and vm.status != "STOPPING"):
                    with suppress(CallFailed):  # The next listing shows whether it has gone.
                        self.compute.call("DELETE", f"zones/{vm.zone}/instances/{vm.name}")
            if (since := self.compute.clock()) > end:
                raise TimeoutError
            yield _after(tries)
        self._created.update({vm.name: vm.created for vm in vms})
        return {vm.name: vm.zone for vm in vms}

    def _insist(
        self, call: Callable[[], T], patience: float = GOOGLE_PATIENCE, *, for_google: bool = False
    ) -> Steps[T]:
        """Repeats a call until it works. Raises CallFailed if that would not help, and TimeoutError in the end."""
        end, tries = self.compute.clock() + patience, 0
        while self.compute.clock() <= end:
            try:
                return call()
            except CallFailed as error:
                if error.final:
                    raise
            tries += 1
            yield _after(tries)._replace(for_google=for_google)
        raise TimeoutError


def _after(tries: int) -> Wait:
    return Wait(min(tries / 2, 3))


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
