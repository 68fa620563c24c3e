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
    for warning in config.warnings():
        logging.getLogger(__name__).warning("%s", warning)
    link = None
    if config.cloud:
        from circuit_agent.cloud.link import CloudLink

        link = CloudLink(config.cloud, mute=dry_run)
    if dry_run:
        config = config.model_copy(update={"observe_only": True})
    with nullcontext() if dry_run else sole_agent(config.state_dir):
        database = (
            read_database(config.state_dir) if dry_run else open_database(config.state_dir, as_agent=True)
        )
        running = build_agent(config, database, link)
        if config.metrics and not dry_run:
            from circuit_agent.daemon.metrics import export

            running.export = export(running, config.metrics)
        if not once:
            loop.run(running)
        elif not loop.once(running):
            sys.exit(1)  # The problems have been logged.
