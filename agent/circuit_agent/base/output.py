"""Pieces of output that several commands share."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from capacity_circuit.text import plain

_COLOURS = {"open": "bold red", "half-open": "yellow", "closed": "green"}
_COLOURS |= {"out": "bold red", "recovering": "yellow", "available": "green"}


def console(*, stderr: bool = False) -> Console:
    """One that reads no markup in what it prints."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    made = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*(Text(plain(cell), _COLOURS.get(cell.partition(" for ")[0], "")) for cell in row))
    return made


def say(text: str, indent: str = "") -> None:
    """Wrapped on a terminal, and one line when piped."""
    width = min(100, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    click.echo(
        textwrap.fill(
            plain(text), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
    )
