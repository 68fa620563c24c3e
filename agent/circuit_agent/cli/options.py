"""What the commands share: the config, durations, and how a problem is told."""

import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import cast

import click

from capacity_circuit.errors import Problem
from capacity_circuit.store import Store
from capacity_circuit.text import plain
from circuit_agent.base import paths
from circuit_agent.base.durations import parse_duration
from circuit_agent.config import Config, load
from circuit_agent.last_good import last_good
from circuit_agent.platforms.toolkit.config_yaml import use_its_credentials


@contextmanager
def gcp_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("google", "grpc"):
            raise
        raise Problem(
            "this needs Google's clients: install the package with its [gcp] extra, as in pip install '.[gcp]'"
        ) from None


class CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # For an ASCII terminal.
        try:
            with gcp_extra():
                super().invoke(ctx)
            sys.stdout.flush()
        except Problem as problem:
            raise click.ClickException(plain(str(problem))) from None
        except BrokenPipeError:
            raise  # Click ends quietly.
        except OSError as error:
            raise click.ClickException(plain(str(error))) from None
        if ctx.meta.get("failed"):  # It has said why, and done what it could.
            ctx.exit(1)


def _note_path(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    # It may come before the command or after it, and either outranks the variable.
    typed = ctx.get_parameter_source("config") is click.core.ParameterSource.COMMANDLINE
    if path and (typed or "config" not in ctx.meta):
        ctx.meta["config"], ctx.meta["config typed"] = path, typed


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    envvar=paths.CONFIG_VARIABLE,
    show_envvar=True,
    expose_value=False,
    callback=_note_path,
    help=f"The config file. [default: {paths.CONFIG}]",
)


def config_path() -> Path:
    return Path(click.get_current_context().meta.get("config", paths.CONFIG))


def config() -> Config:
    return _with_credentials(load(config_path()))


def _with_credentials(config: Config) -> Config:
    if config.toolkit_config:
        use_its_credentials(config.toolkit_config)
    return config


def config_in_force() -> Config:
    """If the file has been broken since the agent read it, or is closed to this user, the one that the agent has."""
    try:
        return config()
    except Problem as problem:
        if (good := last_good(config_path())) is None:
            raise
        if os.access(config_path(), os.R_OK):
            click.echo(f"Warning: {plain(str(problem))}; going by the agent's last good config", err=True)
        return _with_credentials(good)


def optional_config() -> Config | None:
    path = config_path()
    typed = click.get_current_context().meta.get("config typed")
    return config_in_force() if typed or os.access(path, os.R_OK) else last_good(path)


def duration(_: click.Context, __: click.Parameter, text: str | None) -> int:
    """A callback that turns 1h30m into seconds."""
    try:
        return 0 if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


prefix_option = click.option(
    "--prefix", default="capacity-circuit", show_default=True, help="Terraform's prefix."
)


def nodeset_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    """For shell completion."""
    from circuit_agent.daemon.database import read_database
    from circuit_agent.daemon.last_report import local_report

    with suppress(Problem):
        config = last_good(path := ctx.meta.get("config", paths.CONFIG)) or load(path)
        rows = local_report(config, read_database(config.state_dir), time.time()).rows
        return [row.nodeset.name for row in rows if row.nodeset.name.startswith(start)]
    return []


def cloud_store(config: Config) -> AbstractContextManager[Store]:
    """For `--all`."""
    if config.cloud is None:
        raise Problem("--all reads the fleet from Firestore, and the config has no [cloud] section")
    from circuit_agent.cloud.clients import firestore

    return firestore(config.cloud)
