"""The bundle, on a machine with a real systemd and no network, whose only Python is Cluster Toolkit's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from circuit_agent.base import paths
from lab import released, systemd
from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import ZONE_A, lands

ROOT = Path(__file__).parents[2]
SLURM = 64030  # Debian's user.
PYTHON = "/slurm/python/venv/bin/python3.13"
pytestmark = [pytest.mark.install, pytest.mark.slurm, pytest.mark.slow]

A_CONTROLLER = f"""mkdir -p /slurm/scripts /slurm/python/venv/bin /etc/slurm
mv /usr/bin/python3.13 {PYTHON}; rm /usr/bin/python3*
ln -s "$0/slurm.conf" "$0/cgroup.conf" /etc/slurm
printf '#!/bin/sh\\necho "${{PATH%%%%:*}}" >> /run/synced\\n' > /slurm/scripts/slurmsync.py
chmod +x /slurm/scripts/slurmsync.py
printf '[Service]\\nType=oneshot\\nExecStart=/slurm/scripts/slurmsync.py\\n' > /etc/systemd/system/slurmcmd.service
cp "$0/toolkit.yaml" /slurm/scripts/config.yaml
mkdir /root/bundle; tar -xzf "$0/bundle.tar.gz" -C /root/bundle"""
# The released installer needs pip, and an index with a build tool.
AS_RELEASED = f"""{PYTHON} -m venv --without-pip /opt/capacity-circuit
export PIP_NO_INDEX=1 PIP_FIND_LINKS="/root/bundle/wheels $0/tools" PIP_COMPILE=0 PYTHON={PYTHON}
/opt/capacity-circuit/bin/python "$(echo /root/bundle/wheels/pip-*.whl)/pip" install -q pip
"$0/released/deploy/install.sh"
"""


def test_it_upgrades_the_release_uninstalls_and_installs_afresh(slurm, compute, stack, tmp_path):
    cluster = slurm(
        suite="trixie", partitions=WITH_FALLBACK, user=SLURM, root_changes=str(tmp_path), sync_every=None
    )
    subprocess.run([sys.executable, ROOT / "deploy/bundle.py", cluster.dir / "bundle.tar.gz"], check=True)
    download = [
        "download",
        "-q",
        "-c",
        ROOT / "requirements-dev.txt",
        "-d",
        cluster.dir / "tools",
        "hatchling",
    ]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    released.checkout(cluster.dir / "released")
    toolkit = json.loads(cluster.toolkit.config.read_text()) | {"slurm_bin_dir": "/usr/bin"}
    (cluster.dir / "toolkit.yaml").write_text(json.dumps(toolkit))
    cluster.run("sh", "-ec", A_CONTROLLER, str(cluster.dir))
    run = stack.enter_context(systemd.booted(cluster.box))

    def install(*options, check=True):
        return run("env", "PIP_COMPILE=0", "/root/bundle/install.sh", *options, check=check)

    def agent():
        return json.loads(run("capacity-circuit", "status", "--json"))["agent"]

    def healthy(version):
        until(
            lambda: agent().items() >= {"healthy": True, "version": version}.items(),
            f"agent {version}",
            every=2,
        )
        return run("systemctl", "show", "--value", "-p", "MainPID", "capacity-circuit")

    def sync():
        run("systemctl", "start", "slurmcmd")
        return run("tail", "-n1", "/run/synced")

    run("sh", "-ec", AS_RELEASED, str(cluster.dir))
    old = healthy("0.1.0")
    run("capacity-circuit", "open", "b", "--for", "2h", "--reason", "kept")
    until(cluster.reserved, "the exclusion")
    assert ("Usage" in install("--help"), "not an option" in install("--uninstal", check=False)) == (
        True,
        True,
    )
    assert "Nothing was replaced" in install("--observe-only", check=False)
    assert healthy("0.1.0") == old

    install("--sync")
    assert healthy("0.2.0") != old
    assert (len(cluster.reserved()), "kept" in run("capacity-circuit", "why", "b")) == (4, True)
    assert sync().startswith("/tmp/")
    run("capacity-circuit", "close", "b")
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    run("sed", "-i.good", "s,/slurm/scripts/,/mistyped/,", str(paths.CONFIG))
    sync()
    run("mv", f"{paths.CONFIG}.good", str(paths.CONFIG))
    run("mv", "/opt/capacity-circuit/bin", "/opt/capacity-circuit/gone")
    assert sync().startswith("/usr/")
    run("mv", "/opt/capacity-circuit/gone", "/opt/capacity-circuit/bin")

    run("sh", "-c", f"echo ResumeProgram={paths.RESUME_STUB} > /etc/slurm/more.conf")
    run("sed", "-i.good", "$ a not TOML", str(paths.CONFIG))
    install("--uninstall")
    run("mv", f"{paths.CONFIG}.good", str(paths.CONFIG))
    assert (cluster.reserved(), run("ls", "/opt"), sync().startswith("/usr/")) == (set(), "", True)
    assert run("ls", "/etc/capacity-circuit").split() == ["config.toml", "resume"]
    run("rm", "/etc/slurm/more.conf")
    install("--uninstall")
    assert run("ls", "/etc/capacity-circuit").split() == ["config.toml"]

    install("--client")
    assert "Node hpc-b-1 is" in run("capacity-circuit", "why", "hpc-b-1")
    assert run("systemctl", "is-active", "capacity-circuit", check=False) != "active\n"
    run("sed", "-i", '1i state_dir = "/var/spool/kept disk"\\nobserve_only = true', str(paths.CONFIG))
    run("capacity-circuit", "close", "b")  # As root, before the folder is there.
    assert "0.2.0" in install("--observe-only")
    healthy("0.2.0")
    assert (agent()["observe_only"], "state.db" in run("ls", "/var/spool/kept disk")) == (True, True)
