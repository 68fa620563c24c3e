"""The command line. Each command imports what it needs, so that `status` starts quickly."""

import click

from circuit_agent.cli import control, look, run, setup
from circuit_agent.cli.options import Group, config_option


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="capacity-circuit")
@config_option
def main() -> None:
    """Move jobs off Compute Engine capacity that has run out, and back when it returns.

    \b
    Examples:
      capacity-circuit replay resume.log    what would it have done?
      capacity-circuit status               which circuits are open?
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


for command in (*control.COMMANDS, *look.COMMANDS, *run.COMMANDS, *setup.COMMANDS):
    main.add_command(command)
