"""`pools`: where capacity is now, as the cloud knows it. It needs no config and no cluster."""

import json
import time

import click

from capacity_circuit.pools import pool_states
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
        found = [one._asdict() | {"since": iso(one.since), "seen_by": one.seen_by or None} for one in states]
        click.echo(json.dumps({"pools": found}, indent=2))
    elif states:
        rows = (
            [one.pool, one.state, span(now - one.since) if one.since else "-", one.seen_by or "-"]
            for one in states
        )
        console().print(table(("POOL", "STATE", "FOR", "SEEN BY"), rows))
    else:
        click.echo("No pool is known yet: no cluster has reported one, and no launch has met a stockout.")
