"""The command line. Each command imports what it needs, so that `status` starts quickly."""

import click

from circuit_agent.cli import look, run, setup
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

    \b
    Exit codes:
      0  success
      1  an error, which is explained in one line
      2  the command was mistyped
    """


for module in (run, look, setup):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            main.add_command(command)
