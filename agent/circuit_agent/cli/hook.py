"""`hook install` and `hook remove`."""

from contextlib import suppress

import click

from capacity_circuit.errors import Problem
from circuit_agent.base import paths
from circuit_agent.cli import options
from circuit_agent.platforms.toolkit.hook import installing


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
    """The Toolkit then launches every node by itself."""
    config = None
    with suppress(Problem):  # A broken config must not keep the hook in.
        config = options.optional_config()
    folders = [one.parent for one in (config.toolkit_config if config else None, paths.TOOLKIT_CONFIG) if one]
    scripts = next((one for one in folders if (one / "resume.py").exists()), folders[0])
    click.echo(f"There is no hook in {installing.remove(scripts)} now.")
