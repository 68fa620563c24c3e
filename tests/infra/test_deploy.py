"""The unit, the installer and the build file."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from lab.layout import WITH_FALLBACK
from lab.product import COMMAND
from lab.sandbox import DAEMON
from lab.wait import until
from tests.helpers import ZONE_A, lands

ROOT = Path(__file__).parents[2]


@pytest.mark.install
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "capacity-circuit.service"
    unit.write_text(
        (ROOT / "deploy" / unit.name)
        .read_text()
        .replace("/opt/capacity-circuit/bin/capacity-circuit", str(COMMAND))
    )
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert (done.returncode, [line for line in done.stderr.splitlines() if unit.name in line]) == (0, [])


@pytest.mark.slurm
def test_the_agent_works_as_slurms_own_user_and_feeds_the_watchdog(slurm, compute, agent, stack):
    cluster = slurm(partitions=WITH_FALLBACK, user=DAEMON)
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(cluster.dir / "notify"))
    systemd.settimeout(120)
    (cluster.dir / "notify").chmod(0o777)
    product = agent(cluster, user=DAEMON, env={"NOTIFY_SOCKET": str(cluster.dir / "notify")})
    assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
    compute.run_out(ZONE_A)
    job = cluster.submit()
    lands(cluster, job, "b")
    assert f"move job {job}" in product.running.output()
    assert (cluster.dir / "agent-state/state.db").stat().st_uid == DAEMON


# The installer writes to these, so it runs where they are its own. There is no systemd here.
SCRATCH = """for place in /etc /opt /usr/bin /var/lib; do
  mkdir -p "$0/$place/up" "$0/$place/work"
  mount -t overlay overlay -o "lowerdir=$place,upperdir=$0/$place/up,workdir=$0/$place/work" "$place" || exit
done
exec "$@"
"""


@pytest.mark.install
@pytest.mark.slurm
def test_installing_and_uninstalling_leaves_no_exclusion(slurm, compute, tmp_path):
    cluster = slurm(later_toolkit=False)
    cluster.box.script("bin/systemctl", f'echo "$*" >> {tmp_path}/systemctl')
    checkout = shutil.copytree(
        ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    env = {
        **os.environ,
        "PATH": f"{cluster.box.bin}:{os.environ['PATH']}",
        "AGENT_USER": "nobody",
        "PIP_COMPILE": "0",
        "PYTHON": sys.executable,
    }

    def run(*argv):
        subprocess.run(
            ["unshare", "--mount", "sh", "-c", SCRATCH, tmp_path / "root", *argv], env=env, check=True
        )

    run(checkout / "deploy/install.sh")
    unit = tmp_path / "root/etc/up/systemd/system/capacity-circuit.service"
    assert "\nUser=nobody\n" in unit.read_text()
    compute.run_out(ZONE_A)
    cluster.submit()
    until(lambda: "DOWN" in cluster.state("hpc-a-0"), "the failure")
    run(*re.search(r"ExecStart=(.*)", unit.read_text())[1].split(), "--once")
    assert cluster.reserved()
    run(checkout / "deploy/install.sh", "--uninstall")
    assert not cluster.reserved()
    assert not unit.exists()
    assert "disable --now capacity-circuit" in (tmp_path / "systemctl").read_text()


def on_a_scratch_machine(folder, script, **env):
    argv = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        SCRATCH,
        folder,
        "sh",
        "-ec",
        script,
        ROOT / "deploy/install.sh",
    ]
    return subprocess.run(argv, env=os.environ | env, capture_output=True, text=True, check=False)


@pytest.mark.install
@pytest.mark.namespaces
def test_an_install_that_fails_has_written_nothing_and_can_be_uninstalled(tmp_path):
    assert on_a_scratch_machine(tmp_path, '"$0"', AGENT_USER="no-such-user").returncode == 1
    assert list(tmp_path.glob("**/up/*")) == []
    assert on_a_scratch_machine(tmp_path, '"$0" --uninstall').returncode == 0


@pytest.mark.install
@pytest.mark.parametrize(
    ("program", "option", "code"),
    [
        ("/opt/capacity-circuit/bin/capacity-circuit-resume", "", 1),
        ("/opt/capacity-circuit/bin/capacity-circuit-resume", "--uninstall", 1),
        ("/etc/capacity-circuit/resume", "--uninstall", 0),
    ],
)
@pytest.mark.namespaces
def test_a_file_that_slurm_conf_names_is_never_removed(tmp_path, program, option, code):
    (conf := tmp_path / "slurm.conf").write_text(f"ResumeProgram={program}\n")
    script = f'install -D /dev/null {program}; ln -s true /usr/bin/scontrol; "$0" {option}'
    done = on_a_scratch_machine(tmp_path, script, SLURM_CONF=str(conf))
    assert (done.returncode, "slurm.conf" in done.stdout + done.stderr) == (code, True)
    assert on_a_scratch_machine(tmp_path, f"test -e {program}").returncode == 0


@pytest.mark.install
@pytest.mark.namespaces
def test_promtool_accepts_the_alert_rules_and_each_fires_when_it_should(promtool):
    both = ROOT / "deploy/prometheus-rules.yaml", ROOT / "tests/infra/alerts.yaml"
    files = {path.name: path.read_text() for path in both}
    assert "5 rules found" in promtool("check", "rules", "prometheus-rules.yaml", files=files)
    assert "SUCCESS" in promtool("test", "rules", "alerts.yaml", files=files)


@pytest.mark.parametrize(("asked", "applied"), [(None, False), ("no", False), ("true", True)])
def test_the_build_applies_only_when_asked(tmp_path, asked, applied):
    build = yaml.safe_load((ROOT / "cloudbuild.yaml").read_text())
    assert [step["id"] for step in build["steps"]] == ["check", "test", "package", "init", "plan", "apply"]
    (tmp_path / "terraform").symlink_to(shutil.which("echo"))
    env = {"PATH": str(tmp_path), "ROOT": "x", "APPLY": asked or build["substitutions"]["_APPLY"]}
    said = subprocess.run(
        ["/bin/sh", "-c", build["steps"][-1]["script"]], env=env, capture_output=True, text=True, check=True
    )
    assert ("-chdir=x apply" in said.stdout) == applied
