"""Waiting for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(condition: Callable[[], T | None], what: str, timeout: float = 120, every: float = 0) -> T:
    """The condition's first true value. The timeout is only there to end a test that has failed."""
    start = time.monotonic()
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        if began > start + timeout:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        # On a busy machine, asking must not take the time that the awaited thing needs.
        took = time.monotonic() - began
        pause = every or max(0.5, min(2, 50 * took, (began - start) / 6))
        time.sleep(max(pause, min(2, 2 * took)))
