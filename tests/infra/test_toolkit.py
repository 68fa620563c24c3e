"""The module for a blueprint. test_bundle.py has its scripts install a real agent."""

import base64
import os
import re
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from circuit_agent.config import Config
from tests.infra.terraform import run

pytestmark = pytest.mark.terraform
ROOT = Path(__file__).parents[2]

# The scripts write to these, so they run where those are their own.
SCRATCH = """for place in /etc /var/lib /var/log; do
  mkdir -p "$0/$place/up" "$0/$place/work"
  mount -t overlay overlay -o "lowerdir=$place,upperdir=$0/$place/up,workdir=$0/$place/work" "$place" || exit
done
exec "$@"
"""


def config_in(script):
    return Config(**tomllib.loads(base64.b64decode(re.search(r"(?m)^config=(.*)", script)[1]).decode()))


def test_what_we_ship_stands_alone_with_all_of_the_functions_source(toolkit_module, module):
    assert "Success" in run("terraform", "validate", cwd=toolkit_module)
    assert run("tflint", cwd=toolkit_module) == ""
    shipped, checkout = (
        sorted(zipfile.ZipFile(one / ".terraform/capacity-circuit-source.zip").namelist())
        for one in (toolkit_module, module)
    )
    assert shipped == checkout


def test_the_module_completes_the_config(startup_script):
    alone, cloud, own = (
        config_in(startup_script("controller", one)) for one in ("alone", "cloud", "own_keys")
    )
    assert (alone.cluster, alone.budget.per_month, alone.cloud) == ("hpc", 500, None)
    assert (alone.state_dir.parent, alone.toolkit_config.name) == (Path("/var/spool/slurm"), "config.yaml")
    assert (cloud.cluster, cloud.alternatives.allow) == ("ndhpcclust", ("zones",))
    assert (cloud.cloud.project, cloud.cloud.topic) == ("lab-project", "capacity-circuit-agent-ndhpcclust")
    assert own.cloud == cloud.cloud.model_copy(update={"shared_evidence": False})
    assert (own.state_dir, own.budget.per_month) == (Path("/kept"), 5)


def test_the_blueprint_fits_the_module_and_gives_no_job_the_controllers_account(toolkit_module):
    blueprint = yaml.safe_load((ROOT / "deploy/toolkit-slurm.yaml").read_text())
    modules = {one["id"]: one for one in blueprint["deployment_groups"][0]["modules"]}
    settings = modules["capacity_circuit"]["settings"]
    assert set(settings) <= set(
        re.findall(r'variable "(\w+)"', (toolkit_module / "variables.tf").read_text())
    )
    assert Config(cluster="hpc", toolkit_config="x", **tomllib.loads(settings["config"])).has_alternatives
    accounts = {
        name: [one for one in modules[name]["use"] if one.endswith("_account")]
        for name in ("capacity_circuit", "controller", "nodeset", "login")
    }
    assert list(accounts.values()) == [["controller_account"]] * 2 + [["node_account"]] * 2


@pytest.fixture
def boot(startup_script, toolkit_module, tmp_path):
    """Runs a start-up script with stand-ins for gcloud and systemd-run. Returns its exit status."""

    def boot(machine, *, bundle=toolkit_module / "capacity-circuit.tar.gz", systemd=None, **env):
        at_once = 'until [ "$1" = /bin/bash ]; do shift; done; "$@"; true'
        commands = {
            "gcloud": f'cp {bundle} "$4"',
            "systemd-run": systemd or at_once,
            "start": startup_script(machine),
        }
        for name, text in commands.items():
            (tmp_path / name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}")
            (tmp_path / name).chmod(0o755)
        argv = ["unshare", "--mount", "sh", "-c", SCRATCH, tmp_path, tmp_path / "start"]
        return subprocess.run(argv, env={"PATH": f"{tmp_path}:{os.defpath}", **env}, check=False).returncode

    return boot


@pytest.mark.install
@pytest.mark.parametrize(
    ("machine", "fault", "logged"),
    [
        ("controller", {}, "no Python"),
        ("login", {}, "no Python"),
        ("controller", {"bundle": "/bin/sh"}, "did NOT match"),
        ("controller", {"systemd": "echo no bus; exit 1"}, "could not start: no bus"),
    ],
)
def test_an_install_that_fails_does_not_stop_slurms_set_up_and_is_told_at_login(
    boot, tmp_path, machine, fault, logged
):
    assert boot(machine, **fault) == 0
    assert logged in (tmp_path / "var/log/up/capacity-circuit-install.log").read_text()
    assert "NOT installed" in (tmp_path / "etc/up/motd.d/capacity-circuit").read_text()
    assert machine in (tmp_path / "var/lib/up/site-ran").read_text()
    assert not (tmp_path / "var/lib/up/escaped").exists()


@pytest.mark.install
def test_the_sites_own_script_runs_as_written_and_its_failure_still_stops_the_set_up(boot, tmp_path):
    assert boot("controller", SITE_STATUS="3") == 3
    assert (tmp_path / "var/lib/up/site-ran").read_text() == "the controller's $(own) `script`\n"
