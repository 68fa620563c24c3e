"""An event is one thing that a log or an Operation says about a launch."""

from datetime import UTC, datetime
from typing import NamedTuple

from capacity_circuit import hostlist
from capacity_circuit.classify import Diagnosis, classify, would_fail_at_any_size
from capacity_circuit.model import Evidence

TIMED_OUT = "ResumeTimeout reached"
REFUSED = "Slurm refused its VM"  # Slurm's own words follow.


class Event(NamedTuple):
    time: float | None
    diagnosis: Diagnosis
    source: str
    nodes: tuple[str, ...] = ()
    zone: str = ""
    project: str = ""
    operation: str = ""
    region: str = ""  # Set if Google was free to choose the zone.
    size: int = 1  # The nodes of the largest job that it failed. Only the scheduler knows.
    registration: bool = False  # It tells whether VMs joined their cluster.
    preempted: bool = False
    guessed: bool = False  # Its source does not give its cause.
    nodeset: str = ""  # The start of its nodes' names, if they are not known.

    @property
    def subject(self) -> str:
        """With no config, a nodeset is a VM's name up to its last hyphen."""
        if self.nodes:
            return self.nodes[0].rpartition("-")[0] or self.nodes[0]
        return self.nodeset or f"(unnamed, {self.zone or 'no zone'})"

    def evidence(self, cluster: str, now: float) -> Evidence:
        diagnosis = self.diagnosis
        return Evidence(
            # Whole seconds, as Slurm has them, so that a storm's entries repeat one another.
            time=(now if self.time is None else self.time) // 1,
            cause=diagnosis.cause,
            size=1 if would_fail_at_any_size(diagnosis.text) else self.size,
            zones_available=diagnosis.zones_available,
            quota=diagnosis.quota,
            text=diagnosis.text,
            zone=self.zone[:63],
            source=self.source,
            cluster=cluster,
            registration=self.registration,
        )


def parse_time(text: str | datetime, *, local: bool = False) -> float:
    """Seconds since 1970. A time with no offset is this machine's if `local`, and otherwise UTC."""
    try:
        # YAML has its own.
        time = text if isinstance(text, datetime) else datetime.fromisoformat(text.strip().upper())
        seconds = (time if time.tzinfo or local else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds < 1e10:
        raise ValueError(f"{str(text)[:40]!r} is not a time; write it like 2026-07-01T10:00:00Z")
    return seconds


def failure_event(time: float | None, text: str, source: str, nodes: frozenset[str]) -> Event:
    diagnosis = classify(text)
    return Event(time, diagnosis, source, tuple(hostlist.ordered(nodes)), diagnosis.zone)
