"""Reading the Operation behind an audit entry, which says far more than the entry does. A burst shares one reading."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable

from capacity_circuit.classify import Diagnosis
from capacity_circuit.compute import API_ERRORS, is_permanent
from capacity_circuit.events import Event
from capacity_circuit.model import Cause
from capacity_circuit.service.push import log

REUSE = 30  # Seconds for which one Operation, or one reading of the nodesets, serves every entry.
_MOST_BURSTS = 10_000
_PAUSES = (0, 0.5, 2)  # Before each try to read an Operation.
Burst = tuple[str, ...]


class Ration:
    """So many of something in each minute."""

    def __init__(self, most: int) -> None:
        self.most, self._minute, self._taken = most, 0.0, 0

    def take(self, now: float) -> bool:
        if now // 60 != self._minute:
            self._minute, self._taken = now // 60, 0
        self._taken += 1
        return self._taken <= self.most


class Diagnoses:
    def __init__(self, look_up: Callable[[Event], Diagnosis]) -> None:
        self.look_up = look_up
        self._lock = threading.Lock()
        self._known: dict[Burst, tuple[float, Diagnosis | None]] = {}
        self._looking: dict[Burst, threading.Lock] = defaultdict(threading.Lock)

    def of(self, event: Event, burst: Burst, now: float, ration: Ration | None = None) -> Diagnosis | None:
        """None, unless its Operation could be read and names a failure."""
        with self._lock:
            if len(self._looking) > _MOST_BURSTS:
                self._looking.clear()
                self._known.clear()
            lock = self._looking[burst]
        with lock:
            good_until, diagnosis = self._known.get(burst, (0, None))
            if now > good_until:
                _, diagnosis = self._known[burst] = (
                    self._ask(event, now) if not ration or ration.take(now) else (0, None)
                )
        return (
            None
            if not diagnosis or diagnosis.cause in (Cause.IGNORED, Cause.SUCCESS, Cause.UNKNOWN)
            else diagnosis
        )

    def _ask(self, event: Event, now: float) -> tuple[float, Diagnosis | None]:
        """Until when the answer serves the burst's other entries, and the answer."""
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                return now + REUSE, self.look_up(event)
            except (*API_ERRORS, ValueError) as error:
                log("WARNING", "lookup", f"Could not read Operation {event.operation}: {error}")
                if is_permanent(error):
                    return now + REUSE, None
        # Those that have queued behind this one would time out if each asked in turn.
        return time.time(), None
