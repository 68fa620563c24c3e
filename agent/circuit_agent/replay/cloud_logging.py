"""A project's launches, read from Cloud Logging."""

from collections.abc import Callable, Iterator

from capacity_circuit.entries import LAUNCH_METHODS
from capacity_circuit.launch_log import LaunchLog
from capacity_circuit.text import iso
from circuit_agent.cloud.logs import entries
from circuit_agent.replay.reader import Found, from_entry

_FILTER = (
    'timestamp>="{since}" AND ((log_id("cloudaudit.googleapis.com/activity")'
    ' AND protoPayload.serviceName="compute.googleapis.com" AND protoPayload.methodName=~"{methods}"'
    ' AND (severity>=ERROR OR operation.last=true)) OR (log_id("slurm_resume")'
    ' AND jsonPayload.message=~"(Marking|Resetting) nodes|failed to start|errors from insert|API failures'
    '|No VM for|] Made |ERROR: "))'
)


def from_project(project: str, since: float, warn: Callable[[str], None]) -> Iterator[Found]:
    log = LaunchLog()
    for entry in entries(project, _FILTER.format(since=iso(since), methods=LAUNCH_METHODS)):
        try:
            yield from from_entry(entry, log)
        except ValueError as error:
            warn(f"entry {entry.get('insertId')!r}: {error}")
    yield from log.finish()
