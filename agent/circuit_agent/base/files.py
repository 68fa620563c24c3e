"""Files in the state folder."""

import os
from pathlib import Path


def for_the_agent(path: Path) -> None:
    """What root makes goes to the owner of its folder, who runs the agent."""
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def write_whole(path: Path, data: bytes, mode: int) -> None:
    """A reader sees the old file or the new one, and never more of it than `mode` allows."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        os.fchmod(file.fileno(), mode)
    for_the_agent(draft)
    draft.replace(path)


def set_aside(path: Path) -> Path:
    """A corrupt file is kept, in case someone wants what is left of it."""
    return path.rename(path.with_suffix(f".corrupt-{path.stat().st_mtime_ns}"))
