"""Putting the hook in the Toolkit's Python: a copy of its folder, and a .pth that loads it for its scripts alone."""

import shlex
import shutil
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from capacity_circuit.errors import Problem
from circuit_agent.base.commands import Commands
from circuit_agent.base.files import write_whole

SOURCE = Path(__file__).with_name("capacity_circuit_hook")
# Its name in the Toolkit's Python. After a rollback, a folder of the same name would hide the single file of 0.3.0.
MODULE = f"{SOURCE.name}_package"
SCRIPTS = ("resume.py", "suspend.py", "slurmsync.py")
PTH = "zz-capacity-circuit.pth"  # Read last, since other such files may be what makes Google's client importable.

_LOAD = "try: import {module}.hook; {module}.hook.install({socket!r}, {version!r})\nexcept Exception: pass"
_LINE = "import sys; any(word.rpartition('/')[2] in {scripts!r} for word in sys.argv) and exec({load!r})\n"
_GREET = f"""import sys
hook = getattr(sys.modules.get("{MODULE}.hook"), "HOOK", None)
print(hook and hook.version, hook and hook.path, sep="\\n")
try: "new" in sys.argv and hook.ask(sys.modules["{MODULE}.messages"].Installed())
except Exception: pass
"""
_WHY_NOT = f"""import sys
try: import {MODULE}.hook
except Exception as error: print(sys.executable, "says", repr(error))
else: print(sys.executable, "does not read .pth files")
"""
_COMPILE = "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=1)"


def _sources() -> list[Path]:
    return sorted(SOURCE.glob("*.py"))


@cache
def version() -> str:
    """An agent talks only to the very hook that it was released with."""
    return sha256(b"".join(path.read_bytes() for path in _sources())).hexdigest()[:16]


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


def _delete_hook(folder: Path) -> None:
    (folder / PTH).unlink(missing_ok=True)
    for path in (*folder.glob(f"{SOURCE.name}*"), *folder.glob(f"__pycache__/{SOURCE.name}.*")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write_files(folder: Path, state_dir: Path) -> None:
    """A launch may start at any moment, so the .pth is there only while the hook is whole."""
    load = _LOAD.format(module=MODULE, socket=str(socket_path(state_dir)), version=version())
    try:
        _delete_hook(folder)
        (folder / MODULE).mkdir()
        (folder / MODULE).chmod(0o755)
        for source in _sources():
            write_whole(folder / MODULE / source.name, source.read_bytes(), 0o644)
        write_whole(folder / PTH, _LINE.format(load=load, scripts=SCRIPTS).encode(), 0o644)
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
    _ask_python(scripts, _COMPILE, str(folder / MODULE))
    return folder


def remove(scripts: Path) -> Path:
    folder = _site_packages(scripts)
    try:
        _delete_hook(folder)
    except OSError as error:
        raise Problem(f"cannot write in {folder}: {error.strerror}; run this as root") from None
    return folder


class Greeting(NamedTuple):
    """From the hook that resume.py would get, if there is one."""

    version: str = ""
    socket: str = ""  # Where it looks for the agent.


def greet(scripts: Path, *, new: bool = False) -> Greeting:
    """With `new`, the agent stops holding it against the hook that it missed some launches."""
    found, path = _ask_python(scripts, _GREET, "resume.py", "new" if new else "old").split("\n")[-3:-1]
    return Greeting() if found == "None" else Greeting(found, path)
