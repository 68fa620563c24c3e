"""The launches that a snapshot and the logs show. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from capacity_circuit.classify import SUCCESS, Diagnosis, classify
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import REASON_SET, Line
from capacity_circuit.model import Cause, Nodeset
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.platforms.platform import TIMED_OUT, Platform
from circuit_agent.slurm.failover.bounces import TOGETHER, failed_by
from circuit_agent.slurm.failover.notes import RECENT, FailoverNotes, Requeue, advance
from circuit_agent.slurm.snapshot import NO_VM, Snapshot, union

_REQUEUED = re.compile(r"requeue job JobId=([\d_+]+)\S* due to failure of node (\S+)")
_TIMED_OUT = re.compile(r"node (\S+) not resumed by ResumeTimeout")


def observe(
    notes: FailoverNotes,
    snapshot: Snapshot,
    lines: Sequence[Line],
    nodesets: Sequence[Nodeset],
    platform: Platform,
) -> tuple[FailoverNotes, list[NodesetEvent]]:
    now = snapshot.time
    requeues = {m[1]: Requeue(m[2], line.time) for line in lines if (m := _REQUEUED.match(line.message))}
    # After a restart the logs are read again, and what was made of them the first time stands.
    fresh = [line for line in lines if line.time > notes.read_at - TOGETHER]
    logged = list(_from_logs(fresh, platform))
    explained = {*notes.failed_nodes, *(node for event in logged for node in event.nodes)}
    unexplained = notes.cause_awaited | dict(_unexplained_failures(snapshot, fresh, platform))
    unexplained = {
        node: time for node, time in unexplained.items() if node not in explained and now - time < RECENT
    }
    events = [
        *logged,
        *_from_node_reasons(snapshot, platform),
        *_from_job_comments(unexplained, snapshot, platform),
        *_booted(notes, snapshot),
    ]
    notes = replace(notes, cause_awaited=unexplained, requeues=notes.requeues | requeues)
    notes, observed = _by_nodeset(notes, snapshot, events, nodesets)
    return advance(notes, snapshot, nodesets), observed


def _by_nodeset(
    notes: FailoverNotes, snapshot: Snapshot, events: Sequence[Event], nodesets: Sequence[Nodeset]
) -> tuple[FailoverNotes, list[NodesetEvent]]:
    """Give each event to its nodeset, with what only the queue and the earlier passes can add."""
    now, failed = snapshot.time, dict(notes.failed_nodes)
    failures = {one.name: notes.failure_times.get(one.name, ()) for one in nodesets}
    found = [
        (nodeset, event._replace(nodes=tuple(nodes)))
        for event in events
        for nodeset in nodesets
        if (nodes := nodeset.names.intersection(event.nodes))
    ]
    large = [job for job in snapshot.jobs if job.size > 1 and (job.nodes or job.restarts)] if found else []
    observed = []
    for nodeset, event in sorted(found, key=lambda one: one[1].time or now):
        time = event.time or now
        if event.diagnosis.cause is Cause.SUCCESS:
            # A VM that was launched before the last failure does not show that capacity is back.
            launched = max(notes.launch_started.get(node, notes.read_at) for node in event.nodes)
            if launched and any(launched < failure + 1 <= time + 1 for failure in failures[nodeset.name]):
                event = event._replace(time=min(launched, time))
        else:
            failures[nodeset.name] = tuple(sorted({*failures[nodeset.name], time // 1})[-20:])
            failed |= {node: max(time, failed.get(node, 0)) for node in event.nodes}
            sizes = (job.size for job in large if failed_by(job, event.nodes, time, notes.requeues))
            event = event._replace(size=max(sizes, default=1))
        observed.append((nodeset, event))
    return replace(notes, failed_nodes=failed, failure_times=failures), observed


def _from_logs(lines: Sequence[Line], platform: Platform) -> Iterator[Event]:
    for line in lines:
        if timeout := _TIMED_OUT.match(line.message):
            yield Event(line.time, Diagnosis(platform.timeout, TIMED_OUT), "slurmctld.log", (timeout[1],))
        with suppress(ValueError):  # A line with a broken hostlist says nothing that can be used.
            if event := platform.read_line(line):
                yield event


def _from_node_reasons(snapshot: Snapshot, platform: Platform) -> Iterator[Event]:
    for group in snapshot.groups:
        # Stale reasons stay on healthy nodes, so a reason counts only on a node that is DOWN.
        failed = "down" in group.flags and group.time and not group.flags.isdisjoint(NO_VM)
        if failed and (diagnosis := platform.failure(group.reason)):
            yield Event(group.time, diagnosis, "node reason", tuple(group.nodes), diagnosis.zone)


def _unexplained_failures(
    snapshot: Snapshot, lines: Sequence[Line], platform: Platform
) -> Iterator[tuple[str, float]]:
    """Nodes whose reason hides why their launch failed. It may be gone before the job is told the cause."""
    for line in lines:
        if (written := REASON_SET.match(line.message)) and platform.blank_reason.match(written[2]):
            yield written[1], line.time // 1
    for group in snapshot.groups:
        if platform.blank_reason.match(group.reason) and not group.flags.isdisjoint(NO_VM):
            yield from ((node, group.time) for node in group.nodes)


def _from_job_comments(
    unexplained: Mapping[str, float], snapshot: Snapshot, platform: Platform
) -> Iterator[Event]:
    """The cause is in the AdminComment of a job in those nodes' partitions that failed when they did."""
    by_time = defaultdict(list)
    for node, time in unexplained.items():
        by_time[time].append(node)
    told = [job for job in snapshot.jobs if platform.launch_error.match(job.comment)] if unexplained else []
    for time, nodes in by_time.items():
        homes = {name for name, members in snapshot.partitions.items() if not members.isdisjoint(nodes)}
        for job in told:
            together = min(abs(job.submitted - time), abs(job.ended - time)) <= TOGETHER
            if together and homes.intersection(job.partitions.split(",")):
                diagnosis = classify(job.comment)
                yield Event(time, diagnosis, "AdminComment", tuple(nodes), diagnosis.zone)
                break


def _booted(notes: FailoverNotes, snapshot: Snapshot) -> Iterator[Event]:
    if nodes := snapshot.warm and union(snapshot.warm & expand(hostlist) for hostlist in notes.without_vm):
        yield Event(snapshot.time, SUCCESS, "node state", tuple(nodes))
