import re
import subprocess
from pathlib import Path
from typing import get_args

import pytest
from pydantic import ValidationError

from circuit_agent.config import Config, load
from circuit_agent.machines.prices import names_a_machine
from circuit_agent.platforms import PLATFORMS
from lab.product import COMMAND
from tests.helpers import CONFIG, cli


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("us-central1-a", " US-Central1-A").replace("a2-highgpu", "A2-HighGPU"),
        lambda text: 'platform = "Cluster-Toolkit"\n' + text,
    ],
)
def test_a_config_as_people_save_it_reads_the_same(tmp_path, saved):
    (tmp_path / "clean").write_text(CONFIG)
    (tmp_path / "saved").write_bytes(saved(CONFIG).encode())
    assert load(tmp_path / "saved").model_dump() == load(tmp_path / "clean").model_dump()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            CONFIG.replace("machine_type", "machinetype"),
            "nodesets.a: machinetype is not a key; did you mean machine_type?",
        ),
        (CONFIG.replace("cluster", "Cluster"), "did you mean cluster?"),
        (CONFIG.replace('cluster = "hpc"', ""), "cluster: missing; add it"),
        (CONFIG.replace('"hpc"', '"my cluster"'), "cluster: use only letters, digits"),
        (CONFIG.replace('["us-central1-a"]', '"us-central1-a"'), "nodesets.a.zones: write it as a list"),
        (CONFIG.replace("us-central1-a", "us-central1"), "nodesets.a.zones.0: 'us-central1' is not a zone"),
        (CONFIG.replace("[0-7]", "[0-7"), "nodesets.a.nodes: 'hpc-a-[0-7' is not a hostlist"),
        (CONFIG.replace("[0-7]", "[0-99999999]"), "200,000 nodes"),
        (CONFIG + '[nodesets.b]\nnodes = "hpc-a-7"', "nodesets.b.nodes: hpc-a-7 is in a too"),
        (CONFIG + "[nodesets.b]", "nodesets.b.nodes: missing"),
        (CONFIG + "[nodesets.b]\ncpus = 2", 'needs scheduler = "htcondor"'),
        (CONFIG + "observe_only = true", "observe_only belongs at the top"),
        ('platform = "aws"\n' + CONFIG, "platform: Input should be 'cluster-toolkit'"),
        ("lease = 1\n" + CONFIG, "lease: Input should be greater than or equal to 20"),
        ('cluster = "x"\nnodesets = 3', "[nodesets.NAME]"),
        ("cluster = hpc", "not valid TOML: Invalid value (at line 1"),
        (CONFIG.encode("utf-16"), "save it as UTF-8"),
        (None, "no such file"),
    ],
)
def test_a_bad_config_gets_one_line_with_the_file_the_key_and_the_fix(tmp_path, text, said):
    path = tmp_path / "config.toml"
    if text:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = cli("--config", path, "agent", "--once")
    (line,) = result.output.splitlines()
    assert result.exit_code == 1
    assert line.startswith(f"Error: {path}: ")
    assert said in line


