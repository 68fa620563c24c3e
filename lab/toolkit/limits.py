"""Compute Engine's limits on a project's requests, which are counted by the minute."""

import threading
import time
from collections import Counter

FILTER_UNITS = 75  # A unit is 10,000 rows that a list has filtered out. Google does not raise this.
_UNINDEXED = ("operationGroupId", "targetLink")
_EXCEEDED = (
    "Quota exceeded for quota metric '{0}' and limit '{0} per minute per region' of service"
    " 'compute.googleapis.com'. Rate Limit Exceeded"
)
Refusal = tuple[int, str, str]


class Limits:
    def __init__(self) -> None:
        self.launches, self.other_requests = 1500, 6000  # In a minute.
        self.stored_operations = (
            1_000_000  # In each zone. So one list that has to read them all is over the limit.
        )
        self.refused = Counter[str]()  # By metric.
        self._used, self._lock = Counter[tuple[str, int]](), threading.Lock()

    def of_request(self, *, launch: bool) -> Refusal | None:
        if launch:
            return self._draw("Queries", 1, self.launches)
        return self._draw("Read requests", 1, self.other_requests)

    def of_list(self, wanted: str) -> Refusal | None:
        """Of Operations, with this filter."""
        indexed = "creationTimestamp >" in wanted and not any(field in wanted for field in _UNINDEXED)
        units = 0 if indexed else self.stored_operations // 10_000
        return self._draw("Filtered list cost overhead", units, FILTER_UNITS)

    def _draw(self, metric: str, units: int, limit: int) -> Refusal | None:
        key = metric, int(time.monotonic() // 60)
        with self._lock:
            if self._used[key] + units > limit:
                self.refused[metric] += 1
                return 403, "rateLimitExceeded", _EXCEEDED.format(metric)
            self._used[key] += units
        return None
