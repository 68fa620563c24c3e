"""The failures that Slurm has heard of, and what they did to jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from capacity_circuit.classify import classify
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.policy import AHEAD
from circuit_agent.base.reconciler import NodesetEvent, Observation
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm.failover import bounces, tallies
from circuit_agent.slurm.failover.notes import KEPT_FAILURES, RECENT, FailoverNotes, Failure
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, union


class Aftermath(NamedTuple):
    notes: FailoverNotes
    observation: Observation
    victims: Sequence[bounces.Victim]
    left_behind: Nodes  # They have VMs that no job has any more.


def observe(notes: FailoverNotes, reading: Reading, platform: Platform) -> Aftermath:
    now = reading.snapshot.time
    if notes.read_at > now + AHEAD:
        # After a step of the clock, times in the future would hold everything up.
        notes = FailoverNotes()
    notes, victims = bounces.match(_with_failures(notes, reading), reading, platform)
    notes, counts = tallies.of_jobs(notes, victims, now)
    moved = {job: time for job, time in notes.moved_jobs.items() if now - time < RECENT}
    return Aftermath(
        replace(notes, read_at=now, moved_jobs=moved),
        Observation(list(_refusals(victims, reading)), tallies=counts),
        victims,
        union(_left_behind(victim, notes.read_at, reading) for victim in victims),
    )


def _with_failures(notes: FailoverNotes, reading: Reading) -> FailoverNotes:
    now = reading.snapshot.time
    failures = {nodeset.name: notes.failures.get(nodeset.name, ()) for nodeset in reading.nodesets}
    for nodeset, event in reading.launches.failures:
        time, nodes, known = (event.time or now) // 1, fold(event.nodes), failures[nodeset.name]
        # Most failures are told twice: by the platform's log, and by the node's reason.
        if not any(other.nodes == nodes and abs(other.time - time) <= bounces.SAME_MOMENT for other in known):
            despite = all(launch.despite_exclusion for _, launch in reading.ledger.of(event.nodes))
            cause, text = event.diagnosis.cause, event.diagnosis.text
            failure = Failure(time, nodes, cause, text, event.source, event.registration, despite)
            failures[nodeset.name] = tuple(
                sorted([*known, failure], key=lambda failure: failure.time)[-KEPT_FAILURES:]
            )
    return replace(
        notes,
        failures={
            name: (*(failure for failure in known[:-1] if now - failure.time < RECENT), known[-1])
            for name, known in failures.items()
            if known
        },
        last_probe_times={name: time for name, time in notes.last_probe_times.items() if name in failures},
    )


def _refusals(victims: Sequence[bounces.Victim], reading: Reading) -> Iterator[NodesetEvent]:
    """Each failure again, with the size of the job that it was for. The hook's own reports have that already."""
    for job, nodeset, failure, _ in victims:
        nodes = expand(failure.nodes) or nodeset.names
        if job.size > 1 and not any(launch.hooked for _, launch in reading.ledger.of(nodes)):
            diagnosis = classify(failure.text)._replace(cause=failure.cause)
            event = Event(failure.time, diagnosis, failure.source, tuple(nodes), diagnosis.zone)
            yield nodeset, event._replace(size=job.size, registration=failure.timed_out)


def _left_behind(victim: bounces.Victim, last_read: float, reading: Reading) -> Nodes:
    """The VMs that a partly failed launch did create, if its job could take them along to another nodeset."""
    (job, nodeset, _, allocated), snapshot, ledger = victim, reading.snapshot, reading.ledger
    reach = union(snapshot.partitions.get(name, NO_NODES) for name in job.partitions.split(","))
    if job.size == 1 or not job.queued or reach <= nodeset.names:
        return NO_NODES
    nodes = (
        ((allocated or nodeset.names) & nodeset.names) - snapshot.static - snapshot.busy - snapshot.withdrawn
    )
    just_up = {
        node
        for node, launch in ledger.of(nodes & snapshot.idle)
        if launch.stage is Stage.UP and launch.since > last_read
    }
    return ((nodes & snapshot.booting) - ledger.at(Stage.FAILED, Stage.WANTED)) | just_up
