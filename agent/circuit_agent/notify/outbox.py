"""Messages on their way. Each receiver has a thread, so that a slow one delays no pass and no other."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from threading import Thread
from typing import ClassVar

from capacity_circuit.report import Report
from capacity_circuit.text import count, span
from circuit_agent.base.notes import Notes
from circuit_agent.config import Notify
from circuit_agent.notify import news
from circuit_agent.notify.news import Told
from circuit_agent.notify.receivers import TIMEOUT, Message, receivers

MOST_WAITING = 50  # For each receiver. The oldest are dropped.
FIRST_RETRY, LONGEST_RETRY = 5, 300


@dataclass(frozen=True)
class Unsent:
    NAME: ClassVar[str] = "unsent 1"

    by_receiver: dict[str, list[Message]] = field(default_factory=dict)


@dataclass
class _Delivery:
    message: Message
    began: float
    outcome: Future[None]
    failures: int = 0
    error: str = ""


class Outbox:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self._deliveries: dict[str, _Delivery] = {}

    @property
    def busy(self) -> bool:
        """Whether it needs another pass soon."""
        under_way = any(not one.failures for one in self._deliveries.values())
        return under_way or bool(self.notes.recall(Told).gathering_since)

    def update(self, settings: Notify, report: Report, now: float) -> list[str]:
        """Returns its problems."""
        senders, unsent = receivers(settings), self._without_delivered()
        told, changes = news.advance(self.notes.recall(Told), report, now) if senders else (Told(), [])
        new = [news.message(report, changes, now)] if changes else []
        unsent = {name: queue for name in senders if (queue := [*unsent.get(name, ()), *new][-MOST_WAITING:])}
        self.notes.remember(told)
        self.notes.remember(Unsent(unsent))
        self._deliveries = {name: one for name, one in self._deliveries.items() if name in unsent}
        return [
            problem
            for name, queue in unsent.items()
            for problem in self._send(name, senders[name], queue, now)
        ]

    def finish(self) -> None:
        """Before the agent stops, so that the next one does not send a message again."""
        wait([one.outcome for one in self._deliveries.values()], timeout=5)
        self.notes.remember(Unsent(self._without_delivered()))

    def _without_delivered(self) -> dict[str, list[Message]]:
        unsent = dict(self.notes.recall(Unsent).by_receiver)
        for name, one in list(self._deliveries.items()):
            if one.outcome.done() and not one.outcome.exception():
                unsent[name] = [message for message in unsent.get(name, ()) if message != one.message]
                del self._deliveries[name]
        return unsent

    def _send(
        self, name: str, send: Callable[[Message], None], queue: list[Message], now: float
    ) -> Iterator[str]:
        last = self._deliveries.get(name)
        if last is None:
            self._deliveries[name] = _Delivery(queue[0], now, _in_background(send, queue[0]))
            return
        error = last.error
        if last.outcome.done():
            error = str(last.outcome.exception() or "")
            if error and abs(now - last.began) >= min(LONGEST_RETRY, FIRST_RETRY * 2**last.failures):
                self._deliveries[name] = _Delivery(
                    queue[0], now, _in_background(send, queue[0]), last.failures + 1, error
                )
        elif now - last.began > TIMEOUT:
            error = f"no answer for {span(now - last.began)}"
        if error:
            yield f"notify.{name} has not taken {count(len(queue), 'message')}, and will be tried again: {error}"


def _in_background(send: Callable[[Message], None], message: Message) -> Future[None]:
    """Not a pool's thread, which would keep the agent from stopping."""
    outcome = Future[None]()

    def run() -> None:
        try:
            send(message)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    Thread(target=run, daemon=True).start()
    return outcome
