"""Putting the hook in the Toolkit's Python: a copy of its file, and a .pth that loads it for its scripts alone."""

import shlex
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from capacity_circuit.errors import Problem
from circuit_agent.base.commands import Commands
from circuit_agent.base.files import write_whole

MODULE = "capacity_circuit_hook"
SOURCE = Path(__file__).with_name(f"{MODULE}.py")
SCRIPTS = ("resume.py", "suspend.py", "slurmsync.py")
PTH = "zz-capacity-circuit.pth"  # Read last, since other such files may be what makes Google's client importable.

_LOAD = (
    "try: import {module}; {module}.HOOK = {module}.install({socket!r}, {version!r})\nexcept Exception: pass"
)
_LINE = "import sys; any(word.rpartition('/')[2] in {scripts!r} for word in sys.argv) and exec({load!r})\n"
_GREET = f"""import sys
hook = getattr(sys.modules.get("{MODULE}"), "HOOK", None)
print(hook and hook.version, hook and hook.path, sep="\\n")
try: "new" in sys.argv and hook.ask(installed=True)
except Exception: pass
"""
_WHY_NOT = f"""import sys
try: import {MODULE}
except Exception as error: print(sys.executable, "says", repr(error))
else: print(sys.executable, "does not read .pth files")
"""


@cache
def version() -> str:
    """An agent talks only to the very hook that it was released with."""
    return sha256(SOURCE.read_bytes()).hexdigest()[:16]


def socket_path(state_dir: Path) -> Path:
    return state_dir.absolute() / "launches" / "agent.sock"


def _ask_python(scripts: Path, code: str, *arguments: str) -> str:
    script = scripts.absolute() / "resume.py"
    try:
        with script.open(errors="replace") as file:
            first = file.readline(1000)
        python = shlex.split(first[2:]) if first.startswith("#!") else []
    except (OSError, ValueError) as error:
        raise Problem(f"cannot read {script}: {getattr(error, 'strerror', error)}") from None
    if not python:
        raise Problem(f"the first line of {script} does not name its Python")
    # Root's own folder may be closed to Slurm's user, and nothing in it must be imported.
    return Commands(cwd=Path("/"))(*python, "-c", code, *arguments)


def _site_packages(scripts: Path) -> Path:
    return Path(_ask_python(scripts, "import sysconfig; print(sysconfig.get_path('purelib'))").strip())


def write_files(folder: Path, state_dir: Path) -> None:
    """A launch may start at any moment, so each file appears whole."""
    load = _LOAD.format(module=MODULE, socket=str(socket_path(state_dir)), version=version())
    try:
        for name, text in (
            (SOURCE.name, SOURCE.read_text()),
            (PTH, _LINE.format(load=load, scripts=SCRIPTS)),
        ):
            write_whole(folder / name, text.encode(), 0o644)
    except OSError as error:
        raise Problem(f"cannot write in {folder}: {error.strerror}; run this as root") from None


def install(scripts: Path, state_dir: Path) -> Path:
    """Returns the folder."""
    folder = _site_packages(scripts)
    write_files(folder, state_dir)
    if greet(scripts, new=True).version != version():
        cause = _ask_python(scripts, _WHY_NOT).strip()
        remove(scripts)
        raise Problem(f"the Toolkit's Python cannot load the hook, so it was taken out again: {cause}")
    # Slurm's user may not write there, and would compile it for every launch.
    _ask_python(scripts, "import py_compile, sys; py_compile.compile(sys.argv[1])", str(folder / SOURCE.name))
    return folder


def remove(scripts: Path) -> Path:
    folder = _site_packages(scripts)
    try:
        for path in (folder / PTH, folder / SOURCE.name, *folder.glob(f"__pycache__/{MODULE}.*")):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise Problem(f"cannot write in {folder}: {error.strerror}; run this as root") from None
    return folder


class Greeting(NamedTuple):
    """From the hook that resume.py would get, if there is one."""

    version: str = ""
    socket: str = ""  # Where it looks for the agent.


def greet(scripts: Path, *, new: bool = False) -> Greeting:
    """With `new`, the agent stops holding it against the hook that it missed some launches."""
    found, path = _ask_python(scripts, _GREET, "resume.py", *["new"] * new).split("\n")[-3:-1]
    return Greeting() if found == "None" else Greeting(found, path)
