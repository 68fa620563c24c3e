"""`report`: the history, as a page."""

import time
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from circuit_agent.cli import options
from circuit_agent.cli.log_inputs import events
from circuit_agent.config import Config
from circuit_agent.daemon.database import read_database, read_history
from circuit_agent.daemon.last_report import local_report
from circuit_agent.daemon.meters import Meters
from circuit_agent.history_page import render, sources
from circuit_agent.history_page.history import History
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
    """Write one HTML page of what happened and what to change: from the agent's history, or by replaying FILES.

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
        with options.cloud_store(options.config_in_force()) as store:
            records, reports = store.history(now - since), list(store.reports().values())
            history = sources.from_store("all clusters", records, store.circuits(), reports, now - since, now)
    else:
        history = _from_the_agent(options.config_in_force(), now - since, now)
    page = render(history)
    try:
        with click.open_file(output, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise Problem(f"{output}: {error.strerror}") from None
    if output != "-":
        click.echo(f"Wrote {output}")


def _from_the_agent(config: Config, since: float, now: float) -> History:
    database = read_database(config.state_dir)
    # The copy has only what the agent has yet to store. Its latest watch takes the place of the stored one.
    unstored = [*database.store.history(since), *database.recall(Meters).records(config.cluster)]
    records = {
        (record.time, record.key, record.what): record
        for record in [*read_history(config.state_dir, since, now), *unstored]
    }
    reports = [local_report(config, database, now)]
    return sources.from_store(
        config.cluster, records.values(), database.store.circuits(), reports, since, now
    )
