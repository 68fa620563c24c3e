"""`status`, `open`, `close` and `report`, with no scheduler."""

import html
import json
import os
import re
import subprocess
import time

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from capacity_circuit.report import AlternativeRow, Report, Row
from circuit_agent.cli import COMMANDS
from circuit_agent.cli.status_text import lines
from circuit_agent.daemon.database import open_database
from lab.product import COMMAND
from tests.helpers import CONFIG, ZONE_A, ZONE_B, ZONE_C, T, cli, failed, nodeset

HOSTILE = "<script>document.title='pwned'</script><img src=x> \x1b[31m[bold]\u202e"
LONG = "a3-ultragpu-reserved-east"


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_text(CONFIG.format(dir=tmp_path) + f'[nodesets.{LONG}]\nnodes = "x-1"\nzones = ["{ZONE_B}"]\n')
    monkeypatch.setenv("CAPACITY_CIRCUIT_CONFIG", str(path))
    return path


@pytest.fixture
def history(config):
    """A stockout in the first half of the last 20 hours, and a broken config that is still going on."""
    database, now = open_database(config.parent / "state"), time.time()
    for key, hours, cause in (
        ("a", 20, Cause.STOCKOUT),
        *(("a", hours, Cause.STOCKOUT) for hours in range(19, 10, -1)),
        ("a", 10, Cause.SUCCESS),
        (LONG, 0.1, Cause.CONFIGURATION),
    ):
        database.add(
            CircuitKey.of_nodeset("hpc", key),
            Circuit.of(
                Evidence(now - hours * 3600, cause, text=HOSTILE, zone=ZONE_A, source="slurmctld.log")
            ),
        )
        database.save(now)
    database.record([Record(now - 60, "nodeset hpc a", "moved", count=7)])
    database.save(now)
    cli("open", "a", "--for", "1h", "--reason", HOSTILE)


def test_status_says_in_words_what_is_out_and_is_plain_when_piped(history):
    said = subprocess.run([COMMAND, "status"], capture_output=True, text=True, check=True).stdout
    assert "\x1b" not in said
    assert said.startswith("Nodeset a is out of use until ")
    assert f"Nodeset {LONG} has been out for 6m" in said
    assert "an administrator has to fix it" in said
    assert "has never run" in said


def test_status_says_nothing_of_what_is_well_and_one_thing_of_alternatives_that_are_alike():
    def alternative(zone, decision, **more):
        offering = Offering(name=f"a on {zone}", of="a", zones=(zone,), differs_in={"zones"})
        return AlternativeRow(offering, decision, **more)

    def said(own, *alternatives):
        row = Row(nodeset(), own, waiting=2, alternatives=alternatives, saved=5)
        return list(lines(Report(cluster="hpc", time=T, rows=[row, Row(nodeset("b"), Decision())]), T + 5))[
            :-1
        ]

    out = decide(Circuit.of(failed(zone=ZONE_A)), T)
    unused = [
        alternative(zone, Decision(), unused_because="it is only for a job") for zone in (ZONE_B, ZONE_C)
    ]
    assert said(Decision(), *unused) == ["No nodeset is out."]
    queued = alternative(
        "us-central1-f", Decision(), queued="hpc-a-0", unused_because="it is at its max_nodes"
    )
    found = said(out, *unused, queued)
    assert found[:2] == [
        f"Nodeset a has been out for 5s, because of a stockout in {ZONE_A}.",
        "  2 jobs wait for it.",
    ]
    assert found[3:] == [
        "  Alternative us-central1-f queues at Google for hpc-a-0.",
        f"  Each of the alternatives {ZONE_B} and {ZONE_C} is not used now (it is only for a job).",
        "  Waiting usually helps.",
    ]


def test_open_does_not_claim_an_effect_while_the_agent_only_observes(config):
    config.write_text(f"observe_only = true\n{config.read_text()}")
    assert "changes no launch" in " ".join(cli("open", "a", "--for", "1h").stdout.split())


