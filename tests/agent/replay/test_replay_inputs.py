"""What people really have: each carrier, each of the Toolkit's wordings, and what they paste."""

import json

import pytest
import yaml

from capacity_circuit.entries import read_event
from lab import shapes
from tests.helpers import STOCKOUT, ZONE_A, T, cli

REASON = f"update_node: node hpc-a-3 reason set to: {STOCKOUT}"
MARKING = f"Marking nodes hpc-a-3 as DOWN, reason: {STOCKOUT}"
WHEN = "2026-02-03T04:05:06"


@pytest.fixture
def replay(tmp_path):
    def run(*contents):
        for number, content in enumerate(contents):
            (tmp_path / str(number)).write_text(content if isinstance(content, str) else json.dumps(content))
        result = cli("replay", "--json", *(tmp_path / str(n) for n in range(len(contents))))
        assert (result.exit_code, result.stderr) == (0, "")
        return json.loads(result.stdout)

    return run


def told(result):
    return [(one["cause"], one["zone"], *one["nodes"]) for one in result["events"]]


def log(*messages):
    """Each is its seconds past the hour, and its text."""
    return "".join(f"[2026-02-03T04:{at // 60:02}:{at % 60:02}.000] {text}\n" for at, text in messages)


def entry(message, **more):
    return {"timestamp": f"{WHEN}Z", "jsonPayload": {"message": message}, **more}


@pytest.mark.parametrize(
    "content",
    [
        f"[{WHEN}.123] {REASON}",
        f"[Feb  3 04:05:06.123456  812 worker[3]   0x7f9c88cfb6c0] {REASON}",
        f"Feb 03 04:05:06 ctl slurmctld[812]: slurmctld: {REASON}",
        f"Feb  3 04:05:06 ctl slurmctld: {REASON}",
        f"Tue 2026-02-03 04:05:06 ctl slurmctld[812]: [{WHEN}.123] {REASON}",
        f"{WHEN}+0100 ctl resume.py[99]: ERROR: {MARKING}",
        f"<30>1 {WHEN}.5+00:00 ctl slurmctld 812 - - {REASON}",
        {"MESSAGE": REASON, "__REALTIME_TIMESTAMP": "1770091506000000"},
        entry(f"ERROR: {MARKING}"),
        entry(REASON),
        {"timestamp": f"{WHEN}Z", "textPayload": f"2026-02-03 04:05:06,001 ERROR: {MARKING}"},
        "---\n" + yaml.safe_dump(entry(f"ERROR: {MARKING}")),
        f"2026-02-03 04:05:06,001 ERROR: [own choice] {MARKING}\n"
        "2026-02-03 04:05:40,001 INFO: [b] created 1 instances: nodes=hpc-a-3",
    ],
)
def test_a_line_is_read_whatever_carries_it(replay, content):
    result = replay(content)
    assert told(result) == [("stockout", ZONE_A, "hpc-a-3")]
    assert "-02-03T0" in result["events"][0]["time"]


def test_the_functions_read_resume_logs_entries_and_not_slurmctlds_in_which_users_can_write():
    assert read_event(entry(f"ERROR: {MARKING}")).diagnosis.cause == "stockout"
    assert read_event(entry(REASON)).diagnosis.cause == "ignored"


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("GCP MIG Error: QUOTA_EXCEEDED: no", "quota"),
        ("GCP TPU Error: There is no more capacity in the zone", "stockout"),
        ("MIG Error (LIST_UNAVAILABLE): could not list", "transient"),
        ("Reservation is not active, nodes cannot be resumed", "reservation"),
        ("ZONE_RESOURCE_POOL_EXHAUSTED: no", "stockout"),
        ("Invalid value for field 'resource.disks'", "configuration"),
        ("(Code:InsufficientHostCapacity)Failure when resuming nodes", "stockout"),
    ],
)
def test_each_way_of_failing_a_node(replay, reason, cause):
    assert told(replay(log((0, f"update_node: node n-1 reason set to: {reason}")))) == [(cause, None, "n-1")]


