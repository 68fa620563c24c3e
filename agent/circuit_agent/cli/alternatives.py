"""`alternatives`: what would be tried, in order, and what is ruled out."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import click

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from capacity_circuit.report import Row
from capacity_circuit.text import dollars, span
from circuit_agent.base.output import console, say, table
from circuit_agent.cli import options
from circuit_agent.config import Config, suggest
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.last_report import local_report
from circuit_agent.machines.prices import table_date
from circuit_agent.platforms.toolkit.discovery import alternatives_of, originals
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.snapshot import Settings


class Listing(NamedTuple):
    own: Nodeset
    price: float | None
    usable: list[Offering]
    ruled_out: list[Offering]  # Each with its fault.
    set_aside: dict[str, str]  # Why, by the name of one that is otherwise usable.
    proved: dict[str, float]  # By name, when a VM of each last registered, for `try` or for a job.


def listings(config: Config, nodeset: str | None) -> list[Listing]:
    if config.toolkit_config is None:
        raise Problem("only Cluster Toolkit's Slurm has alternatives, and the config has no toolkit_config")
    database, settings = read_database(config.state_dir), Settings()
    found, rows = originals(config, database), local_report(config, database, time.time()).rows
    if nodeset and all(one.own.name != nodeset for one in found):
        raise Problem(f"there is no nodeset {nodeset}; {suggest(nodeset, [one.own.name for one in found])}")
    with suppress(Problem):  # Before Slurm has started, the nodes' sizes are not checked.
        settings = Client(config.bin_dir).read(time.time()).settings
    listed = []
    for original in (one for one in found if nodeset in (None, one.own.name)):
        its = [
            one.model_copy(
                update={
                    "fault": one.fault
                    or misfit(one, original.own.names, settings, budgeted=bool(config.budget))
                }
            )
            for one in alternatives_of(original, config)
        ]
        usable, ruled_out = [one for one in its if not one.fault], [one for one in its if one.fault]
        listed.append(
            Listing(
                original.own, original.price(original.own), usable, ruled_out, _set_aside(rows), _proved(rows)
            )
        )
    return listed


def _set_aside(rows: list[Row]) -> dict[str, str]:
    everyone = (one for row in rows for one in row.alternatives)
    return {one.alternative.name: one.unused_because for one in everyone if one.set_aside}


def _proved(rows: list[Row]) -> dict[str, float]:
    return {
        found.alternative.name: found.worked_at
        for row in rows
        for found in row.alternatives
        if found.worked_at
    }


def _as_json(listing: Listing) -> dict[str, Any]:
    def described(vm: Nodeset, price: float | None) -> dict[str, Any]:
        return {
            "machine_type": vm.machine_type or None,
            "bought": vm.bought,
            "estimated_price": price and round(price, 4),
        }

    def alternative(one: Offering) -> dict[str, Any]:
        more = {"estimated_extra_price": one.extra, "derived": one.derived}
        return {"name": one.key.label, "zone": one.key.zone, **described(one, one.price), **more}

    return {
        "name": listing.own.name,
        "own_choice": {"zones": listing.own.zones, **described(listing.own, listing.price)},
        "alternatives": [
            alternative(one) | {"set_aside": listing.set_aside.get(one.name)} for one in listing.usable
        ],
        "ruled_out": [alternative(one) | {"reason": one.fault} for one in listing.ruled_out],
    }


def _rows(listing: Listing) -> Iterator[list[str]]:
    def money(amount: float | None) -> str:
        return "?" if amount is None else dollars(amount)

    own = listing.own
    bought = own.bought if own.machine_type else "?"  # Its template is read only once there are alternatives.
    yield ["own", ",".join(own.zones), own.machine_type or "?", bought, money(listing.price), "", "", ""]
    for number, one in enumerate(listing.usable, 1):
        terms = [
            f"after {span(one.after)}" * bool(one.after),
            f"at most {one.max_nodes}" * bool(one.max_nodes),
            "set aside" * (one.name in listing.set_aside),
        ]
        yield [
            str(number),
            one.key.zone,
            one.machine_type,
            one.bought,
            money(one.price),
            f"+{money(one.extra)}",
            f"{span(time.time() - listing.proved[one.name])} ago" if one.name in listing.proved else "never",
            ", ".join(filter(None, terms)),
        ]


def _show(listing: Listing, config: Config) -> None:
    say(f"Nodeset {listing.own.name}")
    console().print(
        table(("", "ZONE", "MACHINE", "BOUGHT", "AN HOUR", "EXTRA", "PROVED", ""), _rows(listing))
    )
    zones = defaultdict(list)
    for one in listing.ruled_out:
        zones[f"{one.machine_type} {one.bought}", one.fault].append(one.key.zone)
    if zones:
        say("Ruled out:")
    for (what, fault), some in zones.items():
        say(f"{what} in {', '.join(some)}: {fault}", "  ")
    derived = [one.machine_type for one in (*listing.usable, *listing.ruled_out) if one.derived]
    if "machines" in config.alternatives.allow and set(derived) == {listing.own.machine_type}:
        say("No other machine type of the region has the same GPUs, and as many cores and as much memory.")
    click.echo()


@click.command()
@click.argument("nodeset", required=False, shell_complete=options.nodeset_names)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.config_option
def alternatives(nodeset: str | None, as_json: bool) -> None:
    """List what would be tried when a nodeset has run out, in order, and what is ruled out.

    \b
    Example:
      sudo capacity-circuit alternatives a100
    """
    config = options.config_in_force()
    found = listings(config, nodeset)
    if as_json:
        click.echo(json.dumps({"prices_of": table_date(), "nodesets": list(map(_as_json, found))}, indent=2))
        return
    for listing in found:
        _show(listing, config)
    if not config.has_alternatives:
        say('The config allows none. Add [alternatives], with allow = ["zones", "machines", "on-demand"].')
        say("Those can cost more, so add [budget] too, with per_month = DOLLARS.")
    say(f"Prices are estimates, in US dollars: list prices of {table_date()}, and those in [prices].")
