"""`release`: undoing every exclusion."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import apsw
import click

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from capacity_circuit.text import plain
from circuit_agent.cli import options
from circuit_agent.daemon.build import scheduler_for
from circuit_agent.daemon.database import open_database, sole_agent
from circuit_agent.platforms.toolkit.discovery import discover
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage

MOST_ROUNDS = 100  # It goes on until it is seen to be done, and one round makes only so many changes.


@click.command()
@options.config_option
def release() -> None:
    """Undo every exclusion, and every change to a job, now. Stop the agent first: this is for uninstalling it.

    Jobs that wait on their nodes are handed to the Toolkit for one more try. A more expensive VM takes no new job.

    \b
    Example:
      systemctl stop capacity-circuit && capacity-circuit release
    """
    config = options.config_in_force()
    with sole_agent(config.state_dir):
        database, nodesets = open_database(config.state_dir), list[Nodeset](config.own_nodesets.values())
        with suppress(Problem):  # The Toolkit's config may have gone already.
            nodesets = discover(config, database)
        scheduler = scheduler_for(config, database)
        for _ in range(MOST_ROUNDS):
            reading = scheduler.read(nodesets, time.time())
            if not (steps := scheduler.release(reading)):
                break
            for reconciler, action in steps:
                reconciler.intend(reading, [action], time.time())
                reconciler.apply(action)
                click.echo(plain(str(action)))
            with suppress(apsw.Error):  # A full disk must not stop an uninstall.
                database.ledger.save()
            time.sleep(max(action.takes for _, action in steps))
        else:
            raise Problem("exclusions keep coming back: is an agent running on another controller?")
    click.echo("Nothing is excluded.")
    for line in _still_running(database.ledger):
        click.echo(line)


def _still_running(ledger: Ledger) -> Iterator[str]:
    by_offering = defaultdict(list)
    for node, launch in ledger.of(ledger.away & ledger.at(Stage.CREATED, Stage.UP)):
        if launch.offering.may_cost_more:
            by_offering[launch.offering.label].append(node)
    for label, nodes in sorted(by_offering.items()):
        yield f"Still up in {label}, until their present jobs end: {fold(nodes)}"
