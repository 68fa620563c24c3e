"""What `replay` prints."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from json.encoder import encode_basestring_ascii

from rich.console import Console

from capacity_circuit.classify import Diagnosis, classify
from capacity_circuit.decision import State
from capacity_circuit.events import Event
from capacity_circuit.history import Record, Tally, What
from capacity_circuit.launch_log import NO_CAUSE
from capacity_circuit.model import Cause
from capacity_circuit.policy import decide
from capacity_circuit.text import count, iso, moment, plain, span, when
from circuit_agent.base.explain import decision_json
from circuit_agent.base.output import table
from circuit_agent.replay.outages import ReplayedNodeset
from circuit_agent.replay.timeline import Timeline

SHOWN = 10
_AT_THE_END = {State.CLOSED: "available", State.OPEN: "excluded", State.HALF_OPEN: "recovering"}


def event_json(event: Event) -> str:
    at = "null" if event.time is None else f'"{iso(event.time)}"'
    nodes = ", ".join(map(encode_basestring_ascii, event.nodes))
    return f'{{"time": {at}, "nodes": [{nodes}], {_alike(event.diagnosis, event.zone, event.source)}'


@lru_cache(maxsize=1024)
def _alike(diagnosis: Diagnosis, zone: str, source: str) -> str:
    """The members that many events share, and the closing brace."""
    members = {
        "kind": diagnosis.cause.kind,
        "cause": diagnosis.cause.value,
        "zone": zone or None,
        "source": source,
        "message": diagnosis.text,
        "machine_type": diagnosis.machine_type or None,
        "zones_available": diagnosis.zones_available,
        "quota": diagnosis.quota or None,
    }
    return json.dumps(members)[1:]


def write_json(events: Iterable[Event | Tally], now: float, write: Callable[[str], object]) -> None:
    """Each event as it is read, and then each circuit as the logs end. Nothing, if the first input is bad."""
    opening = before = '{"events": [\n'

    def written() -> Iterator[Event | Tally]:
        nonlocal before
        for event in events:
            if isinstance(event, Event):
                write(before + event_json(event))
                before = ",\n"
            yield event

    timeline = Timeline(written(), now)
    circuits = [
        {
            "nodeset": nodeset.name,
            **decision_json(decide(nodeset.circuit, timeline.last)),
            "outages": nodeset.outages,
            "outage_seconds": round(nodeset.seconds),
            "failed_launches": nodeset.launches,
        }
        for nodeset in timeline.nodesets
        if nodeset.outages or nodeset.circuit.unknown.latest
    ]
    write(opening if before == opening else "\n")
    write(
        f'], "circuits": {json.dumps(circuits, indent=2)}, "cost": {json.dumps(_cost(timeline), indent=2)}}}\n'
    )


def _cost(timeline: Timeline) -> dict[str, object]:
    """What the logs do not show is null."""
    jobs = {
        "jobs_killed": timeline.total(What.KILLED),
        "jobs_requeued": timeline.total(What.REQUEUED),
        "hours_waited": round(timeline.total(What.WAITED) / 3600, 3),
    }
    preemptions = {
        name: number for (name, what), number in timeline.tallies.items() if what is What.PREEMPTED
    }
    return {
        "counted": (jobs if timeline.has_jobs else dict.fromkeys(jobs)) | {"preemptions": preemptions},
        "estimated": {"probe_vm_hours": round(timeline.probe_seconds / 3600, 3)},
    }


def summarise(timeline: Timeline, console: Console, *, whole: bool) -> None:
    period = (
        f", from {when(timeline.first)} to {when(timeline.last)}" if timeline.first < timeline.last else ""
    )
    console.print(f"Read {count(timeline.causes.total(), 'event')}{period}.")
    names = {"disk": "disk stockout"}
    tally = sorted(timeline.causes.items(), key=lambda item: (-item[1], item[0]))
    console.print(", ".join(f"{number:,} {names.get(cause, cause)}" for cause, number in tally) + "\n")
    nodesets = sorted(
        (nodeset for nodeset in timeline.nodesets if nodeset.outages), key=lambda nodeset: -nodeset.seconds
    )
    console.print(_verdict(nodesets) if nodesets else _no_outage(timeline, whole=whole))
    if nodesets:
        headings = ("NODESET", "OUTAGES", "UNAVAILABLE FOR", "FAILED LAUNCHES", "AT THE END")
        console.print(
            "", table(headings, [_nodeset_cells(one, timeline.last) for one in nodesets[:SHOWN]]), ""
        )
        headings = ("LONGEST OUTAGES", "BEGAN (UTC)", "LASTED", "CAUSE", "ZONE")
        console.print(table(headings, map(_outage_cells, timeline.outages(SHOWN))))
    for line in [*_costs(timeline), *_advice(timeline)]:
        console.print(f"\n{plain(line)}")


def _no_outage(timeline: Timeline, *, whole: bool) -> str:
    if unknown := timeline.causes["unknown"]:
        return (
            f"{count(unknown, 'error')} could not be classified, so an outage cannot be ruled out. See below."
        )
    if not whole:
        return "What could be read shows no outage, but some of the input could not be read."
    return "No nodeset would have been excluded."


def _verdict(nodesets: list[ReplayedNodeset]) -> str:
    outages, launches = sum(one.outages for one in nodesets), sum(one.launches for one in nodesets)
    said = f"{count(len(nodesets), 'nodeset')} would have been excluded, in {count(outages, 'outage')}."
    if launches > outages:
        said += f" Of the {launches:,} failed launches in those outages, {launches - outages:,} came after the first:"
        said += " an exclusion would have kept jobs from them."
    return said


def _nodeset_cells(nodeset: ReplayedNodeset, end: float) -> list[str]:
    decision = decide(nodeset.circuit, end)
    state = State.OPEN if decision.next_probe else decision.state
    return [
        nodeset.name,
        f"{nodeset.outages:,}",
        span(nodeset.seconds),
        f"{nodeset.launches:,}",
        _AT_THE_END[state],
    ]


def _outage_cells(outage: Record) -> list[str]:
    began, lasted = f"{moment(outage.time):%Y-%m-%d %H:%M}", span(outage.seconds)
    return [outage.key.label, began, lasted, outage.cause, outage.zone or "-"]


def _costs(timeline: Timeline) -> Iterator[str]:
    if timeline.probe_seconds and timeline.has_jobs:
        yield (
            f"Counted: failed launches killed {count(timeline.total(What.KILLED), 'job')} and caused"
            f" {count(timeline.total(What.REQUEUED), 'requeue')}, after which jobs waited"
            f" {timeline.total(What.WAITED) / 3600:.1f} hours in all to be placed again."
        )
    elif timeline.probe_seconds:
        yield "To count the jobs that were killed or requeued, add slurmctld.log."
    if timeline.probe_seconds:
        yield (
            f"Estimated: probes would have cost {timeline.probe_seconds / 3600:.1f} VM-hours at most, since only the"
            " last of an outage makes a VM. What alternatives would have cost depends on which you list."
        )
    if tried := timeline.alternatives.total():
        yield f"Counted: alternatives were tried {count(tried, 'time')}, and made VMs in {timeline.alternatives[True]:,}."
    for (name, what), number in sorted(timeline.tallies.items()):
        if what is What.PREEMPTED:
            yield f"Counted: {count(number, 'spot preemption')} in {name}."


def _advice(timeline: Timeline) -> Iterator[str]:
    if timeline.undated:
        yield "Some events have no time, and are taken to be the latest."
    if time.localtime(timeline.last).tm_gmtoff:
        yield (
            f"Any time that names no time zone was read as {time.localtime(timeline.last).tm_zone}."
            " If the controller keeps another, set TZ to it, as in TZ=UTC."
        )
    if guesses := sum(dict(timeline.messages(one)).get(NO_CAUSE, 0) for one in (Cause.STOCKOUT, Cause.QUOTA)):
        yield (
            f"For {count(guesses, 'failed launch', 'failed launches')}, slurmctld.log does not say whether capacity"
            " or quota ran out, and the cause shown is a guess. To know, add resume.log."
        )
    zones = {zone for text, _ in timeline.messages(Cause.STOCKOUT) for zone in classify(text).zones_available}
    if zones:
        yield f"Google named these zones as having capacity: {', '.join(sorted(zones))}."
    for quota in sorted({classify(text).quota for text, _ in timeline.messages(Cause.QUOTA)} - {""}):
        yield f"A quota to raise: {quota}."
    for text, times in timeline.messages(Cause.UNKNOWN)[:5]:
        yield f"Unrecognised, {count(times, 'time')}: {text[:200]}"
