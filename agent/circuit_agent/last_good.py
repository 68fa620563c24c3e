"""The last config that the agent accepted: for when the file is broken, and for users who may not read it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from capacity_circuit.errors import Problem
from circuit_agent.base import paths
from circuit_agent.base.files import write_whole
from circuit_agent.config import MAX_SIZE, Config, checked

KEPT = "the agent keeps its last good config"
# Only the first has [notify], which can hold a secret.
_PRIVATE, _PUBLIC = "last-config.private.json", "last-config.json"


def save(keys: dict[str, Any], path: Path, state_dir: Path) -> None:
    """The installed config also has a copy in the default folder, since only the config names any other."""
    public = {key: value for key, value in keys.items() if key != "notify"}
    for folder in {state_dir, *[paths.STATE_DIR] * (path == paths.CONFIG)}:
        for name, some, mode in ((_PRIVATE, keys, 0o600), (_PUBLIC, public, 0o644)):
            with suppress(OSError):  # A pass says so, if the disk is full.
                text = json.dumps({"format": 1, "path": str(path.resolve()), "keys": some})
                write_whole(folder / name, text.encode(), mode)


def last_good(path: Path) -> Config | None:
    """The file may not even be TOML, so its state_dir is looked for as text."""
    named: list[str] = []
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        named = re.findall(r"""(?m)^\s*state_dir\s*=\s*["']([^"'\0]+)""", file.read(MAX_SIZE))
    for folder in [*map(Path, named[:1]), paths.STATE_DIR]:
        for name in (_PRIVATE, _PUBLIC):
            with suppress(OSError, LookupError, TypeError, ValueError, Problem):
                saved = json.loads((folder / name).read_bytes())
                if saved["path"] == str(path.resolve()):
                    return checked(saved["keys"], path)
    return None
