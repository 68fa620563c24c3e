"""No launch error is missed, counted twice, or given another's zone or time."""

import json
import time

import pytest

from capacity_circuit.hostlist import fold
from circuit_agent.base.actions import brief
from tests.helpers import cli

A, B = "us-west1-a", "asia-south1-b"
CLEAN = "No nodeset would have been excluded"
ODD = "The moon is in the wrong phase."
QUOTA = "Quota 'CPUS' exceeded. Limit: 8.0 in region us-west1."
GCLOUD = "ERROR: (gcloud.compute.instances.create) Could not fetch resource:"
ONE, TWO = "2026-02-03T04:05:06Z", "2026-02-03T05:30:00Z"


def out(zone):
    return (
        f"The zone 'projects/p/zones/{zone}' does not have enough resources available to fulfill the request."
    )


def log(*lines, program=""):
    """Each is its seconds past the hour, and its text."""
    return "".join(f"2026-02-03 04:{at // 60:02}:{at % 60:02},000 {program}{text}\n" for at, text in lines)


def v4(*lines):
    return log(*lines, program="77 1399 resume.py ")


@pytest.fixture
def replay(tmp_path):
    """Its JSON, and what it says without --json."""

    def run(*contents):
        paths = [tmp_path / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        result = cli("replay", "--json", *paths)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout), " ".join(cli("replay", *paths).stdout.split())

    return run


def told(result):
    return [(one["cause"], one["zone"], *one["nodes"]) for one in result["events"]]


@pytest.mark.parametrize(
    "text",
    [
        f"tries:\n  - error: {out(A)}\n    when: {ONE}\n  - error: {out(B)}\n    when: {TWO}",
        f"made: 2026-02-04 00:00:00\ntries:\n  - error: {out(A)}\n    when: {ONE}\n  - error: {out(B)}\n    when: {TWO}",
        f"- when: {ONE}\n  error: {out(A)}\n- when: {TWO}\n  error: {out(B)}",
        f"First, at {ONE}:\n{out(A)}\nThen at {TWO}:\n{out(B)}".replace(" not have", "\n  not have"),
        f"Twice:\n  {out(A)}\n  (2026-02-03 04:05:06 UTC)\n  {out(B)}\n  (2026-02-03 06:30 +0100)",
        f"At {ONE} we got {out(A)} At {TWO} we got {out(B)}",
        f"{ONE} {out(A)}\n{TWO} {out(B)}",
        f"{ONE} {GCLOUD}\n - {out(A)}\n{TWO} {GCLOUD}\n - {out(B)}",
        json.dumps({"tries": [{"error": out(A), "when": ONE}, {"error": out(B), "when": TWO}]}),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_each_error_of_a_paste_has_its_own_zone_and_time(replay, text, ending):
    events = replay(text.replace("\n", ending))[0]["events"]
    assert [(one["cause"], one["zone"], one["time"], one["nodes"]) for one in events] == [
        ("stockout", A, ONE, []),
        ("stockout", B, TWO, []),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"We saw:\n{out(A)}\nAnd {QUOTA}", [("stockout", A), ("quota", None)]),
        (f"We saw {out(A)} {out(B)}", [("stockout", A), ("stockout", B)]),
        (
            f"{GCLOUD}\n - The resource 'projects/p/zones/{A}/diskTypes/x' was not found",
            [("configuration", A)],
        ),
        (
            f"{GCLOUD}\n---\ncode: QUOTA_EXCEEDED\nmessage: x\n{GCLOUD}\n - {ODD}",
            [("quota", None), ("unknown", None)],
        ),
        (
            f"It said ZONE_RESOURCE_POOL_EXHAUSTED:\n A n2-standard-2 VM instance is currently unavailable in the {A}"
            f" zone.\n {out(A)}\n (resource type:pd-ssd)",
            [("disk", A)],
        ),
        (log((0, "INFO: resuming")) + f"\n{GCLOUD}\n - {out(A)}", [("stockout", A)]),
        (v4((0, "ERROR: Unsupported placement policy.")), [("configuration", None)]),
        (
            v4(
                (0, "ERROR: group operation failed: Requested minimum count of 3 VMs could not be created."),
                (2, f"ERROR: insert requests failed: { {out(A): ['n-0', 'n-1'], QUOTA: ['n-2']} }"),
            ),
            [("stockout", A, "n-0", "n-1"), ("quota", None, "n-2")],
        ),
        (
            v4((0, f'ERROR: failed to add n-4*2 to slurm, <HttpError 403 "{QUOTA}">')),
            [("quota", None, "n-4")],
        ),
    ],
)
def test_each_error_is_read_once(replay, text, expected):
    assert told(replay(text)[0]) == expected


