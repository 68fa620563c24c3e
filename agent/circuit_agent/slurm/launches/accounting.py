"""What the ledger says: the evidence for each offering, and the jobs that were saved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.events import Event
from capacity_circuit.history import Tally, What
from capacity_circuit.hostlist import expand
from capacity_circuit.model import HOOK, Cause, Nodeset
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.policy import Circumstances
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.slurm.launches import useless
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt, Denial
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job
from circuit_agent.slurm.words import JobPhase

_YET_TO_START = (JobPhase.QUEUED, JobPhase.HELD, JobPhase.BOOTING, JobPhase.LEAVING, JobPhase.UNKNOWN)

# Evidence


def _as_evidence(
    nodeset: str, key: OfferingKey, event: Event, asked: float, ledger: Ledger, reading: Reading
) -> Iterator[NodesetEvent]:
    """An offering that has been edited away has no circuit."""
    name, time, failed_at = key.circuit_name(nodeset), event.time or 0, ledger.summary.failed_at
    if event.diagnosis.cause is Cause.SUCCESS and 0 < asked < failed_at.get(name, -1) + 1:
        # A VM that was asked for before the last failure does not show that capacity is back.
        event = event._replace(time=min(asked, time))
    ledger.note_outcome(name, event.diagnosis.cause, event.time or 0)
    yield from ((offering, event) for offering in reading.offerings.get(nodeset, ()) if offering.key == key)


def by_offering(
    nodeset: Nodeset, event: Event, launches: Mapping[str, Launch], ledger: Ledger, reading: Reading
) -> Iterator[NodesetEvent]:
    """What Slurm says of some nodes is about the offerings that they were launched on."""
    alike = defaultdict(list)
    for node, launch in launches.items():
        if not launch.also:
            alike[launch.offering].append(node)
    for key, nodes in alike.items():
        its_event, its_launches = event._replace(nodes=tuple(nodes)), {node: launches[node] for node in nodes}
        if event.registration:
            its_event = useless.count(its_event, key.circuit_name(nodeset.name), its_launches, ledger)
        asked = max(launch.asked for launch in its_launches.values())
        yield from _as_evidence(nodeset.name, key, its_event, asked, ledger, reading)


def from_attempts(ledger: Ledger, reading: Reading, since: float) -> Iterator[NodesetEvent]:
    answered = [
        attempt for attempt in ledger.attempts.values() if since < attempt.answered <= reading.snapshot.time
    ]
    for attempt in sorted(answered, key=lambda attempt: attempt.answered):
        if not (attempt.cause_awaited or for_an_old_zone(attempt, reading.offerings)):
            for key in attempt.offerings:
                event = _event_of(attempt, key, ledger, reading)
                yield from _as_evidence(attempt.nodeset, key, event, attempt.began, ledger, reading)


def for_an_old_zone(attempt: Attempt, offerings: Mapping[str, Sequence[Offering]]) -> bool:
    """Whether it was for the own choice, which a redeploy has since moved. Then it says nothing of that."""
    zones = offerings[attempt.nodeset][0].zones if attempt.nodeset in offerings else ()
    return attempt.offering == OWN and bool(attempt.zone and zones) and attempt.zone not in zones


def _event_of(attempt: Attempt, key: OfferingKey, ledger: Ledger, reading: Reading) -> Event:
    nodes, offerings = expand(attempt.nodes), reading.offerings.get(attempt.nodeset, ())
    if attempt.failed and attempt.cause:
        diagnosis = classify(attempt.text)._replace(cause=attempt.cause)
        jobs = Counter(launch.job.partition("+")[0] for _, launch in ledger.of(nodes) if launch.job)
        event = Event(
            attempt.answered,
            diagnosis,
            HOOK,
            tuple(nodes),
            diagnosis.zone,
            size=max(jobs.values(), default=1),
        )
    else:
        event = Event(attempt.answered, SUCCESS, HOOK, tuple(nodes), attempt.zone, size=1)
    zones = (key.zone,) if key.zone or not offerings else offerings[0].zones
    if len(zones) == 1:
        return event._replace(zone=zones[0])
    return event._replace(region=zones[0].rpartition("-")[0] if zones else "")


def told_failures(ledger: Ledger, reading: Reading, since: float) -> Iterator[NodesetEvent]:
    """Those that Slurm has just been told of. The reason that Toolkit v1.100.0 gives it has no cause."""
    failed = ledger.of(ledger.at(Stage.FAILED))
    told = {node: launch for node, launch in failed if launch.told and launch.told >= since}
    for nodeset in reading.nodesets:
        alike = defaultdict(list)
        for node in nodeset.names.intersection(told):
            alike[told[node].told, told[node].attempts].append(node)
        for (time, _), nodes in alike.items():
            tried = ledger.tried(told[nodes[0]])
            yield nodeset, Event(time, classify(tried[-1].text if tried else ""), HOOK, tuple(nodes))


def circumstances(ledger: Ledger, reading: Reading) -> dict[str, Circumstances]:
    """By circuit."""
    under_way, found = ledger.at(Stage.ASKED, Stage.CREATED), {}
    region_out = _out_with_other_zones(ledger)
    for nodeset in reading.nodesets:
        by_key = defaultdict(list)
        for _, launch in ledger.of(nodeset.names & under_way):
            for key in launch.offerings:
                by_key[key].append(launch)
        for offering in reading.offerings[nodeset.name]:
            on_it = by_key.get(offering.key, ())
            creating = sorted({launch.asked for launch in on_it if not launch.created})
            booting = sorted({launch.asked for launch in on_it})
            found[offering.name] = Circumstances(
                tuple(creating),
                tuple(booting),
                ledger.summary.vm_ended,
                region_out=(nodeset.name, offering.key) in region_out,
            )
    return found


def _out_with_other_zones(ledger: Ledger) -> set[tuple[str, OfferingKey]]:
    answered = sorted(
        (attempt for attempt in ledger.attempts.values() if attempt.answered),
        key=lambda attempt: attempt.answered,
    )
    latest = {(attempt.nodeset, key): attempt for attempt in answered for key in attempt.offerings}
    return {offering for offering, attempt in latest.items() if attempt.failed and attempt.also}


# Jobs


def saved_jobs(ledger: Ledger, reading: Reading) -> Iterator[Tally]:
    """A job is saved when it starts after a failed attempt or a wait, of which Slurm never heard."""
    if not ledger.denials:
        return
    jobs = {job.id: job for job in reading.snapshot.jobs}
    # An array's requeued tasks are not listed while it is folded.
    folded = {name.partition("_")[0] for name in jobs if name.endswith("]")}
    for name, denial in list(ledger.denials.items()):
        job = jobs.get(name)
        still_needed = _still_denied(job, denial) if job else name.partition("_")[0] in folded
        if still_needed or denial.since > reading.snapshot.time:
            continue
        ledger.set("denials", name, None)
        if job and not (job.cancelled or job.died_with_node or denial.bounced):
            saved = ledger.summary.saved
            ledger.note(saved=saved | {denial.nodeset: saved.get(denial.nodeset, 0) + 1})
            yield Tally(denial.nodeset, What.SAVED)


def _still_denied(job: Job, denial: Denial) -> bool:
    """The record of a lent requeue is kept until that is known to have been taken back."""
    return job.phase in _YET_TO_START or (denial.lent_requeue and job.running)


# VMs


def nodes_away(ledger: Ledger, nodeset: Nodeset) -> dict[str, list[str]]:
    """The nodes that have a VM of an alternative, by its circuit's name."""
    found = defaultdict(list)
    for node, launch in ledger.of(nodeset.names & ledger.away):
        if launch.created:
            found[launch.offering.circuit_name(nodeset.name)].append(node)
    return found
