"""A checkout of Cluster Toolkit, if one is given, and a Python for its scripts."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from lab.roots import CACHE

_GIVEN = os.environ.get("CAPACITY_CIRCUIT_LAB_TOOLKIT")
_SCRIPTS = "community/modules/scheduler/schedmd-slurm-gcp-v6-controller/modules/slurm_files/scripts"
_LIBRARIES = ("google-api-python-client==2.93.0", "google-auth==2.40.3", "addict", "pyyaml", "requests")
SCRIPTS = Path(_GIVEN).resolve() / _SCRIPTS if _GIVEN else None
IS_LATER = SCRIPTS is None or (SCRIPTS / "error_handler.py").exists()  # From v1.99.0.
# Checkouts share the cache, and one Python cannot take over the environment that another made.
PYTHON = CACHE / f"toolkit-python-{platform.python_version()}/bin/python"


def prepare() -> None:
    if SCRIPTS is None:
        return
    if not (SCRIPTS / "resume.py").exists():
        raise SystemExit(
            f"CAPACITY_CIRCUIT_LAB_TOOLKIT names no checkout of Cluster Toolkit: {SCRIPTS} has no resume.py"
        )
    subprocess.run([sys.executable, "-m", "venv", PYTHON.parents[1]], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", *_LIBRARIES], check=True)
