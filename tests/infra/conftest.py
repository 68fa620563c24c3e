"""Copies of the two modules in which `terraform test` has passed. One worker makes each for all."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.infra.terraform import keep_states

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def module(shared_folder):
    with shared_folder("checkout") as folder:
        if not (folder / "infra/results.json").exists():
            for part in ("infra", "functions", "shared"):
                ignore = shutil.ignore_patterns(".terraform*")
                shutil.copytree(ROOT / part, folder / part, ignore=ignore, dirs_exist_ok=True)
            shutil.copy(ROOT / "requirements.txt", folder)
            keep_states(folder / "infra")
    return folder / "infra"


@pytest.fixture(scope="session")
def toolkit_module(shared_folder):
    """What `make toolkit` builds, far from any checkout. Its bundle holds only an installer that fails."""
    with shared_folder("shipped") as folder:
        module = folder / "toolkit"
        if not (module / "results.json").exists():
            (folder / "install.sh").write_text("#!/bin/sh\necho no Python; exit 7")
            (folder / "install.sh").chmod(0o755)
            subprocess.run(["tar", "-czf", "bundle", "install.sh"], cwd=folder, check=True)
            subprocess.run(
                [sys.executable, ROOT / "deploy/toolkit.py", folder / "bundle", module], check=True
            )
            shutil.copytree(ROOT / "infra/toolkit/tests", module / "tests")
            keep_states(module)
    return module


@pytest.fixture(scope="session")
def startup_script(toolkit_module):
    states = json.loads((toolkit_module / "results.json").read_text())
    return lambda machine, run="alone": states[run]["outputs"][f"{machine}_startup_script"]["value"]
