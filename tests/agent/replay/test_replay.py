import gzip
import json
import time
from itertools import accumulate
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from capacity_circuit.classify import Diagnosis
from capacity_circuit.events import Event
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import decide
from capacity_circuit.sqlite_store import SqliteStore
from capacity_circuit.tracks import LAPSE
from capacity_circuit.transitions import unfinished_outage
from circuit_agent.cli import main
from circuit_agent.replay.timeline import Timeline
from lab import shapes
from tests.helpers import OWN, STOCKOUT, ZONE_A, T, cli, failed, push

EMPTY = "ZONE_RESOURCE_POOL_EXHAUSTED"
ENTRIES = [shapes.audit_entry(f"hpc-a-{n}", T + 150 * n, EMPTY if n < 3 else "") for n in range(4)]
LINES = "".join(json.dumps(entry) + "\n" for entry in ENTRIES)
EXAMPLE = Path(__file__).parents[3] / "docs/examples/resume.log"


@pytest.fixture
def replay(tmp_path):
    def run(content, *options):
        (tmp_path / "input").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("replay", tmp_path / "input", *options)

    return run


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        json.dumps(ENTRIES[::-1], indent=2),
        json.dumps(ENTRIES),
        json.dumps({"entries": ENTRIES}),
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        gzip.compress(LINES.encode()),
        b"\n".join(push(entry) for entry in ENTRIES),
        LINES + LINES,
    ],
    ids=["lines", "gcloud", "one line", "page", "windows", "gzip", "envelopes", "duplicated"],
)
def test_every_layout_gives_the_same_circuits(replay, content):
    result = json.loads(replay(content, "--json").stdout)
    assert {(event["kind"], event["zone"], *event["nodes"]) for event in result["events"]} == {
        ("stockout" if n < 3 else "success", ZONE_A, f"hpc-a-{n}") for n in range(4)
    }
    (circuit,) = result["circuits"]
    expected = {
        "nodeset": "hpc-a",
        "state": "half-open",
        "outages": 1,
        "outage_seconds": 450,
        "failed_launches": 3,
    }
    assert expected.items() <= circuit.items()


def test_one_bad_file_of_several_is_an_error_and_the_rest_are_still_read(replay):
    result = replay("Nothing to do with Slurm", EXAMPLE)
    assert (result.exit_code, "nothing recognisable" in result.stderr) == (1, True)
    assert "excluded, in 3 outages" in result.stdout


def test_standard_input():
    assert "excluded, in 1 outage" in cli("replay", "-", input=gzip.compress(LINES.encode())).stdout


def test_both_logs_and_both_generations(replay):
    log = f"""2026-07-01 10:00:00,123 ERROR: Marking nodes hpc-a-[0-1] as DOWN, reason: {STOCKOUT}
Traceback (most recent call last):
2026-07-01 10:00:01,123 ERROR: Resetting nodes hpc-b-0 to power_down. Reason: GCP Error: QUOTA_EXCEEDED: no
2026-07-01 10:00:02,123 ERROR: Marking nodes hpc-c-0 as DOWN. Reason: GCP Error: IP_SPACE_EXHAUSTED: no
[2026-07-01T10:00:03.000] update_node: node hpc-d-0 reason set to: {STOCKOUT}
[2026-07-01T10:00:04.000] update_node: node hpc-e-0 reason set to: admin says QUOTA_EXCEEDED
2026-07-01 10:05:00,000 INFO: created 2 instances: nodes=hpc-a-[0-1]
"""
    result = replay(log, "--json")
    events = [(event["kind"], len(event["nodes"])) for event in json.loads(result.stdout)["events"]]
    assert events == [("stockout", 2), ("quota", 1), ("network", 1), ("stockout", 1), ("success", 2)]
    assert result.stderr == ""


def test_a_log_that_was_pasted_or_coloured_reads_the_same_and_another_date_spelling_is_reported(replay):
    log = EXAMPLE.read_text()
    pasted = log.replace(" ERROR: ", "\xa0\x1b[01;31m\x1b[KERROR:\x1b[m\xa0")
    assert replay(pasted, "--json").stdout == replay(log, "--json").stdout
    assert "input:3: " in replay(log.replace("2026-07-01 10:02", "01/07/2026 10:02")).stderr