def test_the_option_outranks_the_variable_before_or_after_the_command(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_text(CONFIG.format(dir=tmp_path))
    monkeypatch.setenv("CAPACITY_CIRCUIT_CONFIG", "/nowhere.toml")
    assert cli("--config", path, "status").exit_code == cli("status", "--config", path).exit_code == 0
    assert "/nowhere.toml" in cli("status").output


def test_keys_that_do_nothing_load_with_a_warning_in_the_log_and_in_doctor(tmp_path):
    path, unread = tmp_path / "config.toml", 'fallbacks = ["b"]\nmin_idle = 2\nmax_size = 1\n'
    start = f'bin_dir = "{tmp_path}"\n{CONFIG.format(dir=tmp_path)}'
    path.write_text(f'{start}{unread}[nodesets.b]\nnodes = "b-1"')
    for command in (["agent", "--once"], ["doctor"]):
        done = subprocess.run([COMMAND, "--config", path, *command], capture_output=True, text=True)
        warned = re.findall(
            r'WARNING.* nodesets.a.(\w+) has no effect with scheduler = "slurm"', done.stdout + done.stderr
        )
        assert warned == ["fallbacks", "max_size", "min_idle"]
    path.write_text(start)
    assert list(load(path).warnings()) == []


@pytest.mark.parametrize(
    "line",
    [
        'webhook_file = "https://127.0.0.1/s3cret"',
        'webhook_file = " <HTTPS://127.0.0.1/s3cret>"',
        'webhook_file = "/etc/capacity-circuit/https://127.0.0.1/s3cret"',
        'webhook_file = "127.0.0.1:9/s3cret"',
        'command = "https://127.0.0.1/s3cret"',
    ],
)
def test_a_url_in_place_of_a_path_is_refused_and_never_shown_or_stored(tmp_path, line):
    path, state = tmp_path / "config.toml", tmp_path / "state"
    state.mkdir()
    good = f'bin_dir = "{tmp_path}"\n{CONFIG.format(dir=state)}'

    def output(*command):
        done = subprocess.run([COMMAND, "--config", path, *command], capture_output=True, text=True)
        return done.stdout + done.stderr

    path.write_text(good)
    output("agent", "--once")  # So that the agent can go on with its last good config.
    path.write_text(f"{good}\n[notify]\n{line}")
    for command in (["agent", "--once"], ["doctor"], ["status"]):
        said = output(*command)
        assert "s3cret" not in said
        assert "looks like a URL" in said
    stored = {file.name: file.read_bytes() for file in state.rglob("*") if file.is_file()}
    assert {"state.db", "last-config.private.json"} <= set(stored)
    assert [name for name, content in stored.items() if b"s3cret" in content] == []


@pytest.mark.parametrize(
    "path", ["/etc/capacity-circuit/webhook", "/srv.d/chat.example.com/url", "./url.txt"]
)
def test_a_path_is_not_taken_for_a_url(path):
    assert Config(cluster="hpc", notify={"webhook_file": path}).notify.webhook_file == Path(path)


def test_a_traceback_would_not_show_a_webhooks_url():
    url = "https://127.0.0.1/s3cret"
    assert "s3cret" not in repr(Config(cluster="hpc", notify={"webhook": url}))
    with pytest.raises(ValidationError) as caught:
        Config(cluster="hpc", notify={"webhook_file": url})
    assert "s3cret" not in str(caught.value)


def test_the_config_accepts_every_platform_and_no_other():
    assert set(get_args(Config.model_fields["platform"].annotation)) == set(PLATFORMS)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"a = {'[' * 5000}{']' * 5000}", "nested too deeply"),
        (f"lease = {'9' * 5000}", "far too long"),
        (f"[power]\nsuspend_time = {'9' * 400}", "power.suspend_time"),
        ("[budget]\nper_month = true", "write a number of dollars"),
        ('[budget]\nper_month = "$500"', "budget.per_month: write a number of dollars"),
        ("[budget]\nper_month = 5\nassume_time_limit = 24", "with its unit"),
        ("[budget]\nper_month = 5\n[budget.accounts]\nobserve_only = true", "belongs at the top"),
        ('[budget]\nper_month = 5\n[budget.accounts]\nassume_time_limit = "1h"', "belongs under [budget]"),
        ("[budget]\nper_month = 5\n[budget.accounts]\ngenomics = nan", "budget.accounts.genomics"),
        ('[budget]\nper_month = 5\nassume_time_limit = "a day"', "budget.assume_time_limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_value_that_makes_no_sense_gets_a_message(tmp_path, text, said):
    (path := tmp_path / "config.toml").write_text(f'cluster = "hpc"\n{text}\n')
    result = cli("status", "--config", path)
    assert (result.exit_code, said in result.output) == (1, True)


def test_a_bad_date_in_the_toolkits_config_gets_a_message(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        "slurm_cluster_name: hpc\nwritten: 2027-13-45\nnodeset: {}\n"
    )
    result = cli("init", "--print", "--toolkit-config", path, "--config", tmp_path / "none")
    assert (result.exit_code, "not valid YAML: month must be" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("key", "known"),
    [
        ("g2-standard-4 spot", True),
        ("g2-standard-5", False),
        ("g2-standrd-4", False),
        ("n2-highmem-8", True),
        ("nvidia-tesla-t4", True),
    ],
)
def test_a_price_has_to_name_a_machine(key, known):
    assert names_a_machine(key, ["g2-standard-4"]) == known