def test_a_persons_reason_is_no_failure(replay):
    assert (
        told(replay(log((0, "update_node: node n-1 reason set to: GPU was not found, invalid firmware"))))
        == []
    )


OLD_RESUME_LOG = f"""\
2026-02-03 04:00:00,100 ERROR: 2 instances failed to start: ZONE_RESOURCE_POOL_EXHAUSTED (hpc-a-[0-1]) id
2026-02-03 04:00:00,300 ERROR: errors from insert for node 'hpc-a-0' (operation-1): {STOCKOUT}
"""


def test_a_failure_in_several_lines_and_files_counts_once(replay):
    resume = (
        OLD_RESUME_LOG
        + f"2026-02-03 04:00:00,200 ERROR: Marking nodes hpc-a-[0-1] as DOWN, reason: {STOCKOUT}\n"
    )
    controller = log(
        *((0, f"update_node: node hpc-a-{n} reason set to: {STOCKOUT}") for n in (0, 1)),
        *(
            (290, f"node hpc-a-{n} not resumed by ResumeTimeout(300), setting DOWN and POWERED_DOWN")
            for n in (0, 1)
        ),
    )
    for files in ([OLD_RESUME_LOG], [resume], [controller], [controller, resume, resume]):
        result = replay(*files)
        assert told(result) == [("stockout", ZONE_A, "hpc-a-0", "hpc-a-1")]
        assert [(one["outages"], one["failed_launches"]) for one in result["circuits"]] == [(1, 1)]


def test_a_refusal_at_once_before_release_1_42(replay):
    error = """('hpc-a:0', <HttpError 403 when requesting https://x returned "Quota 'CPUS' exceeded.". Details: "">)"""
    result = replay(f"2026-02-03 04:00:00,100 ERROR: bulkInsert API failures: {error}\n")
    assert [(one["nodeset"], one["cause"]) for one in result["circuits"]] == [("hpc-a", "quota")]


LATER = [
    (0, "update_node: node hpc-a-0 reason set to: Force clear booting state"),
    (0, "requeue job JobId=7 due to failure of node hpc-a-0"),
    (1, "_update_job: setting admin_comment to GCP Quota Exceeded: Quota 'CPUS' exceeded. for JobId=7"),
    (60, "update_node: node hpc-a-1 reason set to: Force clear booting state"),
    (60, "Killing JobId=8 on failed node hpc-a-1"),
    (1800, "sched: Allocate JobId=7 NodeList=hpc-a-2 #CPUs=1 Partition=p"),
    (1830, "Node hpc-a-2 now responding"),
    (1900, "update_node: node hpc-a-2 reason set to: Preempted instance"),
    (1900, "requeue job JobId=7 due to failure of node hpc-a-2"),
]


@pytest.mark.parametrize("layout", ["log", "entries, newest first"])
def test_the_later_toolkits_cause_is_in_a_jobs_comment_and_the_jobs_are_counted(replay, layout):
    entries = [entry(text, timestamp=shapes.stamp(T + at)) for at, text in reversed(LATER[:3])]
    result = replay(log(*LATER) if layout == "log" else entries)
    assert told(result)[0] == ("quota", None, "hpc-a-0")
    if layout == "log":
        assert [(one["outages"], one["outage_seconds"], one["cause"]) for one in result["circuits"]] == [
            (1, 1830, "quota")
        ]
        counted = {"jobs_killed": 1, "jobs_requeued": 1, "hours_waited": 0.5, "preemptions": {"hpc-a": 1}}
        assert result["cost"] == {"counted": counted, "estimated": {"probe_vm_hours": 0.05}}


def test_a_guessed_cause_gives_way_to_resume_logs(replay):
    resume = "2026-02-03 04:00:00,000 ERROR: Resetting nodes hpc-a-0 to power_down. Reason: GCP Error: QUOTA_EXCEEDED\n"
    assert [one["cause"] for one in replay(log(LATER[0]), resume)["circuits"]] == ["quota"]


