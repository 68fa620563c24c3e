"""`agent`: the daemon."""

import logging
import os
import sys
from contextlib import nullcontext

import click

from capacity_circuit.text import plain
from circuit_agent.cli import options
from circuit_agent.daemon import loop, presence
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database, read_database, sole_agent
from circuit_agent.daemon.reload import Reloader, link_for
from circuit_agent.daemon.standby import Standby

HANDOVER = 120  # Seconds that the other controller's agent has to let go of a state folder that they share.


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def _start_logging(*, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("circuit_agent").setLevel(logging.DEBUG if verbose else logging.INFO)


@click.command()
@click.option("--once", is_flag=True, help="Make one pass and exit, with 1 if anything went wrong.")
@click.option("--dry-run", is_flag=True, help="Say what would be done. Change nothing, and record nothing.")
@click.option(
    "--verbose", is_flag=True, help="Also log each change of a launch's state, and routine commands."
)
@options.config_option
def agent(once: bool, dry_run: bool, verbose: bool) -> None:
    """Run the agent, on the scheduler's controller.

    \b
    Example:
      capacity-circuit agent --once --dry-run
    """
    config = options.config() if dry_run else options.config_in_force()
    _start_logging(verbose=verbose)
    standby = Standby(config)
    if not (once or dry_run):
        standby.wait_for_turn(lambda: loop.tell_systemd("READY=1\nWATCHDOG=1"))
    link = link_for(config, mute=dry_run)
    if dry_run:
        config = config.model_copy(update={"observe_only": True})
    with nullcontext() if dry_run else sole_agent(config.state_dir, HANDOVER if standby.has_peer else 0):
        running = build_agent(config, (read_database if dry_run else open_database)(config.state_dir), link)
        running.keeps_state = not dry_run
        reloader = Reloader(running, options.config_path(), dry_run=dry_run)
        if not dry_run:
            (presence.withdraw if once else presence.announce)(config.state_dir)
        if not once:
            loop.run(running, reloader, standby.relieved.is_set)
        elif not loop.once(running):
            sys.exit(1)  # The problems have been logged.
    if standby.relieved.is_set():
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])  # That lets go of every file and lock.
