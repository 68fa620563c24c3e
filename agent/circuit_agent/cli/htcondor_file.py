"""`htcondor-file`: files for a pool's machines."""

from importlib.resources import files

import click

from circuit_agent.cli import options
from circuit_agent.htcondor.sizing.autoscaler import Autoscaler

_FILES = {
    "linux-shutdown": ".sh",
    "windows-shutdown": ".ps1",
    "retry-transform": ".conf",
    "autoscaler-guard": ".conf",
}
# STATUS_DLL_INIT_FAILED, STATUS_DLL_INIT_FAILED_LOGOFF and DBG_TERMINATE_PROCESS.
_WINDOWS_CODES = ("0xC0000142", "0xC000026B", "0x40010004")
_IN_A_UNIT = str.maketrans({"%": "%%", "$": "$$", '"': '\\"', "\\": "\\\\", "\n": "\\n"})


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
@options.config_option
def htcondor_file(name: str, retries: int, codes: list[int]) -> None:
    """Print an execute point's shutdown script, or a file for the access point.

    retry-transform runs a job again after one of Windows' shutdown codes. autoscaler-guard makes
    Cluster Toolkit's autoscaler stand aside while the agent sizes a group.

    \b
    Example:
      capacity-circuit htcondor-file retry-transform > /etc/condor/config.d/90-retry
    """
    text = files("circuit_agent.htcondor").joinpath("files", name + _FILES[name]).read_text()
    if name == "autoscaler-guard":
        claims = str(Autoscaler(options.config().state_dir).claims)
        text = text.replace("@CLAIMS@", claims.translate(_IN_A_UNIT))
    click.echo(
        text.replace("@CODES@", ", ".join(map(str, codes))).replace("@RETRIES@", str(retries)), nl=False
    )
