"""Lines of slurmctld.log, and of a platform's logs beside it."""

import re
from typing import NamedTuple

from capacity_circuit.events import parse_time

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
