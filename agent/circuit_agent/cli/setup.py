"""The commands for setting it up, and keeping it up."""

import time
from importlib.resources import files
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from capacity_circuit.text import count, plain, when
from circuit_agent.cli import options

prefix_option = click.option(
    "--prefix", default="capacity-circuit", show_default=True, help="Terraform's prefix."
)


@click.command()
@click.option(
    "--toolkit-config",
    type=click.Path(path_type=Path),
    help="[default: /slurm/scripts/config.yaml, if it exists]",
)
@click.option("--project", help="For HTCondor: the project of its instance groups.")
@click.option("--cloud-project", help="The project that Terraform deployed to. Adds the [cloud] section.")
@prefix_option
@click.option("--print", "only_print", is_flag=True, help="Print the config instead of writing it.")
@options.config_option
def init(
    toolkit_config: Path | None, project: str | None, cloud_project: str | None, prefix: str, only_print: bool
) -> None:
    """Write a first config, from Cluster Toolkit's or from the scheduler alone. Never overwrites one.

    \b
    Example:
      sudo capacity-circuit init --cloud-project my-project
    """
    from circuit_agent import starter, toolkit
    from circuit_agent.assembly import installed_scheduler
    from circuit_agent.slurm.survey import survey

    path = options.config_path()
    if path.exists() and not only_print:
        raise Problem(f"{path} exists already; move it away, or use --print")
    if toolkit_config or toolkit.DEFAULT_PATH.exists():
        keys, body, warning = starter.from_toolkit(toolkit_config or toolkit.DEFAULT_PATH)
    elif installed_scheduler() == "htcondor":
        if not project:
            raise click.UsageError("For HTCondor, name the project of its instance groups with --project.")
        from circuit_agent.htcondor.survey import survey as survey_pool

        keys, body, warning = starter.from_scheduler(*survey_pool(project))
    else:
        keys, body, warning = starter.from_scheduler(*survey(time.time()))
    text = starter.render(keys, body, cloud_project, prefix)
    if warning:
        click.echo(f"Warning: {plain(warning)}", err=True)
    if only_print:
        click.echo(text, nl=False)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}; run this as root, or pass --config") from None
    click.echo(f"Wrote {path}. Read it, and then try: capacity-circuit agent --once --dry-run")


@click.command("dead-letters")
@click.option("--resend", is_flag=True, help="Send each again, and remove it.")
@click.option("--project", required=True, help="The project that Terraform deployed to.")
@prefix_option
def dead_letters(resend: bool, project: str, prefix: str) -> None:
    """List the messages that the functions could not store. Run it with your own Google credentials.

    \b
    Example:
      capacity-circuit dead-letters --project my-project --resend
    """
    from circuit_agent.dead_letters import dead_letters

    number = 0
    for letter in dead_letters(project, prefix, resend=resend):
        click.echo(
            plain(f"{when(letter.published)}  {letter.topic}  {letter.data[:2000].decode(errors='replace')}")
        )
        number += 1
    click.echo(f"{count(number, 'dead letter')}{' sent again' if resend else ''}.")


_FILES = {"linux-shutdown": ".sh", "windows-shutdown": ".ps1", "retry-transform": ".conf"}
# STATUS_DLL_INIT_FAILED, STATUS_DLL_INIT_FAILED_LOGOFF and DBG_TERMINATE_PROCESS.
_WINDOWS_CODES = ("0xC0000142", "0xC000026B", "0x40010004")


def _exit_codes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    """As HTCondor has them: signed, in 32 bits."""
    try:
        return [(int(text, 0) + 2**31) % 2**32 - 2**31 for text in texts]
    except ValueError:
        raise click.BadParameter("write each code like 42 or 0xC0000142") from None


@click.command("htcondor-file")
@click.argument("name", type=click.Choice(list(_FILES)))
@click.option(
    "--retries", default=3, show_default=True, type=click.IntRange(1, 100), help="For retry-transform."
)
@click.option(
    "--code",
    "codes",
    multiple=True,
    default=_WINDOWS_CODES,
    show_default=True,
    callback=_exit_codes,
    help="An exit code to retry.",
)
def htcondor_file(name: str, retries: int, codes: list[int]) -> None:
    """Print an execute point's shutdown script, or the job transform that retries Windows' shutdown codes.

    \b
    Example:
      capacity-circuit htcondor-file retry-transform > /etc/condor/config.d/90-retry
    """
    text = files("circuit_agent.htcondor").joinpath("files", name + _FILES[name]).read_text()
    click.echo(
        text.replace("@CODES@", ", ".join(map(str, codes))).replace("@RETRIES@", str(retries)), nl=False
    )


COMMANDS = (init, dead_letters, htcondor_file)
