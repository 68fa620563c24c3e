"""`dead-letters`: messages that the functions could not store."""

import click

from capacity_circuit.text import count, plain, when
from circuit_agent.cli import options


@click.command("dead-letters")
@click.option("--resend", is_flag=True, help="Send each again, and remove it.")
@click.option("--project", required=True, help="The project that Terraform deployed to.")
@options.prefix_option
def dead_letters(resend: bool, project: str, prefix: str) -> None:
    """List the messages that the functions could not store. Run it with your own Google credentials.

    \b
    Example:
      capacity-circuit dead-letters --project my-project --resend
    """
    from circuit_agent.cloud.dead_letters import dead_letters

    number = 0
    for letter in dead_letters(project, prefix, resend=resend):
        click.echo(
            plain(f"{when(letter.published)}  {letter.topic}  {letter.data[:2000].decode(errors='replace')}")
        )
        number += 1
    click.echo(f"{count(number, 'dead letter')}{' sent again' if resend else ''}.")
