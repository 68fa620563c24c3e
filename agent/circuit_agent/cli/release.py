"""`release`: undoing every exclusion."""

import time

import click

from capacity_circuit.errors import Problem
from capacity_circuit.text import plain
from circuit_agent.cli import options
from circuit_agent.daemon.build import scheduler_for
from circuit_agent.daemon.database import open_database, sole_agent


@click.command()
@options.config_option
def release() -> None:
    """Undo every exclusion now. Stop the agent first: this is for uninstalling it.

    \b
    Example:
      systemctl stop capacity-circuit && capacity-circuit release
    """
    config = options.config_in_force()
    with sole_agent(config.state_dir):
        scheduler = scheduler_for(config, open_database(config.state_dir))
        for _ in range(10):  # Until it is seen to be done: one pass makes only so many changes.
            reading = scheduler.read(list(config.own_nodesets.values()), time.time())
            if not (actions := scheduler.release(reading)):
                break
            for action in actions:
                scheduler.reconcilers[0].apply(action)
                click.echo(plain(str(action)))
        else:
            raise Problem("exclusions keep coming back: is an agent running on another controller?")
    click.echo("Nothing is excluded.")
