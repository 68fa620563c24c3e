"""Real workflow engines, installed in the Debian root that has slurmdbd, so that its jobs can run them too."""

import shutil
import subprocess
import sys
from pathlib import Path

from lab.roots import root

SUITE, PYTHON = "bookworm", "3.11"
PINS = Path(__file__).with_name("engines.txt")


def prepare() -> None:
    packages = root(SUITE) / f"usr/local/lib/python{PYTHON}/dist-packages"
    installed = packages / PINS.name
    if installed.exists() and installed.read_text() == PINS.read_text():
        return
    print("Installing Snakemake, submitit and dask-jobqueue", flush=True)
    shutil.rmtree(packages, ignore_errors=True)
    options = ["--quiet", "--no-deps", "--no-compile", f"--python-version={PYTHON}", f"--target={packages}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "-r", PINS], check=True)
    shutil.copy(PINS, installed)
