"""`report`: the history, as a page."""

import time
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from circuit_agent.cli import options
from circuit_agent.cli.log_inputs import events
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import local_report
from circuit_agent.daemon.meters import Meters
from circuit_agent.history_page import render, sources
from circuit_agent.replay.timeline import Timeline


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
    now = time.time()
    if Path(output).resolve() in [Path(name).resolve() for name in files if name != "-"]:
        raise click.UsageError(f"{output} is one of the inputs: name another file for the report.")
    if files or project:
        history = sources.from_replay(Timeline(events(files, project, since), now))
    elif fleet:
        with options.cloud_store(options.config()) as store:
            history = sources.from_store("all clusters", store, store.reports().values(), now - since, now)
    else:
        config = options.config_in_force()
        database = read_database(config.state_dir, now - since)
        database.store.record(database.recall(Meters).records(config.cluster), now)
        reports = [local_report(config, database, now)]
        history = sources.from_store(config.cluster, database.store, reports, now - since, now)
    page = render(history)
    try:
        with click.open_file(output, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise Problem(f"{output}: {error.strerror}") from None
    if output != "-":
        click.echo(f"Wrote {output}")
