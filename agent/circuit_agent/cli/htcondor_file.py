"""`htcondor-file`: files for a pool's other machines."""

from importlib.resources import files

import click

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
