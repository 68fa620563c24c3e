"""When passes run. Events only wake the loop, so a lost one costs an interval and no more."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import apsw

from capacity_circuit.errors import Problem
from circuit_agent.base.explain import summary
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.reload import Reloader

log = logging.getLogger(__name__)

TICK = 0.25
REST = 0.5  # The least time between passes, and a slow pass is followed by a rest as long as itself.
# With hundreds of offerings out, some probe is always due. So unless there is news, a pass is followed by a
# rest of this many times the processor time that it took.
REST_WITHOUT_NEWS = 20
LONGEST_REST = 5
STOPS_WITHIN = 1.5  # Seconds from the signal. Until the next agent has started, the Toolkit launches alone.


def once(agent: Agent) -> bool:
    """One pass, with the cloud read before it and told after it. Returns whether all went well."""
    link = agent.link
    if link:
        with suppress(Problem):  # The pass will say so.
            agent.circuits.follow(agent.discovery())
        link.exchange()
    agent.run_pass()
    agent.outbox.finish()
    with suppress(apsw.Error):  # The pass has said so.
        agent.database.save(agent.clock())
    if link:
        link.exchange()
        if link.problem and link.problem not in agent.problems:
            log.warning("%s", link.problem)
            return False
    if not agent.problems:
        for row in agent.report.rows:
            log.info("checked %s: %s", row.nodeset.name, row.note or summary(row.decision))
    return not agent.problems


def run(agent: Agent, reloader: Reloader, relieved: Callable[[], bool] = lambda: False) -> None:
    """Until SIGTERM or SIGINT, or until another controller takes over."""
    stopping = hung_up = False

    def hang_up(*_: object) -> None:
        nonlocal hung_up
        hung_up = True

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        deadline = threading.Timer(STOPS_WITHIN, _stop_now)
        deadline.daemon = True
        deadline.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    signal.signal(signal.SIGHUP, hang_up)
    agent.scheduler.start(agent.clock())
    log.info("watching cluster %s", agent.config.cluster)
    if agent.link:
        agent.link.start()
    tell_systemd("READY=1")
    while not stopping and not relieved():
        began, used = time.monotonic(), time.thread_time()
        wait = agent.run_pass()
        tell_systemd("WATCHDOG=1")
        ended = time.monotonic()
        # Waiting on a slurmctld that restarts is not work. It may come back with new nodes to exclude,
        # and gives them to jobs within seconds.
        worked = ended - began if agent.saw_the_scheduler else 0
        rested = ended + min(LONGEST_REST, max(REST, worked))
        wait = max(wait, min(LONGEST_REST, REST_WITHOUT_NEWS * (time.thread_time() - used)))
        news = False
        while not stopping and not relieved():
            time.sleep(TICK)
            if hung_up or reloader.changed():
                hung_up, news = False, True
                reloader.reload()
            news |= agent.has_news()  # Also while resting: a log is believed only if it is followed closely.
            now = time.monotonic()
            if now >= rested and (now >= ended + wait or news):
                break
    agent.scheduler.close()
    agent.sign_off()
    log.info("stopped; %s", agent.scheduler.aftermath)


def _stop_now() -> None:
    """Slurm, Google or a webhook is slow. The agent is built to be killed at any moment, so it does not wait."""
    from multiprocessing import active_children

    log.info("stopped without waiting for what was under way")
    for child in active_children():
        child.kill()
    os._exit(0)


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd,
            suppress(OSError),
        ):
            systemd.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
