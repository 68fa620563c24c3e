"""What one run of a script says to the agent about its launches, and what it does when the agent is silent.

A message has only what has changed. After a lost reply, or a restart of the agent, the next also has a recap of all
that is open, and its reply has every order that is not yet running. So either comes right at once.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from .messages import (
    Answer,
    Failures,
    Holders,
    Insert,
    Instructions,
    Json,
    Order,
    Outcome,
    Progress,
    Recap,
    Telling,
)
from .operations import TOO_FEW, gives_a_cause

# In seconds.
AGENT_RESTART = 15  # A launch that is under way gives the agent this long to come back.
ASK_AGAIN = 0.5  # While it does not answer.


class Request:
    """One bulkInsert of the script's, and what has come of it."""

    def __init__(self, name: str, insert: Insert, on_end: Callable[[], None]) -> None:
        self.id, self.insert, self._on_end = name, insert, on_end
        self.nodes: list[str] = list(insert.body["perInstanceProperties"])
        self.accepted: bool | None = None  # By the agent. None until it has been asked.
        self.promised = False  # The script has been given an Operation for it, and will not send it itself.
        self.alone = False  # It is promised, and the agent has declined it.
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
        name: str,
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
        self._name = name
        self._ask, self._start, self._clock, self._say = ask, start, clock, say
        self._holders, self._began = holders, began
        self.requests: dict[str, Request] = {}
        self._with_agent: set[str] = set()  # The requests that it takes to be open.
        self._recap_due = True
        # What the agent does not know yet.
        self._started: dict[str, str] = {}
        self._answers: dict[str, Answer] = {}  # By order.
        self._causes: dict[str, list[Json]] = {}
        self._unexplained: dict[str, str] = {}  # By attempt, the requests whose failure's cause is awaited.
        self.alone = False  # Once the agent has failed us, the rest of this run is the Toolkit's.
        self.again = 1.0  # Seconds until the next exchange is due.
        self._heard_at = 0.0

    @property
    def open(self) -> list[Request]:
        return [request for request in list(self.requests.values()) if not request.over]

    @property
    def goes_on(self) -> bool:
        """A failure's cause is evidence even after its nodes have got their VMs elsewhere."""
        return bool(self.open or ((self._unexplained or self._causes) and not self.alone))

    @property
    def has_news(self) -> bool:
        return bool(self._answers or self._causes)

    def still_wants(self, order: Order) -> bool:
        return not self.requests[order.request].over or order.attempt in self._unexplained

    # With the agent

    def exchange(self) -> None:
        """Tell the agent what has changed, and do as it says."""
        requests = self.open
        if not self.alone:
            with suppress(Exception):  # Whatever it was, the agent cannot be counted on.
                self._talk([request for request in requests if not request.alone])
                for request in requests:
                    if request.alone:
                        self._settle_unanswered(request, Holders())
                return
        self._go_on_unanswered(requests)

    def _talk(self, requests: list[Request]) -> None:
        progress, self._recap_due = self._progress(requests), True
        reply = Instructions.read(self._ask(progress))
        if reply.needs_recap:
            progress = self._progress(requests)
            reply = Instructions.read(self._ask(progress))
        self._obey(reply, requests)
        self._forget(progress)
        self._recap_due = False

    def _progress(self, requests: list[Request]) -> Progress:
        names, recap = [request.id for request in requests], None
        if self._recap_due:
            recap = Recap(names, [order for request in requests for order in request.running])
        causes = dict(self._causes)  # Before the answers, so that none is sent without its own.
        return Progress(
            self._name,
            recap,
            {request.id: request.insert for request in requests if not request.accepted},
            sorted(self._with_agent.difference(names)),
            dict(self._started),
            list(self._answers.values()),
            causes,
        )

    def _obey(self, reply: Instructions, requests: list[Request]) -> None:
        self._heard_at, self.again = self._clock(), reply.again
        let_go, declined = set(reply.let_go), set(reply.declined)
        for line in reply.log:
            self._say(line)
        for request in requests:
            request.accepted = request.id not in declined
            for node in let_go.intersection(request.nodes):
                request.errors.pop(node, None)
        for order in reply.orders:
            self._begin(self.requests[order.request], order)
        for request in (self.requests[name] for name in reply.declined):
            request.alone = request.promised
            if not request.promised:
                request.end()
        for name, failed in reply.finished.items():
            self.requests[name].end(failed=failed)
        self._with_agent = {request.id for request in requests} - declined - reply.finished.keys()

    def _forget(self, delivered: Progress) -> None:
        for attempt in delivered.started:
            del self._started[attempt]
        for attempt in delivered.causes:
            del self._causes[attempt]
        for answer in delivered.answers:
            del self._answers[answer.order.id]
            self.requests[answer.order.request].running.discard(answer.order.id)

    # Without it

    def _go_on_unanswered(self, requests: list[Request]) -> None:
        self.again = ASK_AGAIN
        script_waits = any(not (request.accepted or request.promised) for request in requests)
        if script_waits or self._clock() - self._heard_at > AGENT_RESTART:
            self.alone = True
        holders = self._holders()
        held = set(holders.nodes)
        for request in requests:
            if not (request.accepted or request.promised):
                request.accepted = not held.isdisjoint(request.nodes)
            if request.accepted or request.promised:
                self._settle_unanswered(request, holders)
            else:
                request.end()

    def _settle_unanswered(self, request: Request, holders: Holders) -> None:
        if not request.running <= self._answers.keys() or request.id in list(self._unexplained.values()):
            return
        alone, left_alone = self.alone or request.alone, holders.left_alone_by(self._began)
        nodes = [node for node in request.nodes if node not in left_alone]
        if alone and nodes and not request.tried:
            self._begin(request, _as_the_script_asked(request, nodes, holders.doomed))
        elif alone or (request.tried and not request.errors):
            request.end(failed=bool(self._to_tell(request, holders)))

    def _to_tell(self, request: Request, holders: Holders) -> dict[str, list[Json]]:
        left_alone = holders.left_alone_by(self._began)
        return {node: errors for node, errors in request.errors.items() if node not in left_alone}

    def _begin(self, request: Request, order: Order) -> None:
        self._start(request, order)
        request.running.add(order.id)

    # From the errands

    def started(self, order: Order, link: str) -> None:
        self._started[order.attempt] = link

    def carried_out(self, order: Order, outcome: Outcome) -> None:
        request = self.requests[order.request]
        if order.body:
            request.tried.update(order.nodes)
            for node in order.nodes:
                if node in outcome.made:
                    request.errors.pop(node, None)
                elif outcome.errors or outcome.cause_awaited:
                    request.errors.setdefault(node, outcome.errors or [{"code": TOO_FEW}])
        if order.own:
            request.made.update(outcome.made)
        if outcome.cause_awaited:
            self._unexplained[order.attempt] = request.id
        self._answers[order.id] = Answer(replace(order, body=None), outcome)

    def explained(self, order: Order, errors: list[Json]) -> None:
        known = self.requests[order.request].errors
        for node in order.nodes:
            if errors and (first := known.get(node)) and not gives_a_cause(first):
                known[node] = errors
        self._causes[order.attempt] = errors
        del self._unexplained[order.attempt]

    def given_up(self, order: Order) -> None:
        """It is not known what became of it, so Slurm's own timer is left to end it."""
        self._unexplained.pop(order.attempt, None)
        request = self.requests[order.request]
        request.end(failed=request.failed)

    # For the script

    def failures(self, request: Request) -> dict[str, list[Json]]:
        """The script asks for these just before it fails their nodes, which may have moved on by now."""
        if not (self.alone or request.alone):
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
