"""When passes run. Events only wake the loop, so a lost one costs an interval and no more."""

import signal
import time
from collections.abc import Callable, Sequence

from circuit_agent.agent import Agent

TICK = 0.25
REST = 0.5  # The least time between passes, and a slow pass is followed by a rest as long as itself.


def run(agent: Agent, after_pass: Sequence[Callable[[], None]] = ()) -> None:
    """Until SIGTERM or SIGINT, which let the current pass finish."""
    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    while not stopping:
        began = time.monotonic()
        wait = agent.run_pass()
        for step in after_pass:
            step()
        ended = time.monotonic()
        rested = ended + min(5, max(REST, ended - began))
        while not stopping:
            time.sleep(TICK)
            now = time.monotonic()
            if now >= rested and (now >= ended + wait or agent.stirred()):
                break
