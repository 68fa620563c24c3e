"""What one run of a script says to the agent about its launches, and what it does when the agent is silent.

Each message lists all that is open, and each reply has every order that is not yet running. So a lost reply,
or a restart of either side, comes right at the next message.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from .messages import Answer, Failures, Holders, Insert, Instructions, Json, Order, Outcome, Progress, Telling

# In seconds.
AGENT_RESTART = 15  # A launch that is under way gives the agent this long to come back.
ASK_AGAIN = 0.5  # While it does not answer.


class Request:
    """One bulkInsert of the script's, and what has come of it."""

    def __init__(self, name: str, insert: Insert, on_end: Callable[[], None]) -> None:
        self.id, self.insert, self._on_end = name, insert, on_end
        self.nodes: list[str] = list(insert.body["perInstanceProperties"])
        self.accepted: bool | None = None  # By the agent. None until it has been asked.
        self.running: set[str] = set()  # Orders whose answers the agent does not have yet.
        self.tried: set[str] = set()  # Nodes.
        self.made: set[str] = set()  # Nodes that got the VM that the script asked for.
        self.errors: dict[str, list[Json]] = {}  # By node, its first failure.
        self.over = False
        self.failed = False  # Whether the script has a failure to tell.

    def end(self, *, failed: bool = False) -> None:
        self.failed, self.over = failed, True
        self._on_end()


class Conversation:
    def __init__(
        self,
        ask: Callable[[object], Json],
        start: Callable[[Request, Order], None],
        clock: Callable[[], float],
        say: Callable[[str], None],
        holders: Callable[[], Holders],
        began: float,
    ) -> None:
        """`ask` raises if the agent does not answer. `start` has an order carried out, and must not wait for that.

        `began` is the time of day at which the script started.
        """
        self._ask, self._start, self._clock, self._say = ask, start, clock, say
        self._holders, self._began = holders, began
        self.requests: dict[str, Request] = {}
        self.started: dict[str, str] = {}  # By attempt, Operations that the agent does not know of yet.
        self._answers: dict[str, Answer] = {}  # Likewise, by order.
        self.alone = False  # Once the agent has failed us, the rest of this run is the Toolkit's.
        self.again = 1.0  # Seconds until the next exchange is due.
        self._heard_at = 0.0

    @property
    def open(self) -> list[Request]:
        return [request for request in list(self.requests.values()) if not request.over]

    def exchange(self) -> None:
        """Tell the agent how things stand, and do as it says."""
        requests = self.open
        progress = Progress(
            [request.id for request in requests],
            {request.id: request.insert for request in requests if not request.accepted},
            [order for request in requests for order in request.running],
            dict(self.started),
            list(self._answers.values()),
        )
        if not self.alone:
            with suppress(Exception):  # Whatever it was, the agent cannot be counted on.
                self._obey(Instructions.read(self._ask(progress)), requests)
                self._forget(progress)
                return
        self._go_on_unanswered(requests)

    def _obey(self, reply: Instructions, requests: list[Request]) -> None:
        self._heard_at, self.again = self._clock(), reply.again
        let_go = set(reply.let_go)
        for line in reply.log:
            self._say(line)
        for request in requests:
            request.accepted = request.id not in reply.declined
            for node in let_go.intersection(request.nodes):
                request.errors.pop(node, None)
        for order in reply.orders:
            self._begin(self.requests[order.request], order)
        for name in reply.declined:
            self.requests[name].end()
        for name, failed in reply.finished.items():
            self.requests[name].end(failed=failed)

    def _forget(self, delivered: Progress) -> None:
        for attempt in delivered.started:
            del self.started[attempt]
        for answer in delivered.answers:
            del self._answers[answer.order.id]
            self.requests[answer.order.request].running.discard(answer.order.id)

    def _go_on_unanswered(self, requests: list[Request]) -> None:
        self.again = ASK_AGAIN
        if self._clock() - self._heard_at > AGENT_RESTART or not all(
            request.accepted for request in requests
        ):
            self.alone = True
        holders = self._holders()
        for request in requests:
            request.accepted = request.accepted or not set(request.nodes).isdisjoint(holders.nodes)
            if not request.accepted:
                request.end()
            elif request.running <= self._answers.keys():
                self._settle_unanswered(request, holders)

    def _settle_unanswered(self, request: Request, holders: Holders) -> None:
        """None of its orders is being carried out."""
        left_alone = holders.left_alone_by(self._began)
        nodes = [node for node in request.nodes if node not in left_alone]
        if self.alone and nodes and not request.tried:
            self._begin(request, _as_the_script_asked(request, nodes, holders.doomed))
        elif self.alone or (request.tried and not request.errors):
            request.end(failed=bool(self._to_tell(request, holders)))

    def _to_tell(self, request: Request, holders: Holders) -> dict[str, list[Json]]:
        left_alone = holders.left_alone_by(self._began)
        return {node: errors for node, errors in request.errors.items() if node not in left_alone}

    def _begin(self, request: Request, order: Order) -> None:
        self._start(request, order)
        request.running.add(order.id)

    def carried_out(self, request: Request, order: Order, outcome: Outcome) -> None:
        if order.body:
            request.tried.update(order.nodes)
            for node in order.nodes:
                if node in outcome.made:
                    request.errors.pop(node, None)
                elif outcome.errors:
                    request.errors.setdefault(node, outcome.errors)
        if order.own:
            request.made.update(outcome.made)
        self._answers[order.id] = Answer(replace(order, body=None), outcome)

    def failures(self, request: Request) -> dict[str, list[Json]]:
        """The script asks for these just before it fails their nodes, which may have moved on by now."""
        if not self.alone:
            with suppress(Exception):  # Whatever it was, Slurm has to be told.
                return Failures(**self._ask(Telling(request.id))).errors
        return self._to_tell(request, self._holders())


def _as_the_script_asked(request: Request, nodes: list[str], doomed: list[str]) -> Order:
    return Order(
        request.id,
        request.id,
        nodes,
        look=True,
        doomed=doomed,
        attempt=str(uuid.uuid4()),
        body=request.insert.body,
        path=f"{request.insert.place}/instances/bulkInsert",
        own=True,
    )
