"""The commands that only read."""

import json
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from capacity_circuit.report import Report
from capacity_circuit.store import Store
from circuit_agent import views
from circuit_agent.cli import options
from circuit_agent.cli.inputs import events
from circuit_agent.config import Config


def _cloud_store(config: Config) -> AbstractContextManager[Store]:
    if config.cloud is None:
        raise Problem("--all reads the fleet from Firestore, and the config has no [cloud] section")
    from circuit_agent.cloud import firestore

    return firestore(config.cloud)


def _own(config: Config, now: float) -> Report:
    from circuit_agent.state import read_state
    from circuit_agent.status import local_report

    return local_report(config, read_state(config.state_dir), now)


def _fleet(config: Config) -> list[Report]:
    with _cloud_store(config) as store:
        return list(store.reports().values())


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--watch", is_flag=True, help="Refresh every 2 s, until Ctrl-C.")
@click.option("--all", "fleet", is_flag=True, help="Every cluster that reports to the cloud.")
@options.config_option
def status(as_json: bool, watch: bool, fleet: bool) -> None:
    """Show each nodeset's circuit, and the agent's health.

    \b
    Example:
      capacity-circuit status --json
    """
    from circuit_agent import status

    config, console = options.config(), views.console()
    while True:
        now = time.time()
        reports = _fleet(config) if fleet else [_own(config, now)]
        if as_json:
            found = [status.as_json(report, now) for report in reports]
            click.echo(json.dumps({"clusters": found} if fleet else found[0], indent=None if watch else 2))
        else:
            if watch:
                console.clear()
            for report in reports:
                if fleet:
                    console.print(f"\nCluster {report.cluster}")
                console.print(status.render(report, now))
            if not reports:
                console.print("No cluster has reported yet.")
        if not watch:
            return
        try:
            time.sleep(2)
        except KeyboardInterrupt:
            return


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option("--project", help="Read this project's Cloud Logging.")
@click.option("--since", default="30d", show_default=True, callback=options.duration, help="With --project.")
@click.option("--json", "as_json", is_flag=True, help="Print every event and circuit as JSON.")
@options.config_option
def replay(files: tuple[str, ...], project: str | None, since: int, as_json: bool) -> None:
    """Show what happened in some logs, and what the circuit would have done. Needs no config.

    FILES are audit entries as JSON, Operations, slurmctld.log or resume.log, gzipped or not. A - is
    standard input.

    \b
    Examples:
      capacity-circuit replay /var/log/slurm/resume.log*
      capacity-circuit replay --project my-project --since 30d
    """
    from circuit_agent.replay import output
    from circuit_agent.replay.ledger import Ledger

    if not files and not project:
        if sys.stdin.isatty():
            raise click.UsageError("Name a file, or a project with --project.")
        files = ("-",)
    found = events(files, project, since)
    if as_json:
        output.write_json(found, time.time(), sys.stdout.write)
    else:
        output.summarise(Ledger(found, time.time()), views.console())


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option("--project", help="Replay this project's Cloud Logging.")
@click.option(
    "--since",
    default="30d",
    show_default=True,
    callback=options.duration,
    help="Not with FILES. History is kept for 90d.",
)
@click.option("--all", "fleet", is_flag=True, help="Every cluster and pool, from the cloud.")
@click.option(
    "-o", "--output", default="capacity-report.html", show_default=True, type=click.Path(allow_dash=True)
)
@options.config_option
def report(files: tuple[str, ...], project: str | None, since: int, fleet: bool, output: str) -> None:
    """Write one HTML page of outages, causes and zones: from the agent's history, or by replaying FILES.

    \b
    Examples:
      capacity-circuit report --since 7d
      capacity-circuit report /var/log/slurm/resume.log -o what-if.html
    """
    from circuit_agent.page import render, sources
    from circuit_agent.replay.ledger import Ledger
    from circuit_agent.state import read_state
    from circuit_agent.status import local_report

    now = time.time()
    if Path(output).resolve() in [Path(name).resolve() for name in files if name != "-"]:
        raise click.UsageError(f"{output} is one of the inputs: name another file for the report.")
    if files or project:
        history = sources.from_replay(Ledger(events(files, project, since), now))
    elif fleet:
        with _cloud_store(options.config()) as store:
            history = sources.from_store("all clusters", store, store.reports().values(), now - since, now)
    else:
        config = options.config()
        state = read_state(config.state_dir)
        reports = [local_report(config, state, now)]
        history = sources.from_store(config.cluster, state.store, reports, now - since, now)
    page = render(history)
    try:
        with click.open_file(output, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise Problem(f"{output}: {error.strerror}") from None
    if output != "-":
        click.echo(f"Wrote {output}")


COMMANDS = (status, replay, report)
