"""The launches that a snapshot and the platform's log show. No user can write in either."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from capacity_circuit.classify import classify
from capacity_circuit.events import TIMED_OUT, Event
from capacity_circuit.loglines import Line
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.snapshot import Snapshot
from circuit_agent.slurm.words import NO_VM

TOGETHER = 15  # Seconds. A node's failure and its job's requeue are this close.


def from_launch_log(lines: Sequence[Line], platform: Platform) -> Iterator[Event]:
    for line in lines:
        with suppress(ValueError):  # A line with a broken hostlist says nothing that can be used.
            if event := platform.read_line(line):
                yield event


def from_node_reasons(snapshot: Snapshot, platform: Platform) -> Iterator[Event]:
    for group in snapshot.groups:
        # Stale reasons stay on healthy nodes, so a reason counts only on a node that is DOWN.
        failed = "down" in group.flags and group.time and not group.flags.isdisjoint(NO_VM)
        if failed and (diagnosis := platform.failure(group.reason)):
            nodes, timed_out = tuple(group.nodes), diagnosis.text == TIMED_OUT
            yield Event(group.time, diagnosis, "node reason", nodes, diagnosis.zone, registration=timed_out)


def unexplained_failures(snapshot: Snapshot, platform: Platform) -> Iterator[tuple[str, float]]:
    """Nodes whose reason hides why their launch failed, and when it did."""
    for group in snapshot.groups:
        if platform.blank_reason.match(group.reason) and not group.flags.isdisjoint(
            ("down", "powering_down")
        ):
            yield from ((node, group.time) for node in group.nodes)


def from_job_comments(
    unexplained: Mapping[str, float], snapshot: Snapshot, platform: Platform
) -> Iterator[Event]:
    """The cause is in the AdminComment of a job in those nodes' partitions that failed when they did."""
    if not unexplained:
        return
    by_time = defaultdict(list)
    for node, time in unexplained.items():
        by_time[time].append(node)
    told = [job for job in snapshot.jobs if platform.launch_error.match(job.comment)]
    for time, nodes in by_time.items():
        homes = snapshot.partitions_of(nodes)
        for job in told:
            together = min(abs(job.submitted - time), abs(job.ended - time)) <= TOGETHER
            if together and homes.intersection(job.partitions.split(",")):
                diagnosis = classify(job.comment)
                yield Event(time, diagnosis, "AdminComment", tuple(nodes), diagnosis.zone)
                break
