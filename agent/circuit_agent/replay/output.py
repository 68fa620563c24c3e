"""What `replay` prints."""

import heapq
import json
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from typing import Any

from rich.console import Console

from capacity_circuit.classify import Finding, classify
from capacity_circuit.events import Event
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import State, decide
from capacity_circuit.text import count, iso, moment, plain, span, when
from circuit_agent.replay.ledger import Ledger
from circuit_agent.views import decision_json, table

SHOWN = 10


def event_json(event: Event) -> str:
    time = "null" if event.time is None else f'"{iso(event.time)}"'
    nodes = ", ".join(map(encode_basestring_ascii, event.nodes))
    return f'{{"time": {time}, "nodes": [{nodes}], {_alike(event.finding, event.zone, event.source)}'


@lru_cache(maxsize=1024)
def _alike(finding: Finding, zone: str, source: str) -> str:
    """The members that many events share, and the closing brace."""
    members = {
        "kind": finding.cause.kind,
        "cause": finding.cause.value,
        "zone": zone or None,
        "source": source,
        "message": finding.text,
        "machine_type": finding.machine_type or None,
        "zones_available": finding.zones_available,
        "quota": finding.quota or None,
    }
    return json.dumps(members)[1:]


def circuits_json(ledger: Ledger) -> list[dict[str, Any]]:
    """Each circuit as the logs end."""
    for _ in ledger.outages():
        pass
    return [
        {
            "nodeset": story.subject,
            **decision_json(decide(story.circuit, ledger.last)),
            "outages": story.outages,
            "outage_seconds": round(story.seconds),
            "failed_launches": story.launches,
        }
        for story in ledger.stories
        if story.outages or story.circuit.unknown.latest
    ]


def summarise(ledger: Ledger, console: Console) -> None:
    longest = heapq.nlargest(SHOWN, ledger.outages(), key=lambda one: (one.end or 0) - one.time)
    stories = sorted((story for story in ledger.stories if story.outages), key=lambda story: -story.seconds)
    period = f", from {when(ledger.first)} to {when(ledger.last)}" if ledger.first < ledger.last else ""
    console.print(f"Read {count(ledger.causes.total(), 'event')}{period}, duplicates included.")
    names = {"disk": "disk stockout"}
    tally = sorted(ledger.causes.items(), key=lambda item: (-item[1], item[0]))
    console.print(", ".join(f"{number:,} {names.get(cause, cause)}" for cause, number in tally) + "\n")
    if not stories:
        console.print("No circuit would have opened.")
    else:
        outages, launches = sum(one.outages for one in stories), sum(one.launches for one in stories)
        spared = f" Of the {launches:,} failed launches in those outages, {launches - outages:,} came after the first:"
        spared += " an exclusion would have kept jobs from them."
        console.print(
            f"The circuit would have opened {count(outages, 'time')}, on {count(len(stories), 'nodeset')}."
            + (spared if launches > outages else "")
            + "\n"
        )
        rows = [
            (
                one.subject,
                f"{one.outages:,}",
                span(one.seconds),
                f"{one.launches:,}",
                _state(ledger, one.circuit),
            )
            for one in stories[:SHOWN]
        ]
        console.print(table(("NODESET", "OUTAGES", "TIME OUT", "FAILED LAUNCHES", "AT THE END"), rows), "")
        rows = [
            (
                one.key,
                f"{moment(one.time):%Y-%m-%d %H:%M}",
                span((one.end or 0) - one.time),
                one.cause,
                one.zone or "-",
            )
            for one in longest
        ]
        console.print(table(("LONGEST OUTAGES", "BEGAN (UTC)", "LASTED", "CAUSE", "ZONE"), rows))
    for line in _advice(ledger):
        console.print(f"\n{plain(line)}")


def _state(ledger: Ledger, circuit: Circuit) -> str:
    decision = decide(circuit, ledger.last)
    return State.OPEN.value if decision.next_probe else decision.state.value


def _advice(ledger: Ledger) -> list[str]:
    zones = {zone for text, _ in ledger.messages(Cause.STOCKOUT) for zone in classify(text).zones_available}
    quotas = {classify(text).quota for text, _ in ledger.messages(Cause.QUOTA)} - {""}
    return [
        *(["Some events have no time, and are taken to be the latest."] if ledger.undated else []),
        *([f"Google named these zones as having capacity: {', '.join(sorted(zones))}."] if zones else []),
        *(f"A quota to raise: {quota}." for quota in sorted(quotas)),
        *(
            f"Unrecognised, {count(n, 'time')}: {text[:200]}"
            for text, n in ledger.messages(Cause.UNKNOWN)[:5]
        ),
    ]