@pytest.mark.parametrize(
    "text",
    [
        log((0, f"ERROR: Marking nodes n-0 as DOWN, reason: GCP Error: {ODD}")),
        log((0, f"ERROR: {ODD}")),
        log((0, f"ERROR: bulkInsert API failures: {ODD}")),
        log((0, f"INFO: [own choice] No VM for n-0: {ODD}")),
        log((0, f"INFO: [{B}] No VM for n-0: {ODD}")),
        log((0, f"_update_job: setting admin_comment to GCP Error: {ODD} for JobId=1")),
        log((0, f"update_node: node n-0 reason set to: <HttpError 418 {ODD}>")),
        v4((0, f"ERROR: {ODD}")),
        json.dumps({"timestamp": ONE, "jsonPayload": {"message": f"ERROR: {ODD}"}}),
        f"{GCLOUD}\n - {ODD}",
        f"Error: Error creating instance: {ODD}",
    ],
)
def test_a_log_with_an_unclassified_error_is_not_called_clean(replay, text):
    result, said = replay(text)
    assert [one["cause"] for one in result["events"]] == ["unknown"]
    assert ("1 error could not be classified" in said, ODD in said, CLEAN in said) == (True, True, False)


def test_an_error_that_is_pasted_many_times_is_read_once_and_quickly(replay):
    began = time.process_time()
    assert told(replay("Seen:\n" + f"  {out(A)}\n" * 2000)[0]) == [("stockout", A)]
    assert time.process_time() - began < 15


def test_a_log_with_a_line_that_could_not_be_read_is_not_called_clean(replay):
    assert CLEAN not in replay(log((0, f"ERROR: Marking nodes n-[0 as DOWN, reason: GCP Error: {ODD}")))[1]


def test_errors_that_may_be_no_launchs_exclude_nothing(replay):
    assert replay(log(*((100 * n, "ERROR: permission denied") for n in range(5))))[0]["circuits"] == []
    others = log(
        (0, "ctl cron[3]: ERROR: invalid"), (1, "ERROR: [capacity-circuit] Leaving n-0 to the Toolkit")
    )
    assert CLEAN in replay(others)[1]


@pytest.mark.parametrize("delay", [0, 5, 90])
def test_the_hooks_failure_counts_once_when_the_toolkits_line_follows(replay, delay):
    hook = log(
        (0, f"INFO: [own choice] No VM for n-[0-1]: {out(A)}"),
        (delay, f"INFO: [{B} spot] No VM for n-[0-1]: {QUOTA}"),
    )
    resume = hook + log((delay, f"ERROR: Marking nodes n-[0-1] as DOWN, reason: GCP Error: {out(A)}"))
    controller = log(
        *((delay, f"update_node: node n-{n} reason set to: GCP Error: {out(A)}") for n in (0, 1))
    )
    for files in ([hook], [resume], [resume, controller], [controller, resume]):
        result, _ = replay(*files)
        assert sorted(told(result)) == [("quota", None, "n-0", "n-1"), ("stockout", A, "n-0", "n-1")]
        assert [(one["nodeset"], one["cause"], one["failed_launches"]) for one in result["circuits"]] == [
            ("n", "stockout", 1)
        ]


@pytest.mark.parametrize("nodes", ["n-0", fold(f"n-{2 * n}" for n in range(200))], ids=["one", "cut short"])
def test_an_alternatives_vm_does_not_end_the_own_choices_outage(replay, nodes):
    resume = log(
        (0, f"INFO: [own choice] No VM for {nodes}: {out(A)}"),
        (30, f"INFO: [{B}] Made {brief(nodes)}"),
        (31, f"INFO: created 1 instances: nodes={nodes}"),
        (1200, "INFO: created 1 instances: nodes=n-0"),
    )
    result, said = replay(log((150, "Node n-0 now responding")), resume)
    assert ("success", B, "n-0") in [one[:3] for one in told(result)]
    assert [(one["outages"], one["outage_seconds"]) for one in result["circuits"]] == [(1, 1200)]
    assert "alternatives were tried 1 time, and made VMs in 1." in said


def test_a_guessed_cause_and_an_assumed_time_zone_are_owned_up_to(replay, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        try:
            _, said = replay(log((0, "update_node: node n-0 reason set to: Force clear booting state")))
        finally:
            patch.undo()
            time.tzset()
    assert ("is a guess" in said, "was read as JST" in said, "circuit" in said) == (True, True, False)
