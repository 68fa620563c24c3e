"""`agent`: the daemon."""

import logging
import sys
from contextlib import nullcontext

import click

from capacity_circuit.text import plain
from circuit_agent.cli import options
from circuit_agent.daemon import loop
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database, read_database, sole_agent
from circuit_agent.daemon.reload import Reloader, link_for


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def _start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("circuit_agent").setLevel(logging.INFO)


@click.command()
@click.option("--once", is_flag=True, help="Make one pass and exit, with 1 if anything went wrong.")
@click.option("--dry-run", is_flag=True, help="Say what would be done. Change nothing, and record nothing.")
@options.config_option
def agent(once: bool, dry_run: bool) -> None:
    """Run the agent, on the scheduler's controller.

    \b
    Example:
      capacity-circuit agent --once --dry-run
    """
    config = options.config()
    _start_logging()
    link = link_for(config, mute=dry_run)
    if dry_run:
        config = config.model_copy(update={"observe_only": True})
    with nullcontext() if dry_run else sole_agent(config.state_dir):
        database = (
            read_database(config.state_dir) if dry_run else open_database(config.state_dir, as_agent=True)
        )
        running = build_agent(config, database, link)
        running.notifies = not dry_run
        reloader = Reloader(running, options.config_path(), dry_run=dry_run)
        if not once:
            loop.run(running, reloader)
        elif not loop.once(running):
            sys.exit(1)  # The problems have been logged.
