"""Timing, and tables of results."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median

from circuit_agent.slurm.words import JOB_STATES, JobPhase


def require(holds: object, otherwise: str) -> None:
    """A run that skipped its work would be the fastest of all, so it gives no figure."""
    if not holds:
        raise RuntimeError(otherwise)


def killed(states: Iterable[str]) -> int:
    """Of jobs that would succeed if they ran, given their states in Slurm. NODE_FAIL is only one way to die."""
    return sum(state != "COMPLETED" and JOB_STATES[state] is JobPhase.ENDED for state in states)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def medians(*works: Callable[[], object], rounds: int = 7) -> list[float]:
    """Each one's median seconds. They take turns, so that the machine's moods fall on all alike."""

    def timed(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    by_round = [[timed(work) for work in works] for _ in range(rounds)]
    return [median(times) for times in zip(*by_round, strict=True)]


def megabytes(pid: int, *, peak: bool = False) -> float:
    field = "VmHWM" if peak else "VmRSS"
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """A process's own, and those of the commands that it has run."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])) / 100
