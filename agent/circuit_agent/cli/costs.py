"""`costs` and `set-spent`: what alternatives have cost, and for whom."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Mapping

import click
from rich.table import Table

from capacity_circuit.errors import Problem
from capacity_circuit.text import dollars, iso, month, month_bounds, when
from circuit_agent.base.explain import SPENDING_UNKNOWN
from circuit_agent.base.output import console, say, table
from circuit_agent.cli import options
from circuit_agent.daemon.database import read_database
from circuit_agent.slurm.ledger.books import read_costs
from circuit_agent.slurm.ledger.records import Payer
from circuit_agent.slurm.ledger.recovery import Statement

# Slurm allows no brackets in a name.
IDLE, UNRECORDED, NO_ACCOUNT = "(idle)", "(not recorded)", "(no account)"


def _row_of(payer: Payer, by: str) -> str:
    if name := str(getattr(payer, by)):
        return name
    if payer.job:
        return NO_ACCOUNT
    return IDLE if payer.nodeset else UNRECORDED


def by_row(by_payer: Mapping[Payer, float], by: str) -> dict[str, int]:
    amounts = defaultdict[str, float](float)
    for payer, amount in by_payer.items():
        amounts[_row_of(payer, by)] += amount
    return in_cents(amounts)


def in_cents(amounts: Mapping[str, float]) -> dict[str, int]:
    """The largest first. They are rounded so that they add up to their rounded total."""
    cents, exact, given = {}, 0.0, 0
    for name in sorted(amounts, key=lambda name: (-amounts[name], name)):
        exact += amounts[name]
        cents[name] = round(100 * round(round(exact, 4), 2)) - given
        given += cents[name]
    return cents


@click.command()
@click.option(
    "--by",
    type=click.Choice(["account", "user", "nodeset", "job"], case_sensitive=False),
    default="account",
    show_default=True,
)
@click.option(
    "--since", callback=options.duration, help="Such as 30d, to the hour. [default: this month, in UTC]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.config_option
def costs(by: str, since: int, as_json: bool) -> None:
    """Show what alternatives have cost above the nodesets' own choices, and for whom.

    \b
    Example:
      capacity-circuit costs --by user --since 7d
    """
    config, now = options.config_in_force(), time.time()
    start = (now - since) // 3600 * 3600 if since else month_bounds(now)[0]
    try:
        by_payer = read_costs(config.state_dir, start)
    except PermissionError:
        raise Problem(
            "Slurm's PrivateData hides other people's jobs, so only root and the agent's user may see this."
            " `status` has the total, and each job's AdminComment has its own rate"
        ) from None
    cents, report = by_row(by_payer, by), read_database(config.state_dir).last_report(config.cluster)
    total, unknown = sum(cents.values()) / 100, bool(report and report.spending.unknown)
    if as_json:
        rows = [{"name": name, "estimated_extra_dollars": amount / 100} for name, amount in cents.items()]
        click.echo(
            json.dumps(
                {"since": iso(start), "by": by, "rows": rows, "total": total, "unknown": unknown}, indent=2
            )
        )
        return
    show(by, cents, start, config.budget.accounts if config.budget and by == "account" and not since else {})
    if unknown:
        say(SPENDING_UNKNOWN)


def show(by: str, cents: Mapping[str, int], start: float, limits: Mapping[str, float]) -> None:
    if cents:
        console().print(_table(by, cents, limits))
    total = dollars(sum(cents.values()) / 100)
    say(f"Since {when(start)}, alternatives have cost an estimated {total} above the nodesets' own choices.")


def _table(by: str, cents: Mapping[str, int], limits: Mapping[str, float]) -> Table:
    rows = [[name, dollars(amount / 100)] for name, amount in cents.items()]
    if not limits:
        return table((by.upper(), "EXTRA"), rows)
    return table(
        (by.upper(), "EXTRA", "BUDGET"),
        ([*row, dollars(limits[row[0]]) if row[0] in limits else "-"] for row in rows),
    )


def _amount(_: click.Context, __: click.Parameter, text: str) -> float:
    if not re.fullmatch(r"\$?(\d{1,9}|\d{1,3}(,\d{3}){1,2})(\.\d*)?", text.strip(), re.ASCII):
        raise click.BadParameter("write a number of dollars, like 120.50")
    return float(text.strip().lstrip("$").replace(",", ""))


@click.command("set-spent")
@click.argument("amount", metavar="DOLLARS", callback=_amount)
@options.config_option
def set_spent(amount: float) -> None:
    """Say what alternatives have cost so far this month, after the agent's own record has been lost.

    It never lowers what the agent has counted.

    \b
    Example:
      sudo capacity-circuit set-spent 120.50
    """
    config = options.config_in_force()
    try:
        Statement(month=month(time.time()), spent=amount).save(config.state_dir)
    except PermissionError:
        raise Problem(
            f"only root and the agent's own user can do this: you cannot write to {config.state_dir}"
        ) from None
    say(f"From the agent's next pass, this month's spending counts as at least {dollars(amount)}.")
