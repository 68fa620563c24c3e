"""`replay`: the outages in some logs."""

import sys
import time

import click

from circuit_agent.base.output import console
from circuit_agent.cli import options
from circuit_agent.cli.log_inputs import events
from circuit_agent.replay import output
from circuit_agent.replay.timeline import Timeline


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@click.option("--project", help="Read this project's Cloud Logging.")
@click.option("--since", default="30d", show_default=True, callback=options.duration, help="With --project.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print every event, and each nodeset's outages, as JSON."
)
@options.config_option
def replay(files: tuple[str, ...], project: str | None, since: int, as_json: bool) -> None:
    """Show what happened in some logs, and which nodesets would have been excluded. Needs no config.

    FILES are resume.log, slurmctld.log (also from the journal or syslog), log entries or Operations as
    JSON or YAML, or any text that carries a Compute Engine error, gzipped or not. A - is standard input.

    \b
    Examples:
      capacity-circuit replay /var/log/slurm/resume.log*
      capacity-circuit replay --project my-project --since 30d
    """
    if not files and not project:
        if sys.stdin.isatty():
            raise click.UsageError("Name a file, or a project with --project.")
        files = ("-",)
    found = events(files, project, since)
    if as_json:
        output.write_json(found, time.time(), sys.stdout.write)
    else:
        timeline = Timeline(found, time.time())
        output.summarise(timeline, console(), whole=not click.get_current_context().meta.get("skipped"))
