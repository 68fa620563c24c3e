"""`status`: each nodeset's circuit, and the agent's own health."""

import json
import time
from dataclasses import asdict
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.text import Text

from capacity_circuit.decision import Phase
from capacity_circuit.errors import Problem
from capacity_circuit.report import Report, Row
from capacity_circuit.text import count, iso, plain, span
from circuit_agent.base.explain import (
    allowance_shown,
    alternative_notes,
    decision_json,
    explain_spending,
    explain_stranded,
)
from circuit_agent.base.output import console, table
from circuit_agent.cli import options
from circuit_agent.config import Config
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import health, local_report


def _as_json(report: Report, now: float) -> dict[str, Any]:
    agent = {
        "healthy": report.healthy(now),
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
            "jobs_saved": row.saved,
            "pools": [key.label for key in row.nodeset.pools.values()],
            "pool_phases": {key.label: one.phase.value for key, one in row.decision.pools.items()},
            "note": row.note or None,
            "preemptions": row.preemptions,
            "alternatives": [
                {
                    "name": one.alternative.key.label,
                    **decision_json(one.decision),
                    "dearer": one.alternative.key.may_cost_more,
                    "nodes": one.nodes or None,
                    "queued_nodes": one.queued or None,
                    "node_hours": round(one.node_seconds / 3600, 3),
                    "estimated_price": one.alternative.price,
                    "estimated_extra_dollars": one.dollars,
                    "unused_because": one.unused_because or None,
                }
                for one in row.alternatives
            ],
        }
        for row in report.rows
    ]
    return {
        "cluster": report.cluster,
        "agent": agent,
        "nodesets": nodesets,
        "stranded_partitions": report.stranded,
        "estimated_spending": asdict(report.spending),
    }


def _render(report: Report, now: float) -> RenderableType:
    headings = ("NODESET", "STATE", "CAUSE", "AGE", "ALLOW", "PROBE", "WAITING", "WHERE")
    notes = [f"{row.nodeset.name}: {note}" for row in report.rows for note in _notes(row)]
    notes += explain_stranded(report).values()
    notes += explain_spending(report.spending)
    notes.append(f"The agent of {report.cluster} {health(report, now)}.")
    return Group(
        table(headings, [_cells(row, now, report.acting(now)) for row in report.rows]),
        "",
        *(Text(plain(n)) for n in notes),
    )


def _cells(row: Row, now: float, acting: bool) -> list[str]:
    decision, evidence = row.decision, row.decision.evidence
    cause = where = probe = "-"
    if evidence:
        cause = "override" if decision.phase is Phase.OVERRIDDEN else evidence.cause.value
        where = (
            " ".join(filter(None, [evidence.zone or ",".join(row.nodeset.zones), row.nodeset.machine_type]))
            or "-"
        )
        where += f", met by another nodeset in cluster {evidence.cluster}" if decision.borrowed else ""
        where = f"opened by {evidence.source}" if decision.phase is Phase.OVERRIDDEN else where
    allowance = allowance_shown(row.nodeset, decision)
    if decision.next_probe and acting:
        probe = f"in {span(decision.next_probe - now)}" if decision.next_probe > now else "due"
    return [
        row.nodeset.name,
        decision.state.value,
        cause,
        span(now - decision.since) if decision.since else "-",
        "all" if allowance is None else str(allowance),
        probe,
        str(row.waiting),
        where,
    ]


def _notes(row: Row) -> list[str]:
    unknown = row.decision.unknown_errors
    errors = f"{count(unknown, 'unrecognised error')} in the last two hours" if unknown else ""
    alternatives = alternative_notes(row)
    preemptions = [
        f"{count(n, 'preemption')} in the last day, in {pool}" for pool, n in row.preemptions.items()
    ]
    saved = f"{count(row.saved, 'job')} saved from a failed launch so far" if row.saved else ""
    warned = "the audit log has a recent stockout of its machine type" if row.decision.warned else ""
    return [note for note in (row.note, warned, errors, saved, *alternatives, *preemptions) if note]


def _fleet(config: Config) -> list[Report]:
    with options.cloud_store(config) as store:
        return list(store.reports().values())


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--watch", is_flag=True, help="Refresh every 2 s, until Ctrl-C.")
@click.option("--all", "fleet", is_flag=True, help="Every cluster that reports to the cloud.")
@click.option(
    "--alive", is_flag=True, help="Only exit with 1 if the agent makes no passes. For a liveness check."
)
@options.config_option
def status(as_json: bool, watch: bool, fleet: bool, alive: bool) -> None:
    """Show each nodeset's circuit, and the agent's health.

    \b
    Example:
      capacity-circuit status --json
    """
    config, terminal = options.config_in_force(), console()
    if alive:
        report = local_report(config, read_database(config.state_dir), time.time())
        if report.silent(time.time()) or report.stopped:
            raise Problem(f"the agent {health(report, time.time())}")
        return
    while True:
        now = time.time()
        reports = _fleet(config) if fleet else [local_report(config, read_database(config.state_dir), now)]
        if as_json:
            found = [_as_json(report, now) for report in reports]
            click.echo(json.dumps({"clusters": found} if fleet else found[0], indent=None if watch else 2))
        else:
            if watch:
                terminal.clear()
            for report in reports:
                if fleet:
                    terminal.print(f"\nCluster {report.cluster}")
                terminal.print(_render(report, now))
            if not reports:
                terminal.print("No cluster has reported yet.")
        if not watch:
            return
        try:
            time.sleep(2)
        except KeyboardInterrupt:
            return
