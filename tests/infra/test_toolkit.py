"""The module for a blueprint. test_bundle.py has its scripts install a real agent."""

import base64
import json
import os
import re
import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from circuit_agent.config import Config
from lab import tools
from tests.infra.terraform import run

pytestmark = pytest.mark.terraform
ROOT = Path(__file__).parents[2]

# The scripts write to these, so they run where those are their own.
SCRATCH = """for place in /etc /var/lib /var/log; do
  mkdir -p "$0/$place/up" "$0/$place/work"
  mount -t overlay overlay -o "lowerdir=$place,upperdir=$0/$place/up,workdir=$0/$place/work" "$place" || exit
done
id slurm >/dev/null 2>&1 || echo slurm:x:64030:64030::/:/bin/false >> /etc/passwd
exec "$@"
"""
# It has the bundle, the controller's script as the Toolkit stores it, and one secret.
GCLOUD = """case "$*" in
  "storage cp "*) cp {bundle} "$4" ;;
  "storage cat gs://slurm-hpc/hpc-files/slurm-controller-script-ghpc_startup_sh") cat {folder}/controller-script ;;
  "secrets versions access latest --secret=chat --project=lab-secrets") cat {folder}/secret ;;
  *) exit 2 ;;
esac
"""
URL = "https://127.0.0.1/services/s3cret"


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
    assert (cloud.cloud.project, cloud.cloud.topic) == ("lab-operations", "capacity-circuit-agent-ndhpcclust")
    assert own.cloud == cloud.cloud.model_copy(update={"shared_evidence": False})
    assert (own.state_dir, own.budget.per_month) == (Path("/kept"), 5)
    assert alone.notify.webhook_file is None
    assert cloud.notify.webhook_file == own.notify.webhook_file == Path("/etc/capacity-circuit/webhook")
    assert own.notify.command == ("tell", "--webhook=ops")


TOML = [
    "",
    'a = "x # [y" # it\'s\r\n\r\n[b.c-d]\r\n"e f" = -1_000.5e3\r\n',
    '\ufeff[[nodesets.a.alternatives]]\nzones = [\n  \'x\', # one\n  "y\\"",\n]\nspot = false',
    'a = """\n[x\n"y"\n"""\nb = \'\'\'\nz = \'\'\'\nc = ""',
    "a = { b = [1, [2]], c = { d = true } }\n  e.f = [{ g = 1 }]\n[ h ]\ni = []",
]
NOT_TOML = [
    "a: 1",
    "a = b",
    "a =",
    'a = "b',
    "a = [1, 2",
    "[a",
    "a = True",
    "a = 1 b = 2",
    "a = [b]",
    "a = [1 2]",
]


