"""The last release, from this repository's history, to run beside today's code."""

import subprocess
from pathlib import Path

COMMIT = "bffa537"
VERSION = "0.3.0"


def checkout(folder: Path) -> dict[str, str]:
    """Put it in the folder. Returns an environment in which the command and the functions run its code."""
    folder.mkdir(parents=True, exist_ok=True)
    git = ["git", "-C", str(Path(__file__).parents[1]), "archive", COMMIT]
    archive = subprocess.run(git, capture_output=True, check=False)
    if archive.returncode:
        raise RuntimeError(f"this clone lacks commit {COMMIT}; run: git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    # Without this record, it would take today's version for its own.
    record = folder / f"shared/capacity_circuit-{VERSION}.dist-info/METADATA"
    record.parent.mkdir()
    record.write_text(f"Metadata-Version: 2.1\nName: capacity-circuit\nVersion: {VERSION}\n")
    return {
        "PYTHONPATH": f"{folder}/shared:{folder}/agent",
        "RELEASED_FUNCTIONS": f"{folder}/functions/main.py",
    }
