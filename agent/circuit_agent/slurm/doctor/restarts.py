"""What slurmctld's log says about its restarts, and what followed them."""

import re
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from capacity_circuit.loglines import parse_line
from capacity_circuit.text import count
from circuit_agent.base.fault import Fault
from circuit_agent.platforms.platform import Platform

_WANTED = (
    r"(?P<primary>Running as primary controller)|(?P<reconfigure>Attempting to reconfigure)"
    r"|(?P<silent>error: Nodes \S+ not responding)"
    r"|(?P<requeue>requeue job \S+ due to failure of node)"
)
_TAIL = 200_000_000  # Bytes.

# In seconds.
RECONFIGURE_TAKES = 30  # A reconfigure ends in the same line as a restart does.
RESTART_TAKES = 120  # From the platform's update of the topology.
ECHO = 300  # This long after either, Slurm says that the nodes that were booting do not respond...
ECHO_SLACK = 5  # ...on a fixed timer.
REQUEUE_WITHIN = 600  # Of that line.


def examine(log: Path, platform: Platform, platforms_logs: Path) -> Iterator[Fault]:
    wanted = re.compile(f"{_WANTED}|(?P<topology>{platform.topology_line.pattern})")
    times = _read(wanted, log, *([platforms_logs / platform.sync_log] if platform.sync_log else []))
    starts = times["primary"]
    restarts = [
        time
        for last, time in pairwise([0.0, *starts])
        if not _any(times["reconfigure"], max(last, time - RECONFIGURE_TAKES), time)
    ]
    after_topology = sum(_any(times["topology"], time - RESTART_TAKES, time) for time in restarts)
    echoes = [
        time for time in times["silent"] if _any(starts, time - ECHO - ECHO_SLACK, time - ECHO + ECHO_SLACK)
    ]
    requeues = sum(_any(echoes, time - REQUEUE_WITHIN, time) for time in times["requeue"])
    days = max(1.0, (max(times["span"], default=0) - min(times["span"], default=0)) / 86400)
    if after_topology or echoes or (len(restarts) > 5 and len(restarts) / days > 2):
        text = (
            f"slurmctld restarted {len(restarts) / days:.1f} times a day over {count(round(days), 'day')}."
            f" {after_topology} of {count(len(restarts), 'restart')} followed a topology update."
            f" {len(echoes)} of {count(len(times['silent']), '`not responding` line')} came 300 s after a restart"
            f" or a reconfigure, and {count(requeues, 'job was', 'jobs were')} requeued within ten minutes of those."
        )
        fix = (
            "Find what restarts it, and use `scontrol reconfigure` instead, at times when no node is booting."
        )
        yield Fault("restarts", text, platform.topology_fix if after_topology else fix)


def _any(times: list[float], start: float, end: float) -> bool:
    place = bisect_left(times, start)
    return place < len(times) and times[place] <= end


def _read(wanted: re.Pattern[str], *paths: Path) -> dict[str, list[float]]:
    """The times of each sort of line. `span` has the first and the last of the first log."""
    times: dict[str, list[float]] = defaultdict(list)
    for path in paths:
        with suppress(OSError), path.open(errors="replace") as file:
            file.seek(max(0, path.stat().st_size - _TAIL))
            ends: list[str] = []
            for text in file:
                if text.startswith("[") and path == paths[0]:
                    ends[1:] = [text]
                if found := wanted.search(text):
                    times[found.lastgroup or ""] += _time(text, found[0])
            times["span"] += [time for text in ends for time in _time(text, "")]
    return defaultdict(list, {sort: sorted(found) for sort, found in times.items()})


def _time(text: str, start: str) -> list[float]:
    with suppress(ValueError):
        if (line := parse_line(text, time.time())) and line.message.startswith(start):
            return [line.time]
    return []