def test_the_summary_says_what_would_have_been_spared_and_what_to_do():
    said = " ".join(cli("replay", EXAMPLE).stdout.split())
    assert "2 nodesets would have been excluded, in 3 outages" in said
    assert "capacity: us-central1-f" in said
    assert "A quota to raise: NVIDIA_L4_GPUS" in said


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"protoPayload": {"sta', "not valid JSON"),
        ('{"a":', "not valid JSON"),
        ("prose", "not JSON"),
        ('{"other": 1}', "not a log entry"),
        ('{"a": "' + "x" * 6_000_000 + '"}', "limit of 1,000,000"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        (json.dumps(ENTRIES[0] | {"timestamp": "01/02/2026"}), "not a time"),
        (
            f"2026-07-01 10:00:00,1 ERROR: Marking nodes a-[0-999999999] as DOWN, reason: {STOCKOUT}",
            "200,000 nodes",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_reported_with_its_number_and_the_rest_is_read(replay, bad, cause):
    result = replay(f"{LINES}{bad}\n{LINES}", "--json")
    (complaint,) = result.stderr.splitlines()
    assert "input:5: " in complaint
    assert cause in complaint
    assert len(json.loads(result.stdout)["events"]) == 8


def test_a_bad_entry_in_gclouds_layout_spoils_only_itself(replay):
    result = replay(json.dumps(ENTRIES, indent=2).replace('"hpc-a-1-', "oops", 1), "--json")
    assert (len(result.stderr.splitlines()), len(json.loads(result.stdout)["events"])) == (1, 3)


def test_line_numbers_hold_past_the_first_buffer(replay):
    assert ":12001: " in replay(LINES * 3000 + "prose\n").stderr


@pytest.mark.parametrize(
    "content",
    ["", "hello\n", b"\x00\x01\xff" * 99, LINES.encode("utf-16"), gzip.compress(LINES.encode())[:-30]],
)
def test_a_file_with_nothing_recognisable_is_an_error(replay, content):
    result = replay(content)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Error: ")


def test_an_error_that_the_terminal_cannot_show_is_spelled_out():
    line = "2026-07-01 10:00:00 Marking nodes hpc-a-0 as DOWN, reason: GCP Error: \u2603\n"
    result = CliRunner(charset="ascii").invoke(main, ["replay", "-"], input=line.encode())
    assert (result.exit_code, "GCP Error: \\u2603" in result.stdout) == (0, True)


def test_a_query_that_found_nothing_is_not_called_malformed(replay):
    assert replay("[]\n").stderr.endswith(" it has no entries\n")


def test_cloud_logging_is_paged_and_a_rate_limit_is_waited_out(compute, monkeypatch):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    answers = [
        (200, {"entries": ENTRIES[:2], "nextPageToken": "more"}),
        (429, {}),
        (200, {"entries": ENTRIES[2:]}),
    ]
    asked = []
    compute.routes["/v2/entries:list"] = lambda _, body: asked.append(body) or answers.pop(0)
    result = cli("replay", "--project", "lab-project", "--since", "2d", "--json")
    assert [event["kind"] for event in json.loads(result.stdout)["events"]] == ["stockout"] * 3 + ["success"]
    assert [body.get("pageToken") for body in asked] == [None, "more", "more"]
    assert asked[0]["resourceNames"] == ["projects/lab-project"]
    assert any(shapes.stamp(time.time() - 2 * 86400 - slack)[:10] in asked[0]["filter"] for slack in (0, 600))


# Seconds since the last event: the same launch, a later one, and either side of half an hour and of a lapse.
GAPS = st.sampled_from([0, 10, 20, 300, 1790, 1810, LAPSE - 10, LAPSE + 10])
CAUSES = st.sampled_from([Cause.STOCKOUT, Cause.QUOTA, Cause.SUCCESS, Cause.UNKNOWN, Cause.UNKNOWN])


@settings(max_examples=1000)
@given(st.lists(st.tuples(GAPS, CAUSES), min_size=1, max_size=20))
def test_replay_finds_the_outages_that_the_policy_opens_and_that_history_records(steps):
    gaps, causes = zip(*steps, strict=True)
    history = list(zip(accumulate(gaps), causes, strict=True))
    timeline = Timeline([Event(T + at, Diagnosis(cause), "test", ("hpc-a-0",)) for at, cause in history], T)
    store, openings = SqliteStore(), 0
    for at, cause in sorted(history, key=lambda one: (one[0], one[1] is not Cause.SUCCESS)):
        merge = store.merge(OWN, Circuit.of(failed(at, cause)), T + at)
        openings += sum(one.after.out and not one.before.out for one in merge.transitions)
    recorded = [*store.history(0), *filter(None, [unfinished_outage(OWN, merge.after, timeline.last)])]

    def told(outages):
        return {one.time: (one.end, one.cause) for one in sorted(outages, key=lambda one: one.end)}

    assert told(timeline.outages()) == told(recorded)
    assert len(timeline.outages()) == openings
    assert (
        decide(timeline.nodesets[0].circuit, timeline.last).phase is decide(merge.after, timeline.last).phase
    )


def test_an_exclusions_comment_in_slurms_log_is_not_another_failure(replay):
    failure = f"[2026-07-01T10:00:00.000] update_node: node hpc-a-0 reason set to: {STOCKOUT}\n"
    echo = f'[2026-07-01T10:05:00.000] set it here! The error was: "{STOCKOUT} resources available"\n'
    events = json.loads(replay(failure + echo, "--json").stdout)["events"]
    assert [one["time"] for one in events] == ["2026-07-01T10:00:00Z"]


def test_an_empty_rotated_log_beside_others_is_no_error(tmp_path):
    (empty := tmp_path / "resume.log.1").touch()
    (zipped := tmp_path / "resume.log.2.gz").write_bytes(gzip.compress(b""))
    alone, beside = (
        CliRunner().invoke(main, ["replay", *map(str, files)])
        for files in ([EXAMPLE], [empty, EXAMPLE, zipped])
    )
    assert (beside.exit_code, beside.output) == (0, alone.output)
    assert CliRunner().invoke(main, ["replay", str(empty), str(zipped)]).exit_code == 1


def test_both_logs_count_the_jobs_that_the_controllers_alone_does(tmp_path):
    error = "GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED: No room."
    (script := tmp_path / "resume.log").write_text(
        f"2026-07-01 10:00:00,000 ERROR: Marking nodes hpc-a-0 as DOWN, reason: {error}\n"
    )
    (controller := tmp_path / "slurmctld.log").write_text(
        f"[2026-07-01T10:00:01.000] update_node: node hpc-a-0 reason set to: {error}\n"
        "[2026-07-01T10:00:01.000] Killing JobId=7 on failed node hpc-a-0\n"
    )
    for files in ([controller], [script, controller], [controller, script]):
        said = CliRunner().invoke(main, ["replay", "--json", *map(str, files)]).stdout
        assert json.loads(said)["cost"]["counted"]["jobs_killed"] == 1, files
