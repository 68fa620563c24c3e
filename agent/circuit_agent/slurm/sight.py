"""The agent's own eyes: the launches that a snapshot and the logs show. Pure."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from capacity_circuit.classify import SUCCESS, Finding, classify
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.loglines import REASON_SET, Line, line_event
from capacity_circuit.model import Cause, Nodeset
from circuit_agent.scheduler import Sighting
from circuit_agent.slurm.memory import Memory, Probe, Touch
from circuit_agent.slurm.platforms import TIMED_OUT, Platform
from circuit_agent.slurm.snapshot import Job, Snapshot, names, union

RECENT = 600  # Seconds for which a failure's nodes and jobs are remembered.
TOGETHER = 15  # A job's requeue and its node's failure are this close.
WATCH = 10  # Seconds for which a node that we changed is watched for a lost drain.
SLOWEST = 90  # Seconds from a read to the last of its pass's commands.
_NO_VM = ("powered_down", "powering_up", "powering_down")
_REQUEUED = re.compile(r"requeue job JobId=([\d_+]+)\S* due to failure of node (\S+)")
_TIMED_OUT = re.compile(r"node (\S+) not resumed by ResumeTimeout")


def genuine(lines: Sequence[Line], known: Iterable[str]) -> list[Line]:
    """Slurm logs a reason as it is, so one with a newline can imitate a line. Rejoin any of the known ones."""
    reasons = {reason for reason in known if "\n" in reason} if lines else set()
    kept: list[Line] = []
    whole = ""
    for line in lines:
        start = line.message.partition("\n")[0]
        if any(rest.endswith(f" {start}") for rest in whole.split("\n")[1:]):
            continue
        written = REASON_SET.match(line.message) if reasons else None
        whole = next((one for one in reasons if written and one.startswith(written[2] + "\n")), "")
        kept.append(
            line._replace(message=line.message[: written.start(2)] + whole) if written and whole else line
        )
    return kept


def see(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], nodesets: Sequence[Nodeset], platform: Platform
) -> tuple[Memory, list[Sighting]]:
    now = snapshot.time
    # After a restart the logs are read again, and what was made of them the first time stands.
    logged = [event for event in _logged(lines, platform) if (event.time or now) > memory.seen - TOGETHER]
    explained = {*memory.failed, *(node for event in logged for node in event.nodes)}
    found = [
        (nodeset, event._replace(nodes=tuple(nodes)))
        for event in [*logged, *_shown(snapshot, platform, explained), *_booted(memory, snapshot)]
        for nodeset in nodesets
        if (nodes := nodeset.names.intersection(event.nodes))
    ]
    requeues = memory.requeues | {
        m[1]: (m[2], line.time) for line in lines if (m := _REQUEUED.match(line.message))
    }
    failed, failures = dict(memory.failed), {one.name: memory.failures.get(one.name, ()) for one in nodesets}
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
    managed = [nodeset.names for nodeset in nodesets]
    memory = Memory(
        seen=now,
        cold=tuple(group.hostlist for group in snapshot.groups if not group.flags.isdisjoint(_NO_VM)),
        launches={
            node: memory.launches.get(node, memory.seen)
            for nodes in managed
            for node in snapshot.booting & nodes
        },
        failed={
            node: time
            for node, time in failed.items()
            if now - time < RECENT and node not in snapshot.warm and node not in snapshot.ready
        },
        failures=failures,
        requeues={job: at for job, at in requeues.items() if now - at[1] < RECENT},
        lifted={job: time for job, time in memory.lifted.items() if now - time < RECENT},
        probes=dict(_probes(memory, snapshot)),
        probed={name: time for name, time in memory.probed.items() if name in failures},
        touched=dict(_touches(memory, snapshot, lines, platform)),
    )
    return memory, sightings


def _logged(lines: Sequence[Line], platform: Platform) -> Iterator[Event]:
    for line in lines:
        if timeout := _TIMED_OUT.match(line.message):
            yield Event(line.time, Finding(platform.timeout, TIMED_OUT), "slurmctld.log", (timeout[1],))
        with suppress(ValueError):  # A line with a broken hostlist says nothing that can be used.
            if event := line_event(line):
                yield event


def _shown(snapshot: Snapshot, platform: Platform, explained: set[str]) -> Iterator[Event]:
    for group in snapshot.groups:
        if not group.reason or not group.time or group.flags.isdisjoint(_NO_VM):
            continue
        # Stale reasons stay on healthy nodes, so a reason counts only on a node that is DOWN.
        if "down" in group.flags and (finding := platform.failure(group.reason)):
            yield Event(group.time, finding, "node reason", tuple(group.nodes), finding.zone)
        elif platform.blank_reason.match(group.reason) and snapshot.time - group.time < RECENT:
            nodes = group.nodes - explained
            homes = {name for name, members in snapshot.partitions.items() if not members.isdisjoint(nodes)}
            for job in snapshot.jobs if homes else ():
                together = min(abs(job.submitted - group.time), abs(job.ended - group.time)) <= TOGETHER
                if (
                    together
                    and platform.launch_error.match(job.comment)
                    and homes & {*job.partitions.split(",")}
                ):
                    finding = classify(job.comment)
                    yield Event(group.time, finding, "AdminComment", tuple(nodes), finding.zone)
                    break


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


def _probes(memory: Memory, snapshot: Snapshot) -> Iterator[tuple[str, Probe]]:
    """A probe is ours until it fails or is powered down, or a job or a person takes it."""
    for node, probe in memory.probes.items():
        if node in snapshot.busy or node in snapshot.withdrawn:
            continue
        if node in snapshot.warm and node not in snapshot.static:
            yield node, replace(probe, booted=probe.booted or snapshot.time)
        elif node in snapshot.booting:
            yield node, probe


def _touches(
    memory: Memory, snapshot: Snapshot, lines: Sequence[Line], platform: Platform
) -> Iterator[tuple[str, Touch]]:
    if not memory.touched:
        return
    written = {m[1]: (m[2], line.time) for line in lines if (m := REASON_SET.match(line.message))}
    for node, touch in memory.touched.items():
        until = touch.until or min(snapshot.time, touch.time + SLOWEST)
        shown = [(group.reason, group.time)] if (group := snapshot.reasons.get(node)) else []
        lost = touch.lost
        for text, time in [*([written[node]] if node in written else []), *shown]:
            if (
                touch.time // 1 <= time // 1 <= until
                and text != touch.reason
                and not platform.markers.fullmatch(text)
            ):
                lost = text
        # Slurm clears the drain a moment after the command, so one that is there now may yet go.
        safe = node in snapshot.withdrawn and node not in snapshot.having("power_down")
        if node in snapshot.nodes and (not safe if lost else snapshot.time - until < WATCH):
            yield node, replace(touch, until=until, lost=lost)
