"""A log's line, whatever has carried it: its own file, the journal, syslog or Cloud Logging."""

import re
from datetime import datetime
from typing import NamedTuple

from capacity_circuit.events import parse_time

_ISO = r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:[Zz]|[+-]\d\d:?\d\d)?"
_NO_YEAR = r"[A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:\d\d"
_THREAD = r"(?:\.\d+)?(?: (?:[^\[\]]|\[\d+\]){1,80})?"  # The rest of LogTimeFormat=thread_id.
_STAMP = rf"(?:<\d+>1 |[A-Z][a-z]{{2}} )?(?:({_ISO})|({_NO_YEAR})(?:\.\d+)?|\[(?:({_ISO})|({_NO_YEAR})){_THREAD}\])"
_LINE = re.compile(rf"{_STAMP}\s+(.*)", re.DOTALL)
# What a carrier puts between the time and the message. One may wrap another.
_WRAPPING = re.compile(
    r"(?:(?:\S+ )?[\w./-]+\[\d+\]: |\S+ (?:slurm|resume)[\w.]*(?::| \d+ \S+ -) |slurmctld: "
    r"|\d+ \d+ \w+\.py "  # Before v6, slurm-gcp gives the process, the thread and the script.
    rf"|(?:DEBUG|INFO|WARNING|ERROR|CRITICAL): |\[?{_ISO}\]? ){{0,5}}"
)
REASON_SET = re.compile(r"update_node: node ([\w.-]+) reason set to: (.*)", re.DOTALL)


class Line(NamedTuple):
    time: float
    message: str


def parse_line(text: str, now: float = 0) -> Line | None:
    """None if the text does not start as a log line does: a traceback, or the rest of a long reason.

    A time with no year is the latest such that is not after `now`.
    """
    if (match := _LINE.match(text)) is None:
        return None
    iso, no_year = match[1] or match[3], match[2] or match[4]
    return Line(parse_time(iso, local=True) if iso else _with_year(no_year, now), unwrapped(match[5]))


def unwrapped(text: str) -> str:
    return _WRAPPING.sub("", text, count=1)


def _with_year(text: str, now: float) -> float:
    latest = datetime.fromtimestamp(now + 86400)  # Its time zone may be ahead of ours.
    for year in range(latest.year, latest.year - 9, -1):  # 29 February may be years ago.
        try:
            time = datetime.strptime(f"{year} {text}", "%Y %b %d %H:%M:%S")
        except ValueError:
            continue
        if time <= latest and time.timestamp() >= 0:
            return time.timestamp()
    raise ValueError(f"{text!r} is not a time; write it like 2026-07-01T10:00:00Z")
