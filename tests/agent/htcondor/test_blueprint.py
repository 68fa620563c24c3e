"""The blueprint's steps, on an access point with the Toolkit's roles, a real systemd and the real bundle."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from lab import mig, systemd
from lab.http import serving
from lab.wait import until
from tests.helpers import ZONE_A

ROOT = Path(__file__).parents[3]
pytestmark = [pytest.mark.htcondor, pytest.mark.install, pytest.mark.slow]

# The Toolkit's autoscaler is a stand-in that says when it has run.
AN_ACCESS_POINT = """cd /etc/systemd/system; mkdir capacity-circuit.service.d
printf '[Service]\\nType=oneshot\\nExecStart=/bin/sh -e %s/start-up\\n' "$0" > google-startup-scripts.service
printf '[Unit]\\nStartLimitIntervalSec=0\\n[Service]\\nType=oneshot\\nUser=condor\\nExecStart=touch %s/sized-%%i\\n' "$0" \
  > htcondor-autoscaler@.service
printf '[Timer]\\nOnActiveSec=1d\\n' > htcondor-autoscaler@.timer
printf '[Service]\\nEnvironment=NO_GCE_CHECK=true CAPACITY_CIRCUIT_GOOGLE_ENDPOINT=http://127.0.0.1:8080\\n' \
  > capacity-circuit.service.d/lab.conf
printf 'Environment=PATH=%s/for-the-agent:/usr/bin:/usr/sbin\\n' "$0" >> capacity-circuit.service.d/lab.conf
printf '[Manager]\\nDefaultEnvironment=PIP_COMPILE=0\\n' > /etc/systemd/system.conf
rm /etc/condor/config.d/*; cp "$0/controller/config" /etc/condor/condor_config
printf '\\nLOCAL_CONFIG_DIR = /etc/condor/config.d\\n' >> /etc/condor/condor_config
"""
# This root has no D-Bus, so only root can ask systemd. The agent's questions are passed on to it.
ASKING = """mkdir "$0/for-the-agent"; cd "$0/for-the-agent"; mkfifo -m 666 question answer
printf '#!/bin/sh\\necho "$*" > %s/question; cat %s/answer\\n' "$PWD" "$PWD" > systemctl
chmod 755 systemctl
echo "while :; do read -r _ words < $PWD/question; systemctl show \\$words > $PWD/answer; done" > answering
systemd-run sh "$PWD/answering"
"""
NAMES = {
    "$(vars.project_id)": mig.PROJECT,
    "$(vars.region)": "us-central1",
    "$(execute_point.mig_id)": "first",
    "\\$(": "$(",
}


def start_up(folder):
    """As the Toolkit does: our runners, then HTCondor, then the autoscalers. A failure ends it."""
    settings = yaml.safe_load((ROOT / "deploy/toolkit-htcondor.yaml").read_text())[1]["settings"]
    (secrets, *runners), lines = settings.pop("access_point_runner"), []
    assert (secrets, settings) == ("$(secrets.access_point_runner)", {})
    for runner in runners:
        source, place = (
            folder / f"staged-{Path(runner['destination']).name}",
            Path("/run", runner["destination"]),
        )
        if content := runner.get("content"):
            for name, value in NAMES.items():
                content = content.replace(name, value)
            source.write_text(content)
        lines.append(shlex.join(["install", "-D", "-m", "644", str(source), str(place)]))
        lines += [f"bash {place}"] if runner["type"] == "shell" else []
    timers = "htcondor-autoscaler@first.timer htcondor-autoscaler@second.timer"
    return "\n".join([*lines, "systemctl start condor", f"systemctl start {timers}", ""])


def test_every_group_is_sized_whether_the_install_fails_or_works_or_the_agent_stops(
    start_pool, compute, stack, bundle, tmp_path
):
    pool = start_pool('MIG_IDS = "first second"', str(tmp_path))
    first = stack.enter_context(mig.Mig("first", ZONE_A, pool, compute))
    stack.enter_context(serving(pool.box.listen(8080), compute.answer))
    pool.halt("controller")  # For systemd to start.
    until(lambda: "EXITING" in (pool.dir / "controller/MasterLog").read_text(), "HTCondor to stop")
    pool.box.run("sh", "-ec", AN_ACCESS_POINT, str(pool.dir))
    (pool.dir / "start-up").write_text(start_up(pool.dir))
    run = stack.enter_context(systemd.booted(pool.box))

    run("sh", "-ec", ASKING, str(pool.dir))

    def boot():
        """How the install ended."""
        run("systemctl", "reset-failed")
        run("systemctl", "start", "google-startup-scripts")

        def state():
            return run(
                "systemctl", "show", "--value", "-p", "ActiveState", "capacity-circuit-install"
            ).strip()

        until(lambda: state() in ("active", "failed"), "the install", 600, 1)
        return state()

    def toolkit_sizes():
        for mark in pool.dir.glob("sized-*"):
            mark.unlink()
        run("systemctl", "start", "htcondor-autoscaler@first", "htcondor-autoscaler@second")
        return sorted(mark.name.removeprefix("sized-") for mark in pool.dir.glob("sized-*"))

    staged = pool.dir / "staged-capacity-circuit.tar.gz"
    staged.write_text("cut short")
    assert (boot(), toolkit_sizes()) == ("failed", ["first", "second"])
    until(lambda: "Total for" in run("condor_q", check=False), "the schedd", every=1)
    assert "capacity-circuit" in run("condor_config_val", "VALID_SPOOL_FILES")

    shutil.copy(bundle, staged)
    assert boot() == "active"
    stack.callback(lambda: print(run("capacity-circuit", "status", check=False)))
    until(lambda: toolkit_sizes() == ["second"], "the agent to take over the group that it lists", every=1)
    job = pool.submit("first", "requirements=false")
    assert "CapacityCircuitRetry" in pool.ads(f"ClusterId == {job}")[0]
    until(lambda: first.instances, "the agent to grow its group", every=1)
    assert "sized neither" not in run("capacity-circuit", "status")

    run("systemctl", "stop", "capacity-circuit")
    run("touch", "-d", "6 minutes ago", "/var/lib/condor/spool/capacity-circuit/sizing/first")
    assert toolkit_sizes() == ["first", "second"]
