"""Debian roots that hold the real schedulers. `python -m lab.roots [SUITE...]` builds them, once."""

import fcntl
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

_CACHES = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
CACHE = Path(os.environ.get("CAPACITY_CIRCUIT_LAB_CACHE", _CACHES / "capacity-circuit-lab"))
_LIST = "lab-packages"  # In a root, what it was built with.
_SLURM = "slurmctld,slurmd,slurm-client,munge,iproute2"
# Debian 13 has Slurm 24.11 and HTCondor 23.9. Debian 12 has Slurm 22.05.
# debootstrap cannot work out for itself that condor needs the last package.
PACKAGES = {
    "trixie": f"{_SLURM},promtool,systemd,condor,python3-cffi-backend",
    "bookworm": f"{_SLURM},slurmdbd,mariadb-server,python3",
}
# The Debian release whose Slurm the labs run. `sid` has the newest, and changes too often for CI.
# No release has 25.11, which Cluster Toolkit ships, so this may also be the absolute path of a root that has it.
SLURM_SUITE = os.environ.get("CAPACITY_CIRCUIT_LAB_SLURM", "trixie")
if not Path(SLURM_SUITE).is_absolute():
    PACKAGES.setdefault(SLURM_SUITE, _SLURM)


@cache
def obstacle() -> str:
    """Why this machine cannot run a lab, if it cannot."""
    if sys.platform != "linux" or not shutil.which("unshare") or not shutil.which("nsenter"):
        return "it needs Linux, with util-linux"
    if os.geteuid():
        return "it needs root"
    if subprocess.run(["unshare", "-nmupf", "true"], capture_output=True, check=False).returncode:
        return "it needs namespaces, which this machine or container does not allow"
    return ""


def install(program: str, package: str) -> None:
    """Install a program from the machine's own packages, unless it is there already."""
    if shutil.which(program):
        return
    print(f"Installing {package}", flush=True)
    if shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-qq"], check=False)  # One unreachable source need not stop us.
        command = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", package]
        subprocess.run(command, check=True, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})
    elif shutil.which("dnf"):
        subprocess.run(["dnf", "install", "-y", package], check=True)
    else:
        raise SystemExit(f"Install {package} with this machine's package manager, and run this again.")


def root(suite: str = "trixie") -> Path:
    if (given := Path(suite)).is_absolute():
        if not (given / "usr/sbin/slurmctld").exists():
            raise SystemExit(
                f"CAPACITY_CIRCUIT_LAB_SLURM names no root with Slurm: {given} has no usr/sbin/slurmctld"
            )
        return given
    path = CACHE / suite

    def built() -> bool:
        return (path / _LIST).exists() and (path / _LIST).read_text() == PACKAGES[suite]

    if not built():
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{suite}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built():
                _build(suite, path)
    return path


def _build(suite: str, path: Path) -> None:
    install("debootstrap", "debootstrap")
    print(f"Building a Debian {suite} root in {path}. This takes about two minutes, once.", flush=True)
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    # In namespaces of its own, so that an interrupted build leaves no mount and no daemon behind.
    isolated = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [
        *isolated,
        "debootstrap",
        "--variant=minbase",
        f"--include={PACKAGES[suite]}",
        suite,
        str(partial),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as build:
        lines = []
        for line in build.stdout or ():
            lines.append(line)
            if len(lines) % 60 == 0:
                print(f"  {line.removeprefix('I: ')}", end="", flush=True)
    if build.returncode:
        raise SystemExit("".join(["debootstrap failed:\n", *lines[-10:]]))
    shutil.rmtree(partial / "var/cache/apt")
    (partial / "etc/hosts").touch()
    (partial / _LIST).write_text(PACKAGES[suite])
    shutil.rmtree(path, ignore_errors=True)
    partial.rename(path)


if __name__ == "__main__":
    if why_not := obstacle():
        raise SystemExit(f"This machine cannot run the lab: {why_not}.")
    for name in sys.argv[1:] or PACKAGES:
        root(name)
