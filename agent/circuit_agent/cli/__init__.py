"""The command line. Each command has a module, which is imported only to run it, so that it starts quickly."""

import gc
from functools import cache
from importlib import import_module

import click

from circuit_agent.cli import options

# By command, its module and its function.
COMMANDS = {
    "agent": ("agent", "agent"),
    "alternatives": ("alternatives", "alternatives"),
    "close": ("override", "close_circuit"),
    "costs": ("costs", "costs"),
    "dead-letters": ("dead_letters", "dead_letters"),
    "doctor": ("doctor", "doctor"),
    "hook": ("hook", "hook"),
    "htcondor-file": ("htcondor_file", "htcondor_file"),
    "init": ("init", "init"),
    "open": ("override", "open_circuit"),
    "pools": ("pools", "pools"),
    "release": ("release", "release"),
    "replay": ("replay", "replay"),
    "report": ("report", "report"),
    "set-spent": ("costs", "set_spent"),
    "status": ("status", "status"),
    "try": ("try_out", "try_out"),
    "why": ("why", "why"),
}


@cache
def _imported(name: str) -> click.Command:
    module, function = COMMANDS[name]
    command: click.Command = getattr(import_module(f"{__name__}.{module}"), function)
    gc.freeze()  # Or collecting what was imported, at exit, takes nearly a third of a short command's time.
    return command


class _LazyCommands(options.CommandGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a mistyped name, click needs every command to suggest one.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            self.add_command(_imported(name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="capacity-circuit")
@options.config_option
def main() -> None:
    """Move jobs off Compute Engine capacity that has run out, and back when it returns.

    \b
    Examples:
      capacity-circuit replay resume.log    what would it have done?
      capacity-circuit status               what is out, and who waits?
      capacity-circuit why 1234             why does my job wait?

    \b
    Shell completion (or zsh_source, or fish_source):
      eval "$(_CAPACITY_CIRCUIT_COMPLETE=bash_source capacity-circuit)"

    \b
    Exit codes:
      0  success
      1  an error, which is explained in one line
      2  the command was mistyped
    \b
      doctor exits with 1 for warnings, and 2 for errors.
    """
