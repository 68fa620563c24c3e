"""`open` and `close`: an operator overrules a circuit."""

import time

import click

from capacity_circuit.errors import Problem
from capacity_circuit.offering import drill_name
from capacity_circuit.report import Row
from capacity_circuit.text import when
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import Config, suggest
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import health, local_report
from circuit_agent.daemon.overrides import override
from circuit_agent.platforms import PLATFORMS


def _override(config: Config, nodeset: str, reason: str, seconds: int = 0, own_choice: bool = False) -> None:
    """Open the circuit for some seconds, or else close it."""
    now = time.time()
    database = read_database(config.state_dir)
    report = local_report(config, database, now)
    names = [row.nodeset.name for row in report.rows]
    if nodeset not in names:
        raise Problem(f"there is no nodeset {nodeset}; {suggest(nodeset, names)}")
    row = report.rows[names.index(nodeset)]
    if own_choice and not row.alternatives:
        raise Problem(
            f"the agent knows of no alternative for {nodeset}; leave out --own-choice to exclude it"
        )
    known = [*database.circuits, *database.recall(CloudKnowledge).circuits]
    override(
        config, drill_name(nodeset) if own_choice else nodeset, reason, now, seconds and now + seconds, known
    )
    said = f"Nodeset {nodeset} is in normal use again, until a launch fails."
    if seconds:
        what = f"The own choice of nodeset {nodeset}" if own_choice else f"Nodeset {nodeset}"
        said = (
            f"{what} is out of use until {when(now + seconds)}. {_effect_of_opening(config, row, own_choice)}"
        )
    say(f"{said} The agent {health(report, now)}.")


def _effect_of_opening(config: Config, row: Row, own_choice: bool) -> str:
    if config.observe_only:
        return "That changes no launch while observe_only is set."
    effect = "No new VM is launched for a job."
    if own_choice and all(one.unused_because for one in row.alternatives):
        effect = "No new VM is launched until an alternative can be used: status says why none can now."
    elif own_choice:
        effect = "New VMs come from its alternatives."
    return f"{effect} Nodes that are up still take jobs: drain them if they should not."


@click.command("open")
@click.argument("nodeset", shell_complete=options.nodeset_names)
@click.option(
    "--for",
    "seconds",
    required=True,
    metavar="DURATION",
    callback=options.duration,
    help="Such as 45m or 2h.",
)
@click.option("--reason", default="", help="Shown to the users whose jobs wait.")
@click.option(
    "--own-choice", is_flag=True, help="Take out only its own zone and machine, to try its alternatives."
)
@options.config_option
def open_circuit(nodeset: str, seconds: int, reason: str, own_choice: bool) -> None:
    """Exclude a nodeset for a while, with no probes. Running jobs and warm nodes carry on.

    \b
    Example:
      capacity-circuit open a100 --for 2h --reason "failover drill"
    """
    config = options.config_in_force()
    if PLATFORMS[config.platform].own_failover:
        raise Problem(f"{config.platform} has a capacity failover of its own, so nothing is excluded there")
    _override(config, nodeset, reason, seconds, own_choice)


@click.command("close")
@click.argument("nodeset", shell_complete=options.nodeset_names)
@click.option("--reason", default="", help="Kept in the history.")
@options.config_option
def close_circuit(nodeset: str, reason: str) -> None:
    """End an override, and dismiss the evidence so far. The next failure opens the circuit again.

    \b
    Example:
      capacity-circuit close a100 --reason "quota raised"
    """
    _override(options.config_in_force(), nodeset, reason)
