"""When passes run. Events only wake the loop, so a lost one costs an interval and no more."""

import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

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
    _tell_systemd("READY=1")
    while not stopping:
        began = time.monotonic()
        wait = agent.run_pass()
        for step in after_pass:
            step()
        _tell_systemd("WATCHDOG=1")
        ended = time.monotonic()
        rested = ended + min(5, max(REST, ended - began))
        while not stopping:
            time.sleep(TICK)
            now = time.monotonic()
            if now >= rested and (now >= ended + wait or agent.stirred()):
                break


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd,
            suppress(OSError),
        ):
            systemd.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
