"""`status`: what is out, who waits, and the agent's own health."""

import json
import time
from dataclasses import asdict
from typing import Any

import click

from capacity_circuit.errors import Problem
from capacity_circuit.report import Report
from capacity_circuit.text import iso
from circuit_agent.base.explain import decision_json
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.cli.status_text import ITEM, lines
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


def show(report: Report, now: float) -> None:
    for line in lines(report, now):
        say(line.strip(), ITEM if line.startswith(ITEM) else "")


def _show_all(reports: list[Report], now: float, *, fleet: bool) -> None:
    for report in reports:
        if fleet:
            click.echo(f"\nCluster {report.cluster}")
        show(report, now)
    if not reports:
        say("No cluster has reported yet.")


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
    """Show what is out, who waits, what to do, and the agent's health.

    \b
    Example:
      capacity-circuit status --json
    """
    config = options.config_in_force()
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
                click.clear()
            _show_all(reports, now, fleet=fleet)
        if not watch:
            return
        try:
            time.sleep(2)
        except KeyboardInterrupt:
            return
