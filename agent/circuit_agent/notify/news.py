"""What people are told, and when. Pure.

The report is compared with what they have been told already, so a restart repeats nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, ClassVar

from capacity_circuit.decision import Phase
from capacity_circuit.report import Report, Row, Share
from capacity_circuit.text import dollars, iso, plain, span
from circuit_agent.base.actions import brief
from circuit_agent.base.explain import (
    SPENDING_UNKNOWN,
    cause_of,
    decision_json,
    explain,
    explain_share,
    explain_stranded,
)

# In seconds.
GATHER = 10  # What changes this close together is one message, as in a regional event.
GAP = 60  # Between messages.
FLAPPING = 3600  # A circuit that opens again this soon after it was called closed...
SETTLE = 1800  # ...is not called closed again until it has stayed so for this long.
MOST_LINES = 10


class Topic(StrEnum):
    OPENED = "opened"
    CLOSED = "closed"
    STRANDED = "stranded"
    DEARER = "dearer"
    BUDGET = "budget"


@dataclass(frozen=True)
class Announcement:
    kind: Topic
    subject: str  # A nodeset, a partition or an alternative.
    text: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Told:
    NAME: ClassVar[str] = "told 1"

    # By nodeset.
    open_since: dict[str, float] = field(default_factory=dict)
    closed_at: dict[str, float] = field(default_factory=dict)
    last_limited: dict[str, float] = field(default_factory=dict)
    # Partitions and alternatives that have been told of, each with when it was last so.
    conditions: dict[str, float] = field(default_factory=dict)
    gathering_since: float = 0
    sent_at: float = 0


def advance(told: Told, report: Report, now: float) -> tuple[Told, list[Announcement]]:
    """The changes to send now, if any."""
    rows = {row.nodeset.name: row for row in report.rows}
    present = {f"{one.kind} {one.subject}": one for one in (*_conditions(report), *_of_budgets(report))}
    # A condition is news again once every circuit has been called closed, or when it has long been over.
    lingering = {
        key: time for key, time in told.conditions.items() if told.open_since and now - time < SETTLE
    }
    told = replace(
        told,
        open_since={name: time for name, time in told.open_since.items() if name in rows},
        closed_at={
            name: time
            for name, time in told.closed_at.items()
            if name in told.open_since or now - time < FLAPPING
        },
        last_limited={
            name: now if rows[name].decision.limited else told.last_limited.get(name, now)
            for name in told.open_since.keys() & rows.keys()
        },
        conditions=lingering | dict.fromkeys(told.conditions.keys() & present.keys(), now),
    )
    changes = [
        *_of_circuits(told, report.rows, now),
        *(one for key, one in present.items() if key not in told.conditions),
    ]
    if not changes:
        return replace(told, gathering_since=0), []
    since = min(now, told.gathering_since or now)
    if now - since < GATHER or 0 <= now - told.sent_at < GAP:
        return replace(told, gathering_since=since), []
    opened = {
        one.subject: rows[one.subject].decision.since or now for one in changes if one.kind is Topic.OPENED
    }
    closed = {one.subject: now for one in changes if one.kind is Topic.CLOSED}
    open_since = {name: time for name, time in told.open_since.items() if name not in closed} | opened
    return Told(
        open_since,
        told.closed_at | closed,
        told.last_limited,
        dict.fromkeys(present, now) | told.conditions,
        0,
        now,
    ), changes


def _of_circuits(told: Told, rows: Sequence[Row], now: float) -> Iterator[Announcement]:
    for row in rows:
        name, decision = row.nodeset.name, row.decision
        if name not in told.open_since and decision.out:
            text = explain(row.nodeset, decision, probes=False, has_alternatives=bool(row.alternatives))
            yield Announcement(
                Topic.OPENED, name, text, decision_json(decision) | {"summary": cause_of(decision)}
            )
        elif name in told.open_since and decision.phase is Phase.HEALTHY:
            ended = told.last_limited[name]
            if name not in told.closed_at or now - ended >= SETTLE:
                began, answered = told.open_since[name], decision.answered or 0
                lasted = span((answered if answered > began else ended) - began)  # As the report has it.
                text = f"Nodeset {name} is in normal use again, after {lasted}."
                yield Announcement(Topic.CLOSED, name, text, decision_json(decision))


def _conditions(report: Report) -> Iterator[Announcement]:
    for name, text in explain_stranded(report).items():
        yield Announcement(Topic.STRANDED, name, text)
    for one in (
        one
        for row in report.rows
        for one in row.alternatives
        if one.nodes and one.alternative.key.may_cost_more
    ):
        offering = one.alternative
        costs = (
            "which may cost more"
            if offering.extra is None
            else f"at an estimated {dollars(offering.extra)} more for each VM's hour"
        )
        text = f"Nodeset {offering.of} now runs {brief(one.nodes)} on {offering.key.label}, {costs}."
        yield Announcement(
            Topic.DEARER, offering.name, text, {"nodes": one.nodes, "estimated_extra_price": offering.extra}
        )


def _of_budgets(report: Report) -> Iterator[Announcement]:
    spending = report.spending
    totals = {member.name: getattr(spending, member.name) for member in fields(Share)}
    if spending.unknown:
        yield Announcement(
            Topic.BUDGET, f"{report.cluster} unknown", SPENDING_UNKNOWN, totals | {"unknown": True}
        )
    if spending.holds_jobs_back:
        yield Announcement(
            Topic.BUDGET, report.cluster, explain_share("This month alternatives have", spending), totals
        )
    if spending.private:  # What people have been told is kept in a file that any user can read.
        if any(share.holds_jobs_back for share in spending.accounts.values()):
            text = "An account's part of the budget leaves too little for some of its jobs. See: sudo capacity-circuit costs"
            yield Announcement(Topic.BUDGET, f"{report.cluster} account", text, totals)
        return
    for name, share in spending.accounts.items():
        if share.holds_jobs_back:
            text = explain_share(f"This month the alternatives of account {name} have", share)
            yield Announcement(
                Topic.BUDGET, f"{report.cluster} account {name}", text, asdict(share) | {"account": name}
            )


def message(report: Report, changes: Sequence[Announcement], now: float) -> dict[str, Any]:
    lines = [one.text for one in changes]
    if len(changes) > MOST_LINES // 2:  # Each opening is several sentences.
        lines = [
            f"{one.subject} is out: {one.details['summary']}." if one.kind is Topic.OPENED else one.text
            for one in changes
        ]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"And {len(lines) - MOST_LINES} more: see capacity-circuit status."]
    heading = f"Cluster {report.cluster}" + (
        " (the agent only observes, and changes nothing)" if report.observe_only else ""
    )
    text = "\n".join(_inert(line) for line in (f"{heading}:", *lines))
    return envelope(report.cluster, text, changes, now)


def envelope(cluster: str, text: str, changes: Sequence[Announcement], now: float) -> dict[str, Any]:
    transitions = [{"kind": one.kind.value, "subject": one.subject, **one.details} for one in changes]
    return {"format": 1, "cluster": cluster, "time": iso(now), "text": text, "transitions": transitions}


def _inert(text: str) -> str:
    """Slack and Google Chat both read a mention or a link in angle brackets."""
    return plain(text).replace("<", "\u2039").replace(">", "\u203a")
