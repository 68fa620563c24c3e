"""`hook install` and `hook remove`."""

import time
from contextlib import suppress
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from circuit_agent.base import paths
from circuit_agent.cli import options
from circuit_agent.platforms.toolkit.hook import installing
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.asking import ask, read_holders
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Leaving, StillHeld
from circuit_agent.slurm.actions import HandOver

HAND_OVER_TAKES = 30  # Seconds, at most.


@click.group()
def hook() -> None:
    """Put the hook in Cluster Toolkit's Python, or take it out. The installer does both for you.

    \b
    Example:
      sudo capacity-circuit hook install
    """


@hook.command()
@options.config_option
def install() -> None:
    """From the next launch on, the Toolkit's resume.py asks the agent what to send to Compute Engine."""
    config = options.config_in_force()
    folder = installing.install((config.toolkit_config or paths.TOOLKIT_CONFIG).parent, config.state_dir)
    click.echo(f"Installed the hook in {folder}.")


@hook.command()
@options.config_option
def remove() -> None:
    """The Toolkit then launches every node by itself. Jobs that wait on their nodes get one more try from it."""
    config = None
    with suppress(Problem):  # A broken config must not keep the hook in.
        config = options.optional_config()
    folders = [one.parent for one in (config.toolkit_config if config else None, paths.TOOLKIT_CONFIG) if one]
    scripts = next((one for one in folders if (one / "resume.py").exists()), folders[0])
    _hand_over(config.state_dir if config else paths.STATE_DIR)
    click.echo(f"There is no hook in {installing.remove(scripts)} now.")


def _hand_over(state_dir: Path) -> None:
    """A job may have a place in Google's queue, which the Toolkit alone would double with a second VM."""
    socket = str(installing.socket_path(state_dir))

    def held() -> int:
        with suppress(OSError, ValueError):
            return StillHeld(**ask(socket, installing.version(), Leaving(), 5)).nodes
        holders = read_holders(socket)
        if holders.doomed and not holders.handed_over:
            raise Problem("jobs queue at Google, and no agent answers: stop it, and run `release` first")
        return 0

    if not held():
        return
    click.echo("Handing the jobs that wait on their nodes to the Toolkit.")
    for _ in range(HAND_OVER_TAKES):
        time.sleep(1)
        if not held():
            time.sleep(HandOver.takes)
            return
    raise Problem("the agent has not handed them over: stop it, and run `release` first")
