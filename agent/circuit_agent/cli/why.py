"""`why`: what the agent's own state adds, where it can be read, to what the scheduler shows anyone."""

import time
from contextlib import suppress

import click

from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.config import Config
from circuit_agent.daemon.build import guessed_config, scheduler_for
from circuit_agent.daemon.database import Database, read_database
from circuit_agent.daemon.last_report import local_report


def _answer(config: Config | None, subject: str, now: float) -> list[str]:
    """Paragraphs. One that starts with a space is an item of a list."""
    database, rows, running = Database(SqliteStore()), list[Row](), True
    with suppress(Problem):
        # A login node may have the config, but it has no state, and must not take that for "closed".
        if config and (found := read_database(config.state_dir)).last_report(config.cluster):
            report = local_report(config, found, now)
            database, rows, running = found, report.rows, report.running(now)
    return scheduler_for(config or guessed_config(), database).why(subject, rows, now, running=running)


@click.command()
@click.argument(
    "subject", metavar="[JOB|NODE|NODESET|PARTITION]", default="", shell_complete=options.nodeset_names
)
@options.config_option
def why(subject: str) -> None:
    """Say why a job waits, or a node or a nodeset is held back. Anyone can run it, with no config.

    With no argument, it explains your own jobs that wait.

    \b
    Examples:
      capacity-circuit why
      capacity-circuit why 1234
      capacity-circuit why hpc-a100-7
    """
    for number, paragraph in enumerate(_answer(options.optional_config(), subject, time.time())):
        listed = paragraph.startswith(" ")
        if number and not listed:
            click.echo()
        say(paragraph.strip(), "  " if listed else "")
