"""`try`: boot each of a nodeset's alternatives once. The agent does it, and this shows its progress."""

import json
import socket
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from capacity_circuit.offering import Offering
from capacity_circuit.text import count
from circuit_agent.base.explain import dollars
from circuit_agent.base.merge import Json
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.cli.alternatives import listings
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import local_report
from circuit_agent.platforms.toolkit.hook import installing
from circuit_agent.slurm.doctor.launches import GLOBAL_DNS
from circuit_agent.slurm.launches.trials import NEVER_REGISTERED

AT_ONCE = 2  # VMs. More would take quota from jobs.
MINUTES = 10  # For which each VM is taken to be paid.
UNKNOWN_FOR = 60  # Seconds for which the agent may not know an alternative, as after an edit of the config.


def _ask(path: Path, trials: dict[str, str]) -> Json:
    message = {"hook": installing.version(), "time": time.time(), "trials": trials}
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(30)
            agent.connect(str(path))
            agent.sendall(json.dumps(message).encode() + b"\n")
            return dict(json.loads(agent.makefile("rb").readline()))
    except PermissionError:
        raise Problem("only root and the agent's own user may do this") from None
    except (OSError, ValueError, TypeError):
        raise Problem("the agent does not answer; it has to be running") from None


def _prove(path: Path, offerings: Sequence[Offering]) -> list[tuple[Offering, str]]:
    """Returns those that failed, and why."""
    pending, failed, shown, known_at = (
        {uuid.uuid4().hex: one for one in offerings},
        [],
        dict[str, str](),
        time.monotonic(),
    )
    while pending:
        current = dict(list(pending.items())[:AT_ONCE])
        news = _ask(path, {name: one.name for name, one in current.items()})
        if news.keys() == current.keys():
            known_at = time.monotonic()
        elif time.monotonic() - known_at > UNKNOWN_FOR:
            raise Problem("the agent has other alternatives than this config; see: capacity-circuit status")
        for name, trial in news.items():
            verdict = {True: "PASSED: ", False: "FAILED: ", None: ""}[trial["passed"]]
            line = f"{current[name].key.label}{' on ' * bool(trial['node'])}{trial['node']}: {verdict}{trial['progress']}"
            if shown.get(name) != line and not (trial["node"] and trial["progress"].startswith("waiting")):
                say(line)
                shown[name] = line
            if verdict:
                del pending[name]
                failed += [] if trial["passed"] else [(current[name], trial["progress"])]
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
    left = local_report(config, read_database(config.state_dir), time.time()).spending.left
    if sum(one.extra or 0 for one in listing.usable) * MINUTES / 60 > max(0, left):
        raise Problem("the month's budget has no room for that")
    if not yes:
        click.confirm("Go on?", abort=True)
    try:
        failed = _prove(path, listing.usable)
    except KeyboardInterrupt:
        raise Problem("interrupted; the agent deletes the VMs") from None
    say(f"{len(listing.usable) - len(failed)} of {len(listing.usable)} passed. The agent deletes the VMs.")
    if any(why == NEVER_REGISTERED and "zones" in one.differs_in for one, why in failed):
        say(
            "A VM in another zone that never registers most likely cannot find the controller in DNS. "
            f"To mend that, {GLOBAL_DNS}."
        )
    click.get_current_context().meta["failed"] = bool(failed)
