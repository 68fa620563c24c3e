"""The logs that `replay` and `report` are given."""

import time
from collections.abc import Callable, Iterator

import click

from capacity_circuit.errors import Problem
from capacity_circuit.events import Event
from capacity_circuit.history import Tally
from capacity_circuit.text import plain
from circuit_agent.base import output
from circuit_agent.replay.repeats import Repeats


def _sources(
    files: tuple[str, ...], project: str | None, since: int, warn: Callable[[str], None]
) -> list[Iterator[Event | Tally]]:
    from circuit_agent.replay.sources import from_file

    sources = [from_file(name, warn) for name in files]
    if project:
        from circuit_agent.replay.cloud_logging import from_project

        sources.append(from_project(project, time.time() - since, warn))
    return sources


def events(files: tuple[str, ...], project: str | None, since: int) -> Iterator[Event | Tally]:
    """Every event, with a count meanwhile. A bad input fails the command once the rest have been read."""
    from circuit_agent.replay.sources import Empty

    ctx, errors = click.get_current_context(), output.console(stderr=True)
    if not project and ctx.get_parameter_source("since") is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--since does not apply to files, which are read whole.")

    def warn(text: str) -> None:
        ctx.meta["skipped"] = True
        errors.print(plain(text), soft_wrap=True)

    sources = _sources(files, project, since, warn)
    number = empty = 0
    every, ending = (1000, "\r") if errors.is_terminal else (250_000, "\n")
    seen = Repeats()
    for source in sources:
        try:
            for event in seen.new(source):
                number += 1
                if number % every == 0:
                    click.echo(f"Read {number:,} events{ending}", err=True, nl=False)
                yield event
        except Empty:
            empty += 1
            if empty == len(sources):
                raise
        except Problem as problem:
            if source is sources[-1] and not number:
                raise
            warn(f"Error: {problem}")
            ctx.meta["failed"] = True
    yield from seen.held()
    if number >= every and errors.is_terminal:
        click.echo("\x1b[K", err=True, nl=False)
