"""The commands that explain a circuit, and overrule it."""

import shutil
import sys
import textwrap
import time
from contextlib import suppress
from typing import get_args

import click

from capacity_circuit.errors import Problem
from capacity_circuit.text import plain, when
from circuit_agent.cli import options
from circuit_agent.config import DEFAULT_PATH, Config, load, suggest
from circuit_agent.fault import Check, Fault


def _nodeset_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from circuit_agent.state import read_state
    from circuit_agent.status import local_report

    with suppress(Problem):
        config = load(ctx.meta.get("config", DEFAULT_PATH))
        rows = local_report(config, read_state(config.state_dir), time.time()).rows
        return [row.nodeset.name for row in rows if row.nodeset.name.startswith(start)]
    return []


def _say(text: str, indent: str = "") -> None:
    """Wrapped on a terminal, and one line when piped."""
    width = min(100, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    click.echo(
        textwrap.fill(
            plain(text), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
    )


@click.command()
@click.argument("subject", metavar="JOB|NODE|NODESET", shell_complete=_nodeset_names)
@options.config_option
def why(subject: str) -> None:
    """Say why a job waits, or a node or a nodeset is held back. Anyone can run it, with no config.

    \b
    Examples:
      capacity-circuit why 1234
      capacity-circuit why hpc-a100-7
    """
    from circuit_agent.why import answer

    for number, paragraph in enumerate(answer(options.optional_config(), subject, time.time())):
        listed = paragraph.startswith(" ")
        if number and not listed:
            click.echo()
        _say(paragraph.strip(), "  " if listed else "")


def _override(config: Config, nodeset: str, reason: str, seconds: int = 0) -> None:
    """Open the circuit for some seconds, or else close it."""
    from circuit_agent.overrides import override
    from circuit_agent.state import read_state
    from circuit_agent.status import health, local_report

    now = time.time()
    report = local_report(config, read_state(config.state_dir), now)
    names = [row.nodeset.name for row in report.rows]
    if nodeset not in names:
        raise Problem(f"there is no nodeset {nodeset}; {suggest(nodeset, names)}")
    override(config, nodeset, reason, now, now + seconds if seconds else 0)
    state = f"open until {when(now + seconds)}" if seconds else "closed, until a launch fails"
    _say(f"The circuit of {nodeset} is {state}. The agent {health(report, now)}.")


@click.command("open")
@click.argument("nodeset", shell_complete=_nodeset_names)
@click.option(
    "--for",
    "seconds",
    required=True,
    metavar="DURATION",
    callback=options.duration,
    help="Such as 45m or 2h.",
)
@click.option("--reason", default="", help="Shown to the users whose jobs wait.")
@options.config_option
def open_circuit(nodeset: str, seconds: int, reason: str) -> None:
    """Exclude a nodeset for a while, with no probes. Running jobs and warm nodes carry on.

    \b
    Example:
      capacity-circuit open a100 --for 2h --reason "failover drill"
    """
    config = options.config()
    if config.platform == "parallelcluster":
        raise Problem("ParallelCluster has a capacity failover of its own, so nothing is excluded there")
    _override(config, nodeset, reason, seconds)


@click.command("close")
@click.argument("nodeset", shell_complete=_nodeset_names)
@click.option("--reason", default="", help="Kept in the history.")
@options.config_option
def close_circuit(nodeset: str, reason: str) -> None:
    """End an override, and dismiss the evidence so far. The next failure opens the circuit again.

    \b
    Example:
      capacity-circuit close a100 --reason "quota raised"
    """
    _override(options.config(), nodeset, reason)


@click.command()
@click.option(
    "--ignore",
    multiple=True,
    metavar="CHECK",
    type=click.Choice(get_args(Check)),
    help="Leave out a check, by the name in its brackets.",
)
@click.option(
    "--wait", default="60s", show_default=True, callback=options.duration, help="For the cloud's round trip."
)
@options.config_option
def doctor(ignore: tuple[str, ...], wait: int) -> None:
    """Check the set-up. Exits with 0 if all is well, 1 for warnings, and 2 for errors.

    \b
    Example:
      capacity-circuit doctor --ignore fallback
    """
    from circuit_agent.doctor import examine

    try:
        with options.gcp_extra():
            faults = [fault for fault in examine(options.config(), wait) if fault.check not in ignore]
    except Problem as problem:
        faults = [Fault("config", str(problem), "Put that right, and run doctor again.", fatal=True)]
    for fault in faults:
        _say(f"{'ERROR' if fault.fatal else 'WARNING'} [{fault.check}] {fault.text}")
        _say(f"Fix: {fault.fix}", "  ")
    if not faults and sys.stdout.isatty():
        click.echo("All is well.")
    sys.exit(max((2 if fault.fatal else 1 for fault in faults), default=0))


COMMANDS = (why, open_circuit, close_circuit, doctor)
