"""`make bench`: all of them, one after another, or those named."""

import os
import platform
from importlib import import_module
from pathlib import Path

import click

NAMES = ("failover", "traces", "scale", "storm", "replay", "htcondor", "startup")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--trace",
    "traces",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A file or a folder.",
)
def main(names: tuple[str, ...], traces: tuple[Path, ...]) -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or NAMES:
        print(f"\n## {name}\n", flush=True)
        import_module(f"lab.bench.{name}").run(*(traces if name == "traces" else ()))


main()
