"""The agent's last report, as a command reads it from the database."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import apart
from capacity_circuit.report import STOPPED, Report, Row
from capacity_circuit.text import span
from circuit_agent.config import Config
from circuit_agent.daemon import presence
from circuit_agent.daemon.circuits import decide_all
from circuit_agent.daemon.database import Database

NOT_RUNNING = "the agent is not running"


def local_report(config: Config, database: Database, now: float) -> Report:
    """The agent's last report, decided afresh: it may be old, and `open` may have been run since."""
    report = database.last_report(config.cluster) or Report(cluster=config.cluster, time=0)
    if report.time and (problem := _untold_problem(config.state_dir)):
        report = report.model_copy(update={"problem": problem})
    rows = {row.nodeset.name: row for row in report.rows}
    nodesets = list[Nodeset](config.own_nodesets.values())
    if config.toolkit_config and not rows:
        from circuit_agent.platforms.toolkit.discovery import discover

        with suppress(Problem):  # Not everyone may read the Toolkit's config.
            nodesets = apart(discover(config, database))[0]
    for one in nodesets:
        rows[one.name] = replace(rows[one.name], nodeset=one) if one.name in rows else Row(one, Decision())
    choices = [one for row in rows.values() for one in row.offerings]
    decisions = decide_all(config, choices, database, now)

    def decided(row: Row) -> Row:
        alternatives = tuple(
            replace(one, decision=decisions[one.alternative.name]) for one in row.alternatives
        )
        if report.time and not report.running(now):
            row, alternatives = (
                replace(row, note=NOT_RUNNING),
                tuple(replace(one, unused_because=NOT_RUNNING, set_aside=False) for one in alternatives),
            )
        return replace(row, decision=decisions[row.nodeset.name], alternatives=alternatives)

    return report.model_copy(update={"rows": list(map(decided, rows.values()))})


def _untold_problem(state_dir: Path) -> str:
    """One that the agent could not have put in its report."""
    if presence.has_ended(state_dir):
        return STOPPED
    return (
        ""
        if shutil.disk_usage(state_dir).free
        else f"the disk of {state_dir} is full, so its last report may be old"
    )


def health(report: Report, now: float) -> str:
    if not report.time:
        return "has never run"
    if report.stopped:
        return f"was stopped {span(now - report.time)} ago, so nothing is being applied"
    if report.silent(now):
        return f"has been silent for {span(now - report.time)}"
    mode = "; it only observes, and excludes nothing" if report.observe_only else ""
    verdict = f"has a problem: {report.problem}" if report.problem else "is healthy"
    return f"{verdict} (last pass {span(now - report.time)} ago{mode})"