def test_the_plan_refuses_what_is_not_toml_and_nothing_that_is(toolkit_module, tmp_path):
    for text in TOML:
        tomllib.loads(text.removeprefix("\ufeff"))
    checks = (toolkit_module / "checks.tf").read_text()
    (tmp_path / "one").mkdir()
    (tmp_path / "one/main.tf").write_text(
        'variable "config" {}\noutput "refused" { value = local.config_is_not_toml }\n'
        f"locals {{\n{checks[checks.index('  toml_string') : checks.index('  secret_is_malformed')]}}}"
    )
    root = {
        "module": {
            "one": {"source": "./one", "count": len(TOML + NOT_TOML), "config": "${local.texts[count.index]}"}
        },
        "locals": {"texts": TOML + NOT_TOML},
        "output": {"refused": {"value": "${module.one[*].refused}"}},
    }
    (tmp_path / "main.tf.json").write_text(json.dumps(root))
    run("terraform", "init", cwd=tmp_path)
    run("terraform", "apply", "-auto-approve", cwd=tmp_path)
    refused = json.loads(run("terraform", "output", "-json", "refused", cwd=tmp_path))
    assert refused == [False] * len(TOML) + [True] * len(NOT_TOML)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"config": f'[notify]\nwebhook = "{URL}"'}, "every node can read"),
        ({"config": '[notify]\r\n  "webhook"="127.0.0.1/s3cret"'}, "every node can read"),
        ({"config": f"notify.webhook = '''\n{URL}'''"}, "every node can read"),
        ({"config": f'notify = {{ command = "a#b", webhook = "{URL}" }}'}, "every node can read"),
        ({"config": f'[notify]\n# webhook = "{URL}"'}, "every node can read"),
        ({"config": f'[notify]\nwebhook_file = "{URL}"'}, "every node can read"),
        ({"config": '[notify]\ncommand = "tell hooks.slack.com/s3cret"'}, "every node can read"),
        ({"config": f'cluster = "other"\n[notify]\nwebhook = "{URL}"'}, "Remove cluster"),
        ({"config": "observe_only: true"}, "not TOML"),
        ({"config": '[alternatives]\nallow = ["zones" "machines"]'}, "not TOML"),
        ({"webhook_secret": URL}, "must name a secret"),
        ({"webhook_secret": "chat", "config": '[notify]\nwebhook_file = "/own"'}, "Remove your own"),
        ({"webhook_secret": "chat", "config": 'notify.command = "tell"'}, "under a [notify] line"),
    ],
)
def test_the_module_refuses_a_webhooks_url_without_printing_it(toolkit_module, tmp_path, settings, said):
    """It is called from another module, as by gcluster, since Terraform can quote the caller's line."""
    settings = {
        "source": "./toolkit",
        "project_id": "lab-project",
        "region": "us-central1",
        "deployment_name": "hpc",
        "service_account_email": "controller@lab-project.iam.gserviceaccount.com",
        **settings,
    }
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    (tmp_path / "main.tf").write_text("\n".join(['module "capacity_circuit" {', *lines, "}"]))
    (tmp_path / "plan.tftest.hcl").write_text('mock_provider "google" {}\nrun "plan" { command = plan }')
    shutil.copytree(toolkit_module, tmp_path / "toolkit", ignore=shutil.ignore_patterns(".terraform*"))
    shutil.copy(toolkit_module / "versions.tf", tmp_path)
    run("terraform", "init", "-backend=false", cwd=tmp_path)
    done = subprocess.run(
        ["terraform", "test", "-no-color"],
        cwd=tmp_path,
        env=tools.terraform(),
        capture_output=True,
        text=True,
    )
    printed = " ".join((done.stdout + done.stderr).split())
    assert done.returncode == 1
    assert said in printed
    assert "s3cret" not in printed


def example_modules():
    blueprint = yaml.safe_load((ROOT / "deploy/toolkit-slurm.yaml").read_text())
    return {module["id"]: module for module in blueprint["deployment_groups"][0]["modules"]}


def test_the_blueprint_fits_the_module_and_gives_no_job_the_controllers_account(toolkit_module):
    modules = example_modules()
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


def test_the_blueprint_does_not_use_munge():
    assert example_modules()["controller"]["settings"]["enable_slurm_auth"] is True


def test_the_blueprint_has_no_cloud_half_where_the_controller_can_act_as_any_account():
    settings = example_modules()["capacity_circuit"]["settings"]
    in_own_project = settings.get("cloud_project") in (None, "$(vars.project_id)")
    assert not (settings.get("enable_cloud") and in_own_project)


def test_no_module_in_the_controllers_use_can_take_the_place_of_the_install():
    """gcluster lets a setting outrank `use`, and refuses a module in `use` that then supplies nothing."""
    in_manual = {module["id"]: module for module in yaml_in_manual("- id: capacity_circuit")}
    for controller in (example_modules()["controller"], in_manual["slurm_controller"]):
        assert "capacity_circuit" not in controller.get("use", ())
        for script in ("controller_startup_script", "login_startup_script"):
            assert controller["settings"][script] == f"$(capacity_circuit.{script})"


def yaml_in_manual(containing):
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text())
    (block,) = [block for block in blocks if containing in block]
    return yaml.safe_load(block)


def test_the_manual_gives_an_older_toolkit_the_provider_that_the_module_needs():
    needed = re.search(
        r'hashicorp/google"\s+version = "(.*?)"', (ROOT / "infra/toolkit/versions.tf").read_text()
    )
    providers = yaml_in_manual("terraform_providers")["terraform_providers"]
    assert set(providers) == {"google", "google-beta"}  # The block replaces both of gcluster's defaults.
    for provider in providers.values():
        assert provider["version"].split(",")[0] == needed[1].split(",")[0]


