"""One seed's clock and luck."""

import heapq
import random
from collections import Counter
from collections.abc import Callable
from itertools import count

START = 1_800_000_000


class Broken(BaseException):
    """Not an Exception, which the agent would survive."""


class Fate:
    def __init__(self, seed: int) -> None:
        self.seed, self.draw = seed, random.Random(seed)
        self.now, self.hostile = float(START), True
        self.tally = Counter[str]()
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def broken(self, promise: int, what: str) -> Broken:
        which = f"promise {promise}" if promise else "it did not settle, or met a bug"
        return Broken(f"seed {self.seed}, {self.now - START:.0f} s: {which}: {what}")

    def chance(self, probability: float, of: str) -> bool:
        happens = self.hostile and self.draw.random() < probability
        self.tally[of] += happens
        return happens

    def after(self, delay: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), event))

    def advance(self, seconds: float) -> None:
        self.now += seconds
        while self._events and self._events[0][0] <= self.now:
            heapq.heappop(self._events)[2]()
