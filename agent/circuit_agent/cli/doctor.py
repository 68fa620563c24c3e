"""`doctor`: the checks that do not depend on the scheduler."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

import click

from capacity_circuit.errors import Problem
from circuit_agent.base.fault import Check, Fault
from circuit_agent.base.instance_templates import reading
from circuit_agent.base.output import say
from circuit_agent.cli import options
from circuit_agent.cli.cloud_drill import cloud_drill
from circuit_agent.cloud.trust import account_faults
from circuit_agent.config import Config
from circuit_agent.daemon.build import scheduler_for
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import health, local_report
from circuit_agent.last_good import KEPT, last_good
from circuit_agent.notify.news import envelope
from circuit_agent.notify.receivers import receivers, secret_url
from circuit_agent.platforms.toolkit.discovery import (
    MarketNotes,
    discover,
    originals,
    unknown_names,
    unknown_prices,
)


def _notifications(config: Config, send_test: bool) -> Iterator[Fault]:
    senders, path = receivers(config.notify), options.config_path()
    for secret in [path] * bool(config.notify.webhook) + list(filter(None, [config.notify.webhook_file])):
        if os.access(secret, os.R_OK) and secret.stat().st_mode & 0o004:
            fix = f"Give it to the agent's group, and run: chmod o= {secret}"
            yield Fault("notify", f"Every user can read the webhook's URL in {secret}.", fix)
    if send_test and not senders:
        yield Fault("notify", "There is nobody to notify.", "Add a webhook or a command to [notify].")
    text = f"Cluster {config.cluster}: this is a test of capacity-circuit's notifications."
    for name, send in senders.items():
        try:
            if send_test:
                send(envelope(config.cluster, text, [], time.time()))
                click.echo(f"Sent a test to notify.{name}.")
            elif name == "webhook_file" and config.notify.webhook_file:
                secret_url(config.notify.webhook_file)
        except Problem as problem:
            yield Fault(
                "notify", f"notify.{name} does not work: {problem}.", "Correct it in [notify].", fatal=True
            )


def _examine(config: Config, patience: float, send_test: bool) -> Iterator[Fault]:
    yield from _notifications(config, send_test)
    for warning in config.warnings():
        yield Fault("config", f"{warning}.", "Remove it from the config.")
    try:
        yield from _agent_and_scheduler(config, time.time())
    except Problem as problem:
        yield Fault("read", f"{problem}.", "Put that right, and run doctor again.", fatal=True)
    if config.cloud:
        from circuit_agent.cloud.round_trip import round_trip

        with (
            suppress(Problem),
            reading("the controller's account") as compute,
        ):  # The round trip says what is wrong.
            templates = {
                one.own.name: one.template for one in originals(config, read_database(config.state_dir))
            }
            yield from account_faults(compute.own_account(), templates)
        try:
            round_trip(config.cloud, config.cluster, patience)
        except Problem as problem:
            text = f"The round trip from the topic to Firestore failed: {problem}."
            fix = "Compare [cloud] with Terraform's agent_config output, and read the reports function's log."
            yield Fault("cloud", text, fix, fatal=True)


def _agent_and_scheduler(config: Config, now: float) -> Iterator[Fault]:
    database = read_database(config.state_dir)
    report = local_report(config, database, now)
    if not report.healthy(now):
        fix = "See whether it is running, and read its log: systemctl status capacity-circuit"
        yield Fault("agent", f"The agent {health(report, now)}.", fix, fatal=bool(report.time))
    if unhooked := [row.nodeset.name for row in report.rows if row.unhooked]:
        names = ", ".join(unhooked[:10])
        text = f"Slurm launched nodes of {names} that the hook never saw, so exclusion is all they have."
        fix = "Run: sudo capacity-circuit hook install. It covers the Toolkit's resume.py, but no instance group or TPU."
        yield Fault("resume", text, fix)
    for one in (one for row in report.rows for one in row.alternatives if one.set_aside):
        text = f"Alternative {one.alternative.key.label} of {one.alternative.of} is {one.unused_because}"
        yield Fault(
            "alternatives", text, f"Put that right, and run: sudo capacity-circuit try {one.alternative.of}"
        )
    nodesets = discover(config, database, fetch=True)
    for complaint in unknown_names(config, nodesets):
        yield Fault("config", complaint, "Correct the name, or remove its table.", fatal=True)
    for complaint in unknown_prices(config, nodesets, database.recall(MarketNotes).market):
        yield Fault("config", complaint, "Correct the name, or remove its line.", fatal=True)
    if not nodesets:
        fix = "Add some; see: capacity-circuit init --print"
        yield Fault("config", "The config has no nodeset.", fix, fatal=True)
    yield from scheduler_for(config, database).examine(nodesets, now)


@click.command()
@click.option(
    "--ignore",
    multiple=True,
    metavar="CHECK",
    type=click.Choice(get_args(Check)),
    help="Leave out a check, by the name in its brackets.",
)
@click.option("--wait", callback=options.duration, help="For the cloud. [default: 60s, or 5m for the drill]")
@click.option("--notify", is_flag=True, help="Also send a test to each receiver in [notify].")
@click.option(
    "--cloud-drill",
    "drill",
    is_flag=True,
    help="Instead, follow a launch that Google refuses all the way to Firestore.",
)
@click.option("--yes", is_flag=True, help="Do not ask before the drill.")
@click.option(
    "--save-entry", type=click.Path(path_type=Path), help="Keep the drill's audit entry, for a bug report."
)
@options.config_option
def doctor(
    ignore: tuple[str, ...], wait: int, *, notify: bool, drill: bool, yes: bool, save_entry: Path | None
) -> None:
    """Check the set-up. Exits with 0 if all is well, 1 for warnings, and 2 for errors.

    \b
    Examples:
      capacity-circuit doctor --ignore fallback
      capacity-circuit doctor --cloud-drill --save-entry entry.json
    """
    if (yes or save_entry) and not drill:
        raise click.UsageError("--yes and --save-entry go with --cloud-drill.")
    observing = False
    try:
        with options.gcp_extra():
            config = options.config()
            observing = config.observe_only
            found = (
                cloud_drill(config, wait or 300, save_entry, agreed=yes)
                if drill
                else _examine(config, wait or 60, notify)
            )
            faults = [fault for fault in found if fault.check not in ignore]
    except Problem as problem:
        text = f"{problem}; {KEPT}" if not drill and last_good(options.config_path()) else str(problem)
        faults = [Fault("config", text, "Put that right, and run doctor again.", fatal=True)]
    for fault in faults:
        say(f"{'ERROR' if fault.fatal else 'WARNING'} [{fault.check}] {fault.text}")
        say(f"Fix: {fault.fix}", "  ")
    if sys.stdout.isatty():
        if not faults:
            click.echo("All is well.")
        if observing:  # No fault, but whoever has just lost a job to a stockout is looking for this.
            say("The config has observe_only, so the agent saves no job. Remove that line to let it act.")
    sys.exit(max((2 if fault.fatal else 1 for fault in faults), default=0))