@pytest.fixture
def boot(startup_script, toolkit_module, tmp_path):
    """Runs a start-up script with stand-ins for gcloud and systemd-run. Returns its exit status."""

    def boot(machine, *, run="alone", bundle=toolkit_module / "capacity-circuit.tar.gz", systemd=None, **env):
        at_once = 'until [ "$1" = /bin/bash ]; do shift; done; "$@"; true'
        commands = {
            "gcloud": GCLOUD.format(bundle=bundle, folder=tmp_path),
            "sleep": "true",
            "systemd-run": systemd or at_once,
            "start": startup_script(machine, run),
        }
        for name, text in commands.items():
            (tmp_path / name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "toolkit.yaml").write_text(yaml.dump({"bucket_path": "gs://slurm-hpc/hpc-files"}))
        env["SLURM_CONFIG_YAML"] = str(tmp_path / "toolkit.yaml")
        argv = ["unshare", "--mount", "sh", "-c", SCRATCH, tmp_path, tmp_path / "start"]
        return subprocess.run(argv, env={"PATH": f"{tmp_path}:{os.defpath}", **env}, check=False).returncode

    return boot


@pytest.mark.install
@pytest.mark.namespaces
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
@pytest.mark.namespaces
def test_the_sites_own_script_runs_as_written_and_its_failure_still_stops_the_set_up(boot, tmp_path):
    assert boot("controller", SITE_STATUS="3") == 3
    assert (tmp_path / "var/lib/up/site-ran").read_text() == "the controller's $(own) `script`\n"


@pytest.mark.install
@pytest.mark.namespaces
def test_a_login_node_says_when_another_script_has_displaced_the_controllers_install(
    boot, startup_script, tmp_path
):
    notice = tmp_path / "etc/up/motd.d/capacity-circuit-controller"
    (tmp_path / "controller-script").write_text("#!/bin/bash\necho another module's")
    assert boot("login") == 0
    assert "NOT installed on the controller" in notice.read_text()

    (tmp_path / "controller-script").write_text(startup_script("controller"))
    assert boot("login") == 0
    assert not notice.exists()


@pytest.mark.install
@pytest.mark.namespaces
def test_a_login_node_that_cannot_read_the_controllers_script_logs_that_and_goes_on(boot, tmp_path):
    assert boot("login") == 0
    log = (tmp_path / "var/log/up/capacity-circuit-install.log").read_text()
    assert "Could not read the controller's start-up script" in log
    assert "no Python" in log
    assert not (tmp_path / "etc/up/motd.d/capacity-circuit-controller").exists()


@pytest.mark.install
@pytest.mark.namespaces
def test_the_controller_keeps_the_secrets_url_in_one_private_file(boot, tmp_path):
    (tmp_path / "secret").write_text(URL)
    assert boot("controller", run="cloud") == 0
    written = [file for top in ("etc", "var") for file in (tmp_path / top).rglob("*") if file.is_file()]
    (holder,) = [file for file in written if URL.encode() in file.read_bytes()]
    assert holder == tmp_path / "etc/up/capacity-circuit/webhook"
    assert holder.stat().st_mode & 0o777 == 0o600
    assert holder.stat().st_uid != 0
    assert not (tmp_path / "etc/up/motd.d/capacity-circuit-webhook").exists()


@pytest.mark.install
@pytest.mark.namespaces
def test_a_secret_that_cannot_be_read_is_told_at_login_with_a_command_that_fetches_it(boot, tmp_path):
    notice = tmp_path / "etc/up/motd.d/capacity-circuit-webhook"
    assert boot("controller", run="cloud") == 0
    assert "no Python" in (tmp_path / "var/log/up/capacity-circuit-install.log").read_text()
    assert [file.name for file in (tmp_path / "etc/up/capacity-circuit").iterdir()] == ["config.toml"]

    (tmp_path / "secret").write_text(URL)
    command = notice.read_text().split()[-1]
    argv = ["unshare", "--mount", "sh", "-c", SCRATCH, tmp_path, command]
    subprocess.run(argv, env={"PATH": f"{tmp_path}:{os.defpath}"}, check=True)
    assert (tmp_path / "etc/up/capacity-circuit/webhook").read_text() == URL
    assert not notice.exists()


def test_the_htcondor_fragment_uses_no_module_whose_runner_it_names():
    """The secrets module supplies only that runner, and gcluster refuses a module in `use` that supplies nothing."""
    _, access_point = yaml.safe_load((ROOT / "deploy/toolkit-htcondor.yaml").read_text())
    assert access_point["settings"]["access_point_runner"][0] == "$(secrets.access_point_runner)"
    assert "secrets" not in access_point["use"]
    assert "execute_point" in access_point["use"]  # For its autoscaler_runner.
