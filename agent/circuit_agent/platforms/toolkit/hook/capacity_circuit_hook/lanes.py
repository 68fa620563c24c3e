"""A few threads that share a script's errands, however many there are. An errand that pauses holds none."""

from __future__ import annotations

import heapq
import threading
import time
from collections.abc import Callable, Iterable
from itertools import count


class Lane:
    def __init__(self, most_threads: int) -> None:
        self._most, self._threads, self._idle = most_threads, 0, 0
        self._work: list[tuple[float, int, Callable[[], None]]] = []  # A heap, by when each is due.
        self._numbers, self._changed = count(), threading.Condition()

    def add(self, work: Callable[[], None], after: float = 0) -> None:
        with self._changed:
            heapq.heappush(self._work, (time.monotonic() + after, next(self._numbers), work))
            self._changed.notify()
            if len(self._work) > self._idle and self._threads < self._most:
                self._threads += 1
                threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._idle += 1
                while not self._work or self._work[0][0] > time.monotonic():
                    self._changed.wait(self._work[0][0] - time.monotonic() if self._work else None)
                self._idle -= 1
                _, _, work = heapq.heappop(self._work)
                if self._work:
                    self._changed.notify()  # Another thread has to watch the clock now.
            work()


class Backlog:
    """The script's requests that have yet to be sent.

    When the script has handed over its last, it spends seconds formatting them all for its log. So it is kept from
    running far ahead, or that would take the processor from the launches.
    """

    def __init__(self, most: int) -> None:
        self._most, self._requests, self._changed = most, set[str](), threading.Condition()
        self._emptied = threading.Event()
        self._emptied.set()

    def make_room(self, request: str) -> None:
        with self._changed:
            if len(self._requests) >= self._most:
                self._changed.wait_for(lambda: len(self._requests) <= self._most / 2, 1)
            self._requests.add(request)
            self._emptied.clear()

    def give_way(self, seconds: float) -> bool:
        """Waits until all have been sent, for so long at most. Returns whether they have."""
        return self._emptied.wait(seconds)

    def done(self, requests: Iterable[str]) -> None:
        with self._changed:
            self._requests.difference_update(requests)
            if len(self._requests) <= self._most / 2:
                self._changed.notify_all()
            if not self._requests:
                self._emptied.set()
