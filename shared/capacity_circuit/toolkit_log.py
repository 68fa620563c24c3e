"""How Cluster Toolkit words a launch. The functions read this too, so it is not in the agent's `platforms`."""

import re

from capacity_circuit import hostlist
from capacity_circuit.classify import SUCCESS
from capacity_circuit.events import Event, failure_event
from capacity_circuit.loglines import REASON_SET, Line

RESUME_LOG = "resume.log"
_RESUME_FAILED = re.compile(
    r"(?:Marking nodes (\S+) as DOWN|Resetting nodes (\S+) to power_down)[.,] [Rr]eason: (.*)", re.DOTALL
)
_RESUME_CREATED = re.compile(r"created \d+ instances: nodes=(\S+)")
LAUNCH_ERROR = re.compile(r"GCP (Error|Capacity Exhausted|Quota Exceeded)\b")


def resume_event(time: float | None, message: str) -> Event | None:
    """What a message in Cluster Toolkit's resume.log says about a launch, if anything."""
    if failed := _RESUME_FAILED.match(message):
        if LAUNCH_ERROR.match(failed[3]):
            return failure_event(time, failed[3], RESUME_LOG, hostlist.expand(failed[1] or failed[2]))
    elif created := _RESUME_CREATED.match(message):
        return Event(time, SUCCESS, RESUME_LOG, tuple(hostlist.ordered(hostlist.expand(created[1]))))
    return None


def line_event(line: Line) -> Event | None:
    if (reason := REASON_SET.match(line.message)) and LAUNCH_ERROR.match(reason[2]):
        return failure_event(line.time, reason[2], "slurmctld.log", frozenset([reason[1]]))
    return resume_event(line.time, line.message)
