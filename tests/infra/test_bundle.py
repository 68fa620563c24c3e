"""The bundle, on a machine with a real systemd and no network, whose only Python is Cluster Toolkit's."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from circuit_agent.base import paths
from circuit_agent.daemon.agent import VERSION
from lab import released, systemd
from lab.http import serving
from lab.layout import WITH_FALLBACK
from lab.wait import until
from tests.helpers import ZONE_A, exits, lands, made

ROOT = Path(__file__).parents[2]
SLURM = 64030  # Debian's user.
PYTHON = "/slurm/python/venv/bin/python3.13"
pytestmark = [pytest.mark.install, pytest.mark.slurm, pytest.mark.slow, pytest.mark.terraform]

A_CONTROLLER = f"""mkdir -p /slurm/scripts /slurm/python/venv/bin /etc/slurm
mv /usr/bin/python3.13 {PYTHON}; rm /usr/bin/python3*
ln -s "$0/slurm.conf" "$0/cgroup.conf" /etc/slurm
printf '#!/bin/sh\\necho "${{PATH%%%%:*}}" >> /run/synced\\n' > /slurm/scripts/slurmsync.py
chmod +x /slurm/scripts/slurmsync.py
printf '[Service]\\nType=oneshot\\nExecStart=/slurm/scripts/slurmsync.py\\n' > /etc/systemd/system/slurmcmd.service
echo '#!/slurm/python/tk/bin/python' > /slurm/scripts/resume.py; {PYTHON} -m venv --without-pip /slurm/python/tk
cp -r "$0"/client/* /slurm/python/tk/lib/python3.13/site-packages
cp "$0/toolkit.yaml" /slurm/scripts/config.yaml
printf '#!/bin/sh\\ncp %s "$4"\\n' "$0/bundle.tar.gz" > /usr/local/bin/gcloud; chmod +x /usr/local/bin/gcloud
mkdir /root/bundle; tar -xzf "$0/bundle.tar.gz" -C /root/bundle"""
# The Toolkit compiles its Python without the headers that these need.
OPTIONAL = ("_sqlite3", "_ctypes", "_bz2", "_lzma", "_curses", "_dbm", "_uuid", "readline")
MODULES = "/usr/lib/python3.13/lib-dynload"
# The imitation of the Toolkit's script, in the controller's own Python with the hook that the installer put there.
RESUME = """#!/slurm/python/tk/bin/python
import glob, runpy, sys
sys.path += ["{folder}/ours", *glob.glob("/opt/capacity-circuit/bin/../lib/*/site-packages")]
sys.argv[1:1] = ["later", "resume"]
runpy.run_module("lab.toolkit.imitation", run_name="__main__")
"""
# The release is installed from its own bundle, whose wheels but one are the same as today's.
AS_RELEASED = """cp -r /root/bundle/wheels "$0/released/deploy"; rm "$0"/released/deploy/wheels/capacity_circuit-*
cp "$0"/capacity_circuit-*.whl "$0/released/deploy/wheels"
PIP_COMPILE=0 "$0/released/deploy/install.sh"
"""


@pytest.mark.no_hook  # Until the installer has put it in.
def test_it_upgrades_the_release_uninstalls_and_installs_afresh(
    slurm, compute, stack, startup_script, bundle, tmp_path
):
    cluster = slurm(
        suite="trixie", partitions=WITH_FALLBACK, user=SLURM, root_changes=str(tmp_path), sync_every=None
    )
    shutil.copy(bundle, cluster.dir / "bundle.tar.gz")
    released.checkout(cluster.dir / "released")
    wheel = ["wheel", "-q", "--no-deps", "--no-build-isolation", "-w", cluster.dir, cluster.dir / "released"]
    subprocess.run([sys.executable, "-m", "pip", *wheel], check=True)
    client = [
        "install",
        "-q",
        "--no-compile",
        "-c",
        ROOT / "requirements-dev.txt",
        "--target",
        cluster.dir / "client",
    ]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            *client,
            "--python-version=3.13",
            "--only-binary=:all:",
            "google-api-python-client",
        ],
        check=True,
    )
    toolkit = json.loads(cluster.toolkit.config.read_text()) | {"slurm_bin_dir": "/usr/bin"}
    (cluster.dir / "toolkit.yaml").write_text(json.dumps(toolkit))
    cluster.run("sh", "-ec", A_CONTROLLER, str(cluster.dir))
    run = stack.enter_context(systemd.booted(cluster.box))

    def install(*options, check=True):
        return run("env", "PIP_COMPILE=0", "/root/bundle/install.sh", *options, check=check)

    def boot(machine):
        """The blueprint module's script. It was rendered for a smaller bundle, so it gets this one's checksum."""
        checksum = hashlib.sha256((cluster.dir / "bundle.tar.gz").read_bytes()).hexdigest()
        line = f"checksum={base64.b64encode(checksum.encode()).decode()}"
        run("bash", "-c", re.sub(r"(?m)^checksum=.*", line, startup_script(machine)))
        until(
            lambda: run("systemctl", "is-active", "capacity-circuit-install", check=False) == "inactive\n",
            "the install's end",
            timeout=900,
            every=2,
        )
        assert run("ls", "/etc/motd.d") == "", run("cat", "/var/log/capacity-circuit-install.log")
        assert "--uninstall" in run("/var/lib/capacity-circuit-bundle/install.sh", "--help")
        assert machine in run("cat", "/var/lib/site-ran")

    def agent():
        return json.loads(run("capacity-circuit", "status", "--json"))["agent"]

    def healthy(version):
        until(
            lambda: agent().items() >= {"healthy": True, "version": version}.items(),
            f"agent {version}",
            every=2,
        )
        return run("systemctl", "show", "--value", "-p", "MainPID", "capacity-circuit")

    def hooked():
        return "capacity-circuit.pth" in run("ls", "/slurm/python/tk/lib/python3.13/site-packages")

    def sync():
        run("systemctl", "start", "slurmcmd")
        return run("tail", "-n1", "/run/synced")

    run("sh", "-ec", AS_RELEASED, str(cluster.dir))
    old = healthy(released.VERSION)
    run("capacity-circuit", "open", "b", "--for", "2h", "--reason", "kept")
    until(cluster.reserved, "the exclusion")
    assert ("Usage" in install("--help"), "not an option" in install("--uninstal", check=False)) == (
        True,
        True,
    )
    assert "Nothing was replaced" in install("--observe-only", check=False)
    run("sh", "-c", f"mkdir /root/aside; mv {MODULES}/_ssl.* /root/aside")
    assert f"{PYTHON}: it has no ssl module" in install(check=False)
    run("sh", "-c", f"mv /root/aside/* {MODULES}")
    assert healthy(released.VERSION) == old

    run("sh", "-ec", "; ".join(f"rm {MODULES}/{name}.*" for name in OPTIONAL))
    assert "No module named '_sqlite3'" in run(PYTHON, "-c", "import sqlite3", check=False)
    install()
    assert healthy(VERSION) != old
    assert (len(cluster.reserved()), "kept" in run("capacity-circuit", "why", "b")) == (4, True)
    assert (sync().startswith("/tmp/"), hooked()) == (True, True)
    assert run("stat", "-c", "%a %G", str(paths.CONFIG)) == "640 slurm\n"
    assert "is healthy" in run(
        "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "capacity-circuit", "status"
    )
    assert "[resume]" not in run("capacity-circuit", "doctor", check=False)
    run("capacity-circuit", "close", "b")
    compute.run_out(ZONE_A)
    lands(cluster, cluster.submit(), "b")
    run("sed", "-i.good", "s,/slurm/scripts/,/mistyped/,", str(paths.CONFIG))
    sync()
    run("mv", f"{paths.CONFIG}.good", str(paths.CONFIG))
    run("mv", "/opt/capacity-circuit/bin", "/opt/capacity-circuit/gone")
    assert sync().startswith("/usr/")
    run("mv", "/opt/capacity-circuit/gone", "/opt/capacity-circuit/bin")

    run("sh", "-c", "echo ResumeProgram=/etc/capacity-circuit/resume > /etc/slurm/more.conf")
    run("sed", "-i.good", "$ a not TOML", str(paths.CONFIG))
    install("--uninstall")
    run("mv", f"{paths.CONFIG}.good", str(paths.CONFIG))
    assert (cluster.reserved(), run("ls", "/opt"), sync().startswith("/usr/")) == (set(), "", True)
    assert (run("ls", "/etc/capacity-circuit").split(), hooked()) == (["config.toml", "resume"], False)
    run("rm", "/etc/slurm/more.conf")
    install("--uninstall")
    assert run("ls", "/etc/capacity-circuit").split() == ["config.toml"]

    run("systemctl", "set-environment", "PIP_COMPILE=0")
    boot("login")
    assert "Node hpc-b-1 is" in run("capacity-circuit", "why", "hpc-b-1")
    assert run("systemctl", "is-active", "capacity-circuit", check=False) != "active\n"
    run("sed", "-i", '1i state_dir = "/var/spool/kept disk"\\nobserve_only = true', str(paths.CONFIG))
    run("capacity-circuit", "close", "b")  # As root, before the folder is there.
    assert VERSION in install("--observe-only")
    healthy(VERSION)
    assert "is healthy" in run(
        "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "capacity-circuit", "status"
    )
    assert (agent()["observe_only"], "state.db" in run("ls", "/var/spool/kept disk")) == (True, True)

    install("--uninstall")
    stack.enter_context(serving(cluster.box.listen(8081), compute.answer))
    run(
        "systemctl",
        "set-environment",
        "CAPACITY_CIRCUIT_GOOGLE_ENDPOINT=http://127.0.0.1:8081",
        "NO_GCE_CHECK=true",
    )
    boot("controller")
    healthy(VERSION)
    assert (agent()["observe_only"], hooked()) == (False, True)
    assert "state.db" in run("ls", "/var/spool/slurm/capacity-circuit")
    assert "`touch /var/lib/escaped` é" in run("cat", str(paths.CONFIG))
    run("capacity-circuit", "open", "b", "--for", "2h")
    until(lambda: "hpc-b-1" in cluster.reserved(), "the exclusion")
    assert not re.search("(?i)flask|gunicorn|uvicorn", run("ls", "/root/bundle/wheels"))

    shutil.copytree(ROOT / "lab", cluster.dir / "ours/lab")
    (cluster.dir / "resume.py").write_text(RESUME.format(folder=cluster.dir))
    run("install", "-m755", str(cluster.dir / "resume.py"), "/slurm/scripts/resume.py")
    inside = ["SLURM_CONFIG_YAML=/slurm/scripts/config.yaml", "/slurm/scripts/resume.py"]
    cluster.toolkit.resume_program = [*cluster.box.enter, *inside]
    run("sed", "-i", '$ a [alternatives]\\nallow = ["zones"]', str(paths.CONFIG))
    until(lambda: "us-central1-c" in run("capacity-circuit", "status", "--json"), "alternatives", every=2)
    compute.launches.clear()
    srun = stack.enter_context(cluster.spawn("srun", "-p", "only-a", "echo", "it ran"))
    assert (exits(srun), "it ran" in srun.output()) == (0, True)
    # The circuit may still know that zone A is out, and then that is not tried first.
    assert made(compute)[0].zone != ZONE_A
