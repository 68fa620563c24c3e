"""`status`: each nodeset's circuit, and the agent's own health."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from capacity_circuit.errors import Problem
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.policy import Decision
from capacity_circuit.report import SILENCE, STOPPED, Report, Row
from capacity_circuit.text import count, iso, plain, span
from circuit_agent.config import Config
from circuit_agent.sharing import Shared, decide_all
from circuit_agent.state import State
from circuit_agent.views import decision_json, table


def local_report(config: Config, state: State, now: float) -> Report:
    """The agent's last report, decided afresh: it may be old, and `open` may have been run since."""
    report = state.last_report(config.cluster) or Report(cluster=config.cluster, time=0)
    rows = {row.nodeset.name: row for row in report.rows}
    nodesets = list[Nodeset](config.nodesets.values())
    if config.toolkit_config and not rows:
        from circuit_agent.discovery import discover

        with suppress(Problem):  # Not everyone may read the Toolkit's config.
            nodesets = discover(config, state)
    for one in nodesets:
        rows[one.name] = replace(rows[one.name], nodeset=one) if one.name in rows else Row(one, Decision())
    shared = state.recall("cloud", Shared) if config.cloud else Shared()
    decisions = decide_all(config, [row.nodeset for row in rows.values()], state.circuits, shared, now)
    return report.model_copy(
        update={"rows": [replace(row, decision=decisions[name]) for name, row in rows.items()]}
    )


def health(report: Report, now: float) -> str:
    if not report.time:
        return "has never run"
    if report.problem.startswith(STOPPED):
        return f"was stopped {span(now - report.time)} ago, so nothing is being applied"
    if now - report.time > SILENCE:
        return f"has been silent for {span(now - report.time)}"
    mode = "; it only observes, and excludes nothing" if report.observe_only else ""
    state = f"has a problem: {report.problem}" if report.problem else "is healthy"
    return f"{state} (last pass {span(now - report.time)} ago{mode})"


def as_json(report: Report, now: float) -> dict[str, Any]:
    agent = {
        "healthy": bool(report.time) and now - report.time <= SILENCE and not report.problem,
        "last_pass": iso(report.time or None),
        "problem": report.problem or None,
        "observe_only": report.observe_only,
        "version": report.version or None,
    }
    nodesets = [
        {
            "name": row.nodeset.name,
            **decision_json(row.decision),
            "waiting_jobs": row.waiting,
            "excluded_nodes": row.excluded,
            "pools": [key.removeprefix("pool ") for key in row.nodeset.pools.values()],
            "note": row.note or None,
        }
        for row in report.rows
    ]
    return {
        "cluster": report.cluster,
        "agent": agent,
        "nodesets": nodesets,
        "stranded_partitions": report.stranded,
    }


def render(report: Report, now: float) -> RenderableType:
    headings = ("NODESET", "STATE", "CAUSE", "AGE", "ALLOW", "PROBE", "WAITING", "EVIDENCE")
    notes = [f"{row.nodeset.name}: {note}" for row in report.rows for note in _notes(row)]
    sort = "Partition" if any(row.nodeset.nodes for row in report.rows) else "Group"
    notes += [f"{sort} {name} has no capacity left." for name in report.stranded]
    notes.append(f"The agent of {report.cluster} {health(report, now)}.")
    return Group(
        table(headings, [_cells(row, now) for row in report.rows]), "", *(Text(plain(n)) for n in notes)
    )


def _cells(row: Row, now: float) -> list[str]:
    decision, evidence = row.decision, row.decision.evidence
    cause = witness = probe = "-"
    if evidence:
        cause = "override" if evidence.cause is Cause.OPENED else evidence.cause.value
        witness = f"cluster {evidence.cluster}" if decision.borrowed else evidence.source
    if decision.next_probe:
        probe = f"in {span(decision.next_probe - now)}" if decision.next_probe > now else "due"
    return [
        row.nodeset.name,
        decision.state.value,
        cause,
        span(now - decision.since) if decision.since else "-",
        "all" if decision.allowance is None else str(decision.allowance),
        probe,
        str(row.waiting),
        witness,
    ]


def _notes(row: Row) -> list[str]:
    unknown = row.decision.unknown_errors
    errors = f"{count(unknown, 'unrecognised error')} in the last two hours" if unknown else ""
    return [note for note in (row.note, errors) if note]
