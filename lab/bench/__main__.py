"""`make bench`: all of them, one after another, or those named."""

import os
import platform
from importlib import import_module
from multiprocessing import Process
from pathlib import Path

import click

NAMES = (
    "alternatives",
    "asking",
    "waiting",
    "failover",
    "traces",
    "zones",
    "spot",
    "scale",
    "regional",
    "storm",
    "history",
    "advice",
    "replay",
    "htcondor",
    "commands",
)
OVER_TRACES = ("traces", "zones", "spot")


def _run(name: str, arguments: tuple[Path, ...]) -> None:
    import_module(f"lab.bench.{name}").run(*arguments)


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
        # In a process of its own, since a command's peak memory starts at its parent's.
        process = Process(target=_run, args=(name, traces if name in OVER_TRACES else ()))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"The benchmark {name} failed.")


if __name__ == "__main__":
    main()
