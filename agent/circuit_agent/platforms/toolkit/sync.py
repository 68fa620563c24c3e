"""capacity-circuit-sync runs Cluster Toolkit's slurmsync.py, and spares slurmctld its restart for a new topology.

The script runs `sudo systemctl restart slurmctld.service` and then `scontrol reconfigure`, for a new
topology and a new config alike. It finds sudo on PATH, so it is given one that can tell the two apart.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import yaml

from capacity_circuit.errors import Problem
from circuit_agent.base import paths
from circuit_agent.config import Config, load
from circuit_agent.last_good import last_good
from circuit_agent.platforms.toolkit import TOOLKIT

USAGE = """Usage: capacity-circuit-sync [OPTIONS FOR slurmsync.py]

Runs Cluster Toolkit's sync. A change of topology alone gets a reconfigure, and no restart of slurmctld.
The installer puts it in the Toolkit's slurmcmd.service."""

# This file is written just before the script starts, so whatever is newer is the script's work.
_SUDO = """#!/bin/sh
PATH=${PATH#*:}
written() { find "$SYNC_CONFIG" "$SYNC_ETC/" -maxdepth 1 -type f -newer "$0" "$@"; }
if [ "$*" = "systemctl restart slurmctld.service" ] &&
  topology=$(written -name '*topology*') && [ -n "$topology" ] &&
  others=$(written ! -name '*topology*' '(' -name '*.conf' -o -name '*.yaml' ')') && [ -z "$others" ] &&
  "$SYNC_SCONTROL" ping >/dev/null; then
  date '+%F %T,000 INFO: [capacity-circuit] Only the topology has changed, so slurmctld is not restarted' >>"$SYNC_LOG"
  exit 0
fi
exec sudo "$@"
"""


def main() -> None:
    if sys.argv[1:] in (["-h"], ["--help"]):
        print(USAGE)
        return
    toolkit_config, env = paths.TOOLKIT_CONFIG, dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Exception):  # Whatever is wrong, the Toolkit's sync has to run.
            config = _config(Path(env.get(paths.CONFIG_VARIABLE) or paths.CONFIG))
            named = config.toolkit_config or toolkit_config
            toolkit_config = named if named.with_name("slurmsync.py").exists() else toolkit_config
            if not config.observe_only:
                env |= _with_our_sudo(Path(folder), toolkit_config)
        try:
            done = subprocess.run(
                [toolkit_config.with_name("slurmsync.py"), *sys.argv[1:]], env=env, check=False
            )
        except OSError as error:
            sys.exit(f"capacity-circuit-sync: cannot run {error.filename}: {error.strerror}")
    sys.exit(done.returncode)


def _config(path: Path) -> Config:
    try:
        return load(path)
    except Problem:
        if good := last_good(path):
            return good
        raise


def _with_our_sudo(folder: Path, toolkit_config: Path) -> dict[str, str]:
    toolkit = yaml.safe_load(toolkit_config.read_bytes())
    (folder / "sudo").write_text(_SUDO)
    (folder / "sudo").chmod(0o700)
    return {
        "PATH": f"{folder}:{os.environ.get('PATH', os.defpath)}",
        "SYNC_CONFIG": str(toolkit_config),
        "SYNC_ETC": toolkit.get("output_dir") or "/usr/local/etc/slurm",
        "SYNC_SCONTROL": f"{toolkit.get('slurm_bin_dir') or TOOLKIT.bin_dir}/scontrol",
        "SYNC_LOG": f"{toolkit.get('slurm_log_dir') or '/var/log/slurm'}/slurmsync.log",
    }
