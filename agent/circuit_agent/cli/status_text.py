"""What `status` prints for people: what is out, who waits and what to do. It says nothing of what is well."""

from collections.abc import Iterator

from capacity_circuit.decision import Phase
from capacity_circuit.model import Cause, Evidence
from capacity_circuit.report import Report, Row
from capacity_circuit.text import count, span, when
from circuit_agent.base.explain import (
    MOST_NAMED,
    advice_on,
    alternative_notes,
    cause_of,
    explain_spending,
    explain_stranded,
    is_notable,
    standing,
)
from circuit_agent.daemon.last_report import NOT_RUNNING, health

ITEM = "  "  # A line that starts with this is about the nodeset above it.


def lines(report: Report, now: float) -> Iterator[str]:
    rows = sorted(report.rows, key=lambda row: (not row.decision.out, not row.decision.limited, -row.waiting))
    if not any(row.decision.limited for row in rows):
        yield "No nodeset is out."
    for row in rows:
        details = [*_about_its_outage(row, now, acting=report.acting(now)), *_other_news(row)]
        if row.decision.limited or details:
            yield _headline(row, now)
            yield from (f"{ITEM}{_sentence(text)}" for text in details)
    yield from explain_stranded(report).values()
    yield from explain_spending(report.spending)
    yield f"The agent of {report.cluster} {health(report, now)}."


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].removesuffix('.')}."


def _headline(row: Row, now: float) -> str:
    decision, evidence, name = row.decision, row.decision.evidence, f"Nodeset {row.nodeset.name}"
    if not (evidence and decision.since):
        return f"{name}:"
    if decision.phase is Phase.OVERRIDDEN:
        return f"{name} is out of use until {when(evidence.until)}: {evidence.source} took it out."
    if not decision.out:
        return f"{name} is coming back, after {cause_of(decision)}."
    witness = f", which another nodeset met in cluster {evidence.cluster}" if decision.borrowed else ""
    return f"{name} has been out for {span(now - decision.since)}, because of {cause_of(decision)}{witness}."


def _about_its_outage(row: Row, now: float, *, acting: bool) -> Iterator[str]:
    decision = row.decision
    if not decision.limited:
        return
    yield f"{count(row.waiting, 'job waits', 'jobs wait')} for it" if row.waiting else "no job waits for it"
    if decision.next_probe and acting and (row.waiting or row.wanted):
        yield (
            f"it is tried again in {span(decision.next_probe - now)}"
            if decision.next_probe > now
            else "it is being tried again"
        )
    if decision.refused and decision.refused_until:
        yield f"jobs of {decision.refused} nodes or more are kept from it for {span(decision.refused_until - now)}"
    if row.note != NOT_RUNNING:
        yield from alternative_notes(row)
    if decision.evidence and decision.out:
        yield from _what_to_do(row, decision.evidence)


def _what_to_do(row: Row, evidence: Evidence) -> Iterator[str]:
    if row.decision.phase is Phase.OVERRIDDEN:
        yield f"`sudo capacity-circuit close {row.nodeset.name}` ends that"
        return
    if evidence.cause not in (Cause.STOCKOUT, Cause.QUOTA) and not evidence.of_useless_vm:
        yield f'the error was: "{evidence.text[:300]}"'
    if evidence.zones_available and not row.alternatives:
        yield f"Google said that there was capacity in {', '.join(evidence.zones_available)}"
    if evidence.quota:
        yield f"the quota to raise is {evidence.quota}"
    if row.waiting or evidence.cause is not Cause.STOCKOUT:
        yield advice_on(evidence)


def _other_news(row: Row) -> Iterator[str]:
    if row.note and row.note != NOT_RUNNING:
        yield row.note
    if not row.decision.limited and (notable := tuple(filter(is_notable, row.alternatives))):
        for alternative in notable[:MOST_NAMED]:
            yield f"alternative {alternative.alternative.key.label} {standing(alternative)}"
    if row.decision.warned:
        yield "the audit log has a recent stockout of its machine type"
    if errors := row.decision.unknown_errors:
        yield f"{count(errors, 'unrecognised error')} in the last two hours"
    for pool, number in row.preemptions.items():
        yield f"{count(number, 'preemption')} in the last day, in {pool}"
