"""Following each launch from its start to its answer, and each VM to its end. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.classify import classify
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.policy import AHEAD, Circumstances
from circuit_agent.base.reconciler import NodesetEvent, Observation
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.failover import bounces, events, tallies
from circuit_agent.slurm.failover.notes import RECENT, FailoverNotes, Failure, Launch, SpareVM
from circuit_agent.slurm.failover.resumed import Resumed
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_VM, Nodes, Snapshot, names, union

KEPT_FAILURES = 50  # For each nodeset.
NO_VM_FOR = 60  # Seconds for which a failed node is sure to have no VM. Later it may have had another launch.
LOG_LAG = 15  # Seconds by which a line can be dated before the read that missed it.


def observe(before: FailoverNotes, reading: Reading, platform: Platform) -> tuple[FailoverNotes, Observation]:
    snapshot, now = reading.snapshot, reading.snapshot.time
    if before.read_at > now + AHEAD:
        before = before.after_clock_step(now)
    resumed = Resumed(reading, before.read_at - LOG_LAG)
    notes, seen = _events(before, reading, platform, resumed.told)
    found = [
        (nodeset, event._replace(nodes=tuple(nodes)))
        for event in sorted(seen, key=lambda event: event.time or now)
        for nodeset in reading.nodesets
        if (nodes := nodeset.names.intersection(event.nodes)) and (event.time or now) <= now + AHEAD
    ]
    failed = [
        (nodeset, event)
        for nodeset, event in found
        if event.diagnosis.cause is not Cause.SUCCESS and not _had_failed_already(event, before)
    ]
    unsure = (event.nodes for _, event in failed if platform.may_leave_vm.match(event.diagnosis.text))
    notes = _with_failures(notes, failed, reading, resumed.may_have_vm.union(*unsure))
    succeeded = [
        (nodeset, _dated(event, notes, nodeset))
        for nodeset, event in found
        if event.diagnosis.cause is Cause.SUCCESS
    ]
    notes, victims = bounces.match(notes, reading, platform)
    refused = [(one.nodeset, _refusal(one)) for one in victims if one.job.size > 1]
    notes, counts = tallies.of_jobs(notes, victims, reading)
    notes, evidence = resumed.evidence(notes, [*failed, *succeeded, *refused])
    created = resumed.created.union(*(event.nodes for _, event in succeeded))
    notes = replace(
        _with_vms_ending(notes, snapshot),
        read_at=now,
        without_vm=tuple(group.hostlist for group in snapshot.groups if not group.flags.isdisjoint(NO_VM)),
        excluded=tuple(one.hostlist for one in exclusions.in_place(snapshot).values()),
        launches=dict(_launches(notes, reading, created)),
        spare_vms=dict(_spare_vms(notes.spare_vms | _leftovers(victims, notes, snapshot), snapshot)),
        moved_jobs={job: time for job, time in notes.moved_jobs.items() if now - time < RECENT},
    )
    circumstances = {nodeset.name: _circumstances(notes, nodeset) for nodeset in reading.nodesets}
    circumstances |= {
        one.name: circumstances[name] for name, some in reading.alternatives.items() for one in some
    }
    return notes, Observation(evidence, circumstances, counts)


def _had_failed_already(event: Event, notes: FailoverNotes) -> bool:
    """If nobody returns it, as with `observe_only`, a node whose launch has failed goes on to time out."""
    return event.registration and all(
        node in notes.failed_nodes and node not in notes.launches for node in event.nodes
    )


def _events(
    notes: FailoverNotes, reading: Reading, platform: Platform, resumed: Sequence[Event]
) -> tuple[FailoverNotes, list[Event]]:
    snapshot = reading.snapshot
    # After a restart the log is read again, and what was made of it the first time stands.
    lines = [line for line in reading.launch_lines if line.time > notes.read_at - LOG_LAG]
    logged = [*events.from_launch_log(lines, platform), *resumed]
    explained = {*notes.failed_nodes, *(node for event in logged for node in event.nodes)}
    # A reason that hides the cause may be gone before the job is told it, so it is remembered.
    blank = events.unexplained_failures(snapshot, platform)
    awaited = notes.cause_awaited | {
        node: time for node, time in blank if notes.read_at - 1 <= time <= snapshot.time + AHEAD
    }
    awaited = {
        node: time
        for node, time in awaited.items()
        if node not in explained and snapshot.time - time < NO_VM_FOR
    }
    told = list(events.from_job_comments(awaited, snapshot, platform))
    awaited = {node: time for node, time in awaited.items() if not any(node in one.nodes for one in told)}
    return replace(notes, cause_awaited=awaited), [
        *logged,
        *events.from_node_reasons(snapshot, platform),
        *told,
        *events.from_registrations(notes.without_vm, snapshot),
    ]


def _with_failures(
    notes: FailoverNotes, failed: Sequence[NodesetEvent], reading: Reading, may_have_vm: Nodes
) -> FailoverNotes:
    snapshot, now = reading.snapshot, reading.snapshot.time
    failures = {one.name: notes.failures.get(one.name, ()) for one in reading.nodesets}
    no_vm = notes.failed_nodes | dict.fromkeys(notes.failed_nodes.keys() & snapshot.down, now)
    for nodeset, event in failed:
        time, nodes, known = (event.time or now) // 1, fold(event.nodes), failures[nodeset.name]
        # Most failures are told twice: by the platform's log, and by the node's reason.
        if not any(one.nodes == nodes and abs(one.time - time) <= bounces.SAME_MOMENT for one in known):
            despite = all(_launch_of(node, notes).despite_exclusion for node in event.nodes)
            cause, text = event.diagnosis.cause, event.diagnosis.text
            failure = Failure(time, nodes, cause, text, event.source, event.registration, despite)
            failures[nodeset.name] = tuple(
                sorted([*known, failure], key=lambda one: one.time)[-KEPT_FAILURES:]
            )
        if not event.registration:
            # A node that is still DOWN cannot have had another launch, however long ago this one failed.
            no_vm |= {
                node: now if node in snapshot.down else max(time, no_vm.get(node, 0)) for node in event.nodes
            }
    # A reason can outlast its failure, and be on a node that has since had a VM.
    in_service = snapshot.warm | snapshot.ready | may_have_vm | _had_vm(notes) if no_vm else frozenset()
    no_vm = {node: time for node, time in no_vm.items() if now - time < NO_VM_FOR and node not in in_service}
    return replace(
        notes,
        failures={
            name: tuple(one for one in some[:-1] if now - one.time < RECENT) + some[-1:]
            for name, some in failures.items()
            if some
        },
        failed_nodes=no_vm,
        last_probe_times={name: time for name, time in notes.last_probe_times.items() if name in failures},
    )


def _launch_of(node: str, notes: FailoverNotes) -> Launch:
    """One that was not under way at the last read has begun since."""
    if node in notes.launches:
        return notes.launches[node]
    return Launch(notes.read_at, despite_exclusion=any(node in expand(one) for one in notes.excluded))


def _dated(success: Event, notes: FailoverNotes, nodeset: Nodeset) -> Event:
    """A VM that was launched before the last failure does not show that capacity is back."""
    time = success.time or 0
    began = max(
        notes.launches[node].began if node in notes.launches else notes.read_at for node in success.nodes
    )
    if began and any(began < one.time + 1 <= time + 1 for one in notes.failures.get(nodeset.name, ())):
        return success._replace(time=min(began, time))
    return success


def _refusal(victim: bounces.Victim) -> Event:
    """The failure again, with the size of the job that it was for."""
    failure = victim.failure
    diagnosis = classify(failure.text)._replace(cause=failure.cause)
    return Event(
        failure.time,
        diagnosis,
        failure.source,
        tuple(expand(failure.nodes) or victim.nodeset.names),
        zone=diagnosis.zone,
        size=victim.job.size,
        registration=failure.timed_out,
    )


def _launches(notes: FailoverNotes, reading: Reading, created: set[str]) -> Iterator[tuple[str, Launch]]:
    snapshot = reading.snapshot
    booting = snapshot.booting & reading.managed
    configuring = [job for job in snapshot.jobs if job.state == "CONFIGURING"] if booting else []
    allocated = {node: job.started for job in configuring for node in names(job.nodes)}
    for node in booting:
        launch = _launch_of(node, notes)
        if node not in notes.launches and node in allocated:
            launch = replace(launch, began=allocated[node])
        yield node, replace(launch, created=True) if node in created else launch


def _circumstances(notes: FailoverNotes, nodeset: Nodeset) -> Circumstances:
    launches = [notes.launches[node] for node in nodeset.names.intersection(notes.launches)]
    creating = {one.began for one in launches if not one.created}
    return Circumstances(
        tuple(sorted(creating)), tuple(sorted({one.began for one in launches})), notes.vm_ended
    )


def _leftovers(
    victims: Sequence[bounces.Victim], notes: FailoverNotes, snapshot: Snapshot
) -> dict[str, SpareVM]:
    """The VMs that a partly failed launch did create, if its job could take them along to another nodeset."""
    found: dict[str, SpareVM] = {}
    for job, nodeset, failure, allocated in victims:
        reach = union(snapshot.partitions.get(name, frozenset()) for name in job.partitions.split(","))
        if job.size > 1 and job.state == "PENDING" and not reach <= nodeset.names:
            new = snapshot.booting | snapshot.idle.intersection(notes.launches)
            nodes: Nodes = (allocated or nodeset.names) & nodeset.names & new
            found |= dict.fromkeys(nodes - snapshot.static, SpareVM(failure.time))
    return found


def _spare_vms(spares: Mapping[str, SpareVM], snapshot: Snapshot) -> Iterator[tuple[str, SpareVM]]:
    """A VM is spare until it fails or is powered down, or a job or a person takes it."""
    for node, spare in spares.items():
        if node in snapshot.busy or node in snapshot.withdrawn:
            continue
        if node in snapshot.warm and node not in snapshot.static:
            yield node, replace(spare, booted=spare.booted or snapshot.time)
        elif node in snapshot.booting:
            yield node, spare


def _had_vm(notes: FailoverNotes) -> Nodes:
    return union(map(expand, (*notes.with_vm, notes.ending)))


def _with_vms_ending(notes: FailoverNotes, snapshot: Snapshot) -> FailoverNotes:
    """A VM that ends makes room under a quota. One made for no job since the last failure makes none."""
    failed = max([0, *map(notes.last_failure, notes.failures), *notes.tries_failed_at.values()])
    new = [node for node, spare in notes.spare_vms.items() if spare.launched >= failed]
    had_vm = _had_vm(notes).difference(new)
    ended = not had_vm.isdisjoint(snapshot.ready) or not had_vm.isdisjoint(snapshot.booting)
    # For the second after it is returned, a failed node has no flag that says it lacks a VM.
    leaving = [
        one for one in snapshot.groups if "powering_down" in one.flags or {"down", "power_down"} <= one.flags
    ]
    with_vm = tuple(
        one.hostlist for one in snapshot.groups if one.flags.isdisjoint(NO_VM) and one not in leaving
    )
    ending = fold(had_vm & union(one.nodes for one in leaving))
    return replace(notes, with_vm=with_vm, ending=ending, vm_ended=snapshot.time if ended else notes.vm_ended)
