"""The agent's own eyes: the launches that a snapshot and the logs show. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from capacity_circuit.classify import SUCCESS, Finding, classify
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import Line, line_event
from capacity_circuit.model import Cause, Nodeset
from circuit_agent.scheduler import Sighting
from circuit_agent.slurm.memory import RECENT, Memory, advance
from circuit_agent.slurm.platforms import TIMED_OUT, Platform
from circuit_agent.slurm.snapshot import NO_VM, Job, Nodes, Snapshot, names, union

TOGETHER = 15  # A job's requeue and its node's failure are this close.
_REQUEUED = re.compile(r"requeue job JobId=([\d_+]+)\S* due to failure of node (\S+)")
_TIMED_OUT = re.compile(r"node (\S+) not resumed by ResumeTimeout")


def see(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], nodesets: Sequence[Nodeset], platform: Platform
) -> tuple[Memory, list[Sighting]]:
    now = snapshot.time
    requeues = {m[1]: (m[2], line.time) for line in lines if (m := _REQUEUED.match(line.message))}
    requeues, failed = memory.requeues | requeues, dict(memory.failed)
    failures = {one.name: memory.failures.get(one.name, ()) for one in nodesets}
    found = _launches(memory, snapshot, lines, nodesets, platform)
    large = [job for job in snapshot.jobs if job.size > 1 and (job.nodes or job.restarts)] if found else []
    sightings = []
    for nodeset, event in sorted(found, key=lambda one: one[1].time or now):
        time = event.time or now
        if event.finding.cause is Cause.SUCCESS:
            # A VM that was launched before the last failure does not show that capacity is back.
            launched = max(memory.launches.get(node, memory.seen) for node in event.nodes)
            if launched and any(launched < failure + 1 <= time + 1 for failure in failures[nodeset.name]):
                event = event._replace(time=min(launched, time))
        else:
            failures[nodeset.name] = tuple(sorted({*failures[nodeset.name], time // 1})[-20:])
            failed |= {node: max(time, failed.get(node, 0)) for node in event.nodes}
            sizes = (job.size for job in large if _failed_by(job, event, time, requeues))
            event = event._replace(size=max(sizes, default=1))
        sightings.append((nodeset, event))
    memory = replace(memory, failed=failed, failures=failures, requeues=requeues)
    return advance(memory, snapshot, lines, nodesets, platform), sightings


def _launches(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], nodesets: Sequence[Nodeset], platform: Platform
) -> list[Sighting]:
    # After a restart the logs are read again, and what was made of them the first time stands.
    since = memory.seen - TOGETHER
    logged = [event for event in _logged(lines, platform) if (event.time or snapshot.time) > since]
    explained = {*memory.failed, *(node for event in logged for node in event.nodes)}
    return [
        (nodeset, event._replace(nodes=tuple(nodes)))
        for event in [*logged, *_shown(snapshot, platform, explained), *_booted(memory, snapshot)]
        for nodeset in nodesets
        if (nodes := nodeset.names.intersection(event.nodes))
    ]


def _logged(lines: Sequence[Line], platform: Platform) -> Iterator[Event]:
    for line in lines:
        if timeout := _TIMED_OUT.match(line.message):
            yield Event(line.time, Finding(platform.timeout, TIMED_OUT), "slurmctld.log", (timeout[1],))
        with suppress(ValueError):  # A line with a broken hostlist says nothing that can be used.
            if event := line_event(line):
                yield event


def _shown(snapshot: Snapshot, platform: Platform, explained: set[str]) -> Iterator[Event]:
    for group in snapshot.groups:
        if not group.reason or not group.time or group.flags.isdisjoint(NO_VM):
            continue
        # Stale reasons stay on healthy nodes, so a reason counts only on a node that is DOWN.
        if "down" in group.flags and (finding := platform.failure(group.reason)):
            yield Event(group.time, finding, "node reason", tuple(group.nodes), finding.zone)
        elif platform.blank_reason.match(group.reason) and snapshot.time - group.time < RECENT:
            nodes = group.nodes - explained
            if comment := _blame(nodes, group.time, snapshot, platform):
                finding = classify(comment)
                yield Event(group.time, finding, "AdminComment", tuple(nodes), finding.zone)


def _blame(nodes: Nodes, time: float, snapshot: Snapshot, platform: Platform) -> str:
    """The AdminComment of a job in these nodes' partitions that failed when they did."""
    homes = {name for name, members in snapshot.partitions.items() if not members.isdisjoint(nodes)}
    for job in snapshot.jobs if homes else ():
        together = min(abs(job.submitted - time), abs(job.ended - time)) <= TOGETHER
        if together and platform.launch_error.match(job.comment) and homes & {*job.partitions.split(",")}:
            return job.comment
    return ""


def _booted(memory: Memory, snapshot: Snapshot) -> Iterator[Event]:
    if nodes := snapshot.warm and union(snapshot.warm & expand(hostlist) for hostlist in memory.cold):
        yield Event(snapshot.time, SUCCESS, "node state", tuple(nodes))


def _failed_by(job: Job, event: Event, time: float, requeues: Mapping[str, tuple[str, float]]) -> bool:
    """The log can tell of a failure just before the job is requeued, or just after."""
    if job.nodes and job.started <= time and job.state in ("CONFIGURING", "NODE_FAIL", "COMPLETING"):
        return not names(job.nodes).isdisjoint(event.nodes)
    if job.id in requeues:
        return requeues[job.id][0] in event.nodes and abs(requeues[job.id][1] - time) <= TOGETHER
    return bool(job.restarts and job.comment) and abs(job.submitted - time) <= TOGETHER