def test_three_timeouts_open_a_circuit_that_only_a_registration_closes(replay):
    timeouts = [(400 * n, f"node hpc-a-{n} not resumed by ResumeTimeout(300)") for n in range(3)]
    created = "2026-02-03 04:20:00,000 INFO: created 1 instances: nodes=hpc-a-5\n"
    assert replay(log(*timeouts), created)["circuits"][0]["next_probe"]
    assert not replay(log(*timeouts, (1200, "Node hpc-a-5 now responding")))["circuits"][0]["next_probe"]


def test_gclouds_default_yaml(replay):
    entries = [shapes.audit_entry(f"hpc-a-{n}", T + 100 * n, "" if n else "QUOTA_EXCEEDED") for n in range(2)]
    text = yaml.safe_dump_all(entries, explicit_start=True)
    assert replay(text.replace("\n", "\r\n")) == replay(text) == replay(entries)


GROUP_ERROR = {
    "error": {"code": "IP_SPACE_EXHAUSTED", "message": "no"},
    "instanceActionDetails": {
        "action": "CREATING",
        "instance": f"https://x/projects/p/zones/{ZONE_A}/instances/ep-ab12",
    },
    "timestamp": f"{WHEN}-07:00",
}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ([GROUP_ERROR], [("network", ZONE_A, "ep-ab12")]),
        (yaml.safe_dump(GROUP_ERROR), [("network", ZONE_A, "ep-ab12")]),
        (
            "NodeName=n-0 CPUTot=2\n   State=IDLE\n\n" * 2000
            + f"NodeName=n-1 CPUTot=2\n   BootTime=2020-01-01T00:00:00\n   Reason={STOCKOUT} [slurm@{WHEN}]\n",
            [("stockout", ZONE_A, "n-1")],
        ),
        (
            f"REASON USER TIMESTAMP NODELIST\nGCP Error: QUOTA_EXCEEDED root {WHEN} n-[1-2]\n"
            f"GCP Error: IP_SPACE_EXHAUSTED root {WHEN} m-1\nbad fan root {WHEN} m-2\n",
            [("quota", None, "n-1", "n-2"), ("network", None, "m-1")],
        ),
        (
            "ERROR: (gcloud.compute.instances.create) Could not fetch resource:\n - The zone"
            f" 'projects/p/zones/{ZONE_A}' does not have enough\n   resources available to fulfill the request.\n",
            [("stockout", ZONE_A)],
        ),
    ],
    ids=["group", "group as YAML", "scontrol", "sinfo", "gcloud"],
)
def test_what_people_paste_or_export(replay, content, expected):
    assert told(replay(content)) == expected


@pytest.mark.parametrize(
    ("code", "cause"), [(3, "configuration"), (7, "configuration"), (14, "transient"), (8, "unknown")]
)
def test_an_entrys_status_code_is_a_last_resort(code, cause):
    document = shapes.audit_entry("hpc-a-0", T, "Words that nobody has met")
    document["protoPayload"]["status"]["code"] = code
    assert read_event(document).diagnosis.cause == cause


@pytest.mark.parametrize(
    "line",
    [
        f"[{WHEN}] some tool said ZONE_RESOURCE_POOL_EXHAUSTED",
        json.dumps(entry("it was QUOTA_EXCEEDED, I think")),
    ],
)
def test_silence_about_a_known_error_is_an_error(line):
    result = cli("replay", "-", input=f"[{WHEN}] all is well\n{line}\n")
    assert (result.exit_code, "No nodeset would" in result.stdout) == (1, False)
    assert "standard input:2: this names an error of Google's" in result.stderr


@pytest.mark.parametrize(
    "text",
    ["a,b\n1,2\n", "---\na: &a [1]\nb: [*a, *a]\n", "---\na: " + "[" * 200_000, "x\n" * 4_000_000],
    ids=["csv", "aliases", "depth", "endless"],
)
def test_a_format_that_is_not_read_gets_advice(text):
    result = cli("replay", "-", input=text)
    assert (result.exit_code, "Give it resume.log" in result.stderr) == (1, True)