def test_status_as_json(history):
    first, second = json.loads(cli("status", "--json").stdout)["nodesets"]
    assert (first["state"], first["allowance"], first["cause"], first["message"]) == (
        "open",
        0,
        "opened",
        HOSTILE,
    )
    assert (second["cause"], second["source"], bool(second["next_probe"])) == (
        "configuration",
        "slurmctld.log",
        True,
    )


def test_close_ends_an_override(history):
    assert cli("close", "a").exit_code == 0
    assert json.loads(cli("status", "--json").stdout)["nodesets"][0]["state"] == "closed"


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["open", "A3-ultragpu-reserved", "--for", "2h"], 1, f"did you mean {LONG}?"),
        (["close", "zzz"], 1, "choose from: a, "),
        (["open", "a", "--for", "2"], 2, "like 45m, 2h or 30d"),
        (["open", "a", "--for", "0s"], 2, "from 1s to 400d"),
        (["open", "a", "--for", "1 Hour 30min"], 0, "is out of use until"),
        (["report", "x.log", "-o", "./x.log"], 2, "is one of the inputs"),
        (["report", "x.log", "--since", "1d"], 2, "does not apply to files"),
        (["why", "a", "--config", "typo.toml"], 1, "no such file"),
        (["status", "--all"], 1, "no [cloud] section"),
        (["report", "-o", "/nowhere/report.html"], 1, "No such file"),
    ],
)
def test_what_a_person_may_type(config, args, code, said):
    result = cli(*args)
    assert (result.exit_code, said in result.output) == (code, True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_an_example(command):
    assert re.search(r"Examples?:\n.*capacity-circuit " + command, cli(command, "--help").stdout)


def test_version_and_completion(config):
    assert re.search(r"version \d+\.\d+", cli("--version").stdout)
    env = {
        **os.environ,
        "_CAPACITY_CIRCUIT_COMPLETE": "bash_complete",
        "COMP_WORDS": "capacity-circuit open a3",
        "COMP_CWORD": "2",
    }
    assert (
        subprocess.run([COMMAND], env=env, capture_output=True, text=True, check=True).stdout
        == f"plain,{LONG}\n"
    )


# Runs beside the page, since the page itself allows no script, and reports what the browser made of it.
HARNESS = """<iframe src="report.html" width="1200" height="900" onload="
  const page = this.contentDocument, text = (query) => [...page.querySelectorAll(query)].map(e => e.innerText);
  const width = (query) => page.querySelector(query).getBoundingClientRect().width;
  document.body.innerText = JSON.stringify({
    title: page.title, active: page.querySelectorAll('script, img, link').length, figures: text('.figures b'),
    share: width('.lane i.stockout') / width('.lane'), zones: text('#zones td'), errors: text('#latest .text.quiet'),
    reasons: text('#overrides .text'), overflows: page.documentElement.scrollWidth > 1200})"></iframe>"""


@pytest.mark.browser
def test_the_report_in_a_browser(history, tmp_path):
    cli("report", "-o", tmp_path / "report.html")
    (tmp_path / "harness.html").write_text(HARNESS)
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    argv = [
        "chromium",
        "--headless",
        *quiet.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
    ]
    argv += [
        f"--user-data-dir={tmp_path}/profile",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        f"file://{tmp_path}/harness.html",
    ]
    dom = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    assert (seen["title"], seen["active"], seen["overflows"]) == ("Capacity report: hpc", 0, False)
    assert (seen["errors"], seen["reasons"]) == ([shown] * 2, [shown])
    assert seen["figures"] == ["2", "10h00m", "7", "0"]
    assert seen["share"] == pytest.approx(0.5, abs=0.02)
    assert seen["zones"][::4] == [ZONE_A, ZONE_B]
    assert seen["zones"][-1] == "unknown: it was not tried"


def test_the_report_from_replayed_logs():
    page = cli("report", "docs/examples/resume.log", "-o", "-").stdout
    assert re.findall(r"<b>(.*?)</b>", page) == ["3", "43m05s", "10", "7"]
