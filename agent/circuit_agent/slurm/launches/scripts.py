"""The runs of the Toolkit's script that are in touch, and what each has open. It is not saved: a script can recap."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Order, Progress

FORGOTTEN_AFTER = 60  # Seconds of silence.
SENT_WITHIN = 10  # Seconds after which a script that has begun is taken to have sent its request.


@dataclass
class Script:
    heard: float
    open: set[str] = field(default_factory=set)  # Requests.
    running: set[str] = field(default_factory=set)  # Orders.


class Scripts:
    def __init__(self, now: float) -> None:
        self._started = self._tidied = now
        self._by_id: dict[str, Script] = {}
        self._by_request: dict[str, Script] = {}

    def heard(self, request: str) -> float:
        """When a script last had it open. Just after the agent's start, any script may have yet to write."""
        script = self._by_request.get(request)
        return script.heard if script else self._started

    def knows(self, request: str) -> bool:
        return request in self._by_request

    def hear(self, progress: Progress, now: float) -> Script | None:
        """None if it has to recap first."""
        self._tidy(now)
        if progress.recap is None and progress.script not in self._by_id:
            return None
        script = self._by_id.setdefault(progress.script, Script(now))
        if progress.recap:
            self.close(script, script.open.difference(progress.recap.open))
            self._open(script, progress.recap.open)
            script.running = set(progress.recap.running)
        self.close(script, progress.closed)
        self._open(script, progress.new)
        script.heard = now
        return script

    def replied(self, script: Script, progress: Progress, orders: Iterable[Order]) -> None:
        """If the reply is lost, the script's next message has a recap."""
        script.running.difference_update(answer.order.id for answer in progress.answers)
        script.running.update(order.id for order in orders)

    def close(self, script: Script, requests: Collection[str]) -> None:
        script.open.difference_update(requests)
        self._by_request |= dict.fromkeys(requests, Script(script.heard))

    def _open(self, script: Script, requests: Collection[str]) -> None:
        script.open.update(requests)
        self._by_request |= dict.fromkeys(requests, script)

    def _tidy(self, now: float) -> None:
        if abs(now - self._tidied) >= FORGOTTEN_AFTER:
            self._tidied = now
            self._by_id, self._by_request = (
                {key: script for key, script in table.items() if abs(now - script.heard) < FORGOTTEN_AFTER}
                for table in (self._by_id, self._by_request)
            )
