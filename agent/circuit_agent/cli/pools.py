"""`pools`: where capacity is now, as the cloud knows it. It needs no config and no cluster."""

import json
import time

import click

from capacity_circuit.pools import PoolState, pool_states
from capacity_circuit.text import iso, span
from circuit_agent.base.output import console, table
from circuit_agent.cli import options
from circuit_agent.config import Cloud


@click.command()
@click.option("--project", required=True, help="The project that Terraform deployed to.")
@options.prefix_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def pools(project: str, prefix: str, as_json: bool) -> None:
    """Show which pools have run out, whoever met that. Any of Terraform's `readers` can run it.

    \b
    Example:
      capacity-circuit pools --project my-project
    """
    from circuit_agent.cloud.clients import firestore

    with firestore(Cloud(project=project, database=prefix, topic="")) as store:
        now = time.time()
        states = pool_states(store.circuits(), store.reports().values(), now)
    if as_json:
        click.echo(json.dumps({"pools": [_as_json(state) for state in states]}, indent=2))
    elif states:
        headings = ("POOL", "STATE", "LAST WORKED", "LAST FAILED", "ROOM IN")
        terminal = console()
        terminal.width = terminal.width if terminal.is_terminal else 200  # In a pipe, a row stays one line.
        terminal.print(table(headings, (_cells(state, now) for state in states)))
    else:
        click.echo("No pool is known yet: no cluster has reported one, and no launch has met a stockout.")


def _as_json(state: PoolState) -> dict[str, object]:
    times = {name: iso(getattr(state, name)) for name in ("since", "last_worked", "last_failed")}
    return {name: None if value == "" else value for name, value in state._asdict().items()} | times


def _cells(state: PoolState, now: float) -> list[str]:
    def ago(time: float | None, by: str) -> str:
        return f"{span(now - time)} ago, {by}" if time else "-"

    return [
        state.pool,
        f"{state.state} for {span(now - state.since)}" if state.since else state.state,
        ago(state.last_worked, state.worked_for),
        ago(state.last_failed, state.failed_for),
        ", ".join(state.zones_with_room) or "-",
    ]
