"""`try`: boot each of a nodeset's alternatives once. The agent does it, and this shows its progress."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import click
from pydantic import TypeAdapter

from capacity_circuit.errors import Problem
from capacity_circuit.offering import Offering
from capacity_circuit.text import count, dollars
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.cli.alternatives import listings
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import local_report
from circuit_agent.platforms.toolkit.hook import installing
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook import asking
from circuit_agent.slurm.doctor.launches import GLOBAL_DNS
from circuit_agent.slurm.launches.trials import Trials, TrialsReply
from circuit_agent.slurm.ledger.records import Trial

AT_ONCE = 2  # VMs. More would take quota from jobs.
MINUTES = 10  # For which each VM is taken to be paid.
UNKNOWN_FOR = 60  # Seconds for which the agent may not know an alternative, as after an edit of the config.


def _ask(path: Path, offerings: dict[str, str]) -> dict[str, Trial]:
    try:
        reply = asking.ask(str(path), installing.version(), Trials(offerings), patience=30)
        return TypeAdapter(TrialsReply).validate_python(reply).trials
    except PermissionError:
        raise Problem("only root and the agent's own user may do this") from None
    except (OSError, ValueError):
        raise Problem("the agent does not answer; it has to be running") from None


def _line(offering: Offering, trial: Trial) -> str:
    verdict = {True: "PASSED: ", False: "FAILED: ", None: ""}[trial.passed]
    where = f" on {trial.node}" if trial.node else ""
    return f"{offering.key.label}{where}: {verdict}{trial.progress}"


def _prove(path: Path, offerings: Sequence[Offering]) -> list[tuple[Offering, Trial]]:
    """Returns those that failed."""
    pending = {uuid.uuid4().hex: offering for offering in offerings}
    failed, shown, known_at = [], dict[str, str](), time.monotonic()
    while pending:
        current = dict(list(pending.items())[:AT_ONCE])
        news = _ask(path, {name: offering.name for name, offering in current.items()})
        if news.keys() == current.keys():
            known_at = time.monotonic()
        elif time.monotonic() - known_at > UNKNOWN_FOR:
            raise Problem("the agent has other alternatives than this config; see: capacity-circuit status")
        for name, trial in news.items():
            line, about_to_start = _line(current[name], trial), trial.node and not trial.started
            if shown.get(name) != line and not about_to_start:
                say(line)
                shown[name] = line
            if trial.passed is not None:
                del pending[name]
            if trial.passed is False:
                failed.append((current[name], trial))
        time.sleep(1)
    return failed


@click.command("try")
@click.argument("nodeset", shell_complete=options.nodeset_names)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.config_option
def try_out(nodeset: str, yes: bool) -> None:
    """Boot each of a nodeset's alternatives once, and delete its VM. Exits with 1 if any fails.

    Slurm checks that each node registers with its CPUs, memory and GPUs. No job is disturbed.

    \b
    Example:
      sudo capacity-circuit try a100
    """
    config = options.config_in_force()
    (listing,), path = listings(config, nodeset), installing.socket_path(config.state_dir)
    if not listing.usable:
        raise Problem(f"{nodeset} has no alternative to try; see: capacity-circuit alternatives {nodeset}")
    if config.observe_only:
        raise Problem("the agent launches nothing while the config has observe_only")
    _ask(path, {})
    cost = sum(one.price or 0 for one in listing.usable) * MINUTES / 60
    unpriced = sum(one.price is None for one in listing.usable)
    say(
        f"This boots {count(len(listing.usable), 'VM')}, {AT_ONCE} at a time. "
        f"At {MINUTES} minutes each, that costs an estimated {dollars(cost)}"
        + f", without {unpriced} whose price is not known" * bool(unpriced)
        + "."
    )
    spending = local_report(config, read_database(config.state_dir), time.time()).spending
    left = 0 if spending.unknown else spending.left
    if sum(one.extra or 0 for one in listing.usable) * MINUTES / 60 > max(0, left):
        raise Problem("the month's budget has no room for that")
    if not yes:
        click.confirm("Go on?", abort=True)
    try:
        failed = _prove(path, listing.usable)
    except KeyboardInterrupt:
        raise Problem("interrupted; the agent deletes the VMs") from None
    say(f"{len(listing.usable) - len(failed)} of {len(listing.usable)} passed. The agent deletes the VMs.")
    if any(trial.silent and "zones" in offering.differs_in for offering, trial in failed):
        say(
            "A VM in another zone that never registers most likely cannot find the controller in DNS. "
            f"To fix that, {GLOBAL_DNS}."
        )
    click.get_current_context().meta["failed"] = bool(failed)
