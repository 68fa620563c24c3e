"""Lines of slurmctld.log and of Cluster Toolkit's resume.log."""

import re
from typing import NamedTuple

from capacity_circuit.events import LAUNCH_ERROR, Event, failure_event, parse_time, resume_event

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_LINE = re.compile(
    rf"(?:\[({_TIME})\]|({_TIME})(?: (?:DEBUG|INFO|WARNING|ERROR|CRITICAL):)?) (.*)", re.DOTALL
)
REASON_SET = re.compile(r"update_node: node ([\w.-]+) reason set to: (.*)", re.DOTALL)


class Line(NamedTuple):
    time: float
    message: str


def parse_line(text: str) -> Line | None:
    """None if the text does not start as a log line does: a traceback, or the rest of a long reason."""
    match = _LINE.match(text)
    return Line(parse_time(match[1] or match[2], local=True), match[3]) if match else None


def line_event(line: Line) -> Event | None:
    if (reason := REASON_SET.match(line.message)) and LAUNCH_ERROR.match(reason[2]):
        return failure_event(line.time, reason[2], "slurmctld.log", frozenset([reason[1]]))
    return resume_event(line.time, line.message)
