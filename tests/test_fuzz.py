"""The parsers that we wrote, on seeded nonsense. FUZZ=20000 makes it a long run."""

import io
import json
import os
from contextlib import suppress
from dataclasses import replace

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from capacity_circuit.entries import read_event
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.model import Circuit, Nodeset
from capacity_circuit.policy import decide
from capacity_circuit.store import CIRCUIT
from circuit_agent.platforms import PLATFORMS
from circuit_agent.replay.output import event_json
from circuit_agent.replay.reader import Reader
from circuit_agent.replay.timeline import Timeline
from circuit_agent.slurm import listings
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.snapshot import Snapshot
from lab import shapes
from tests.helpers import STOCKOUT, ZONE_A, T, failed, observed, situation_of

fuzz = settings(max_examples=int(os.environ.get("FUZZ", 200)))
MARK = "@mark@"
FAILED = shapes.audit_entry("hpc-a-1", T, "ZONE_RESOURCE_POOL_EXHAUSTED")
FAILED["protoPayload"]["status"]["details"] = [{"value": {"quotaExceeded": {"metricName": "m", "limit": 1}}}]
DOCUMENTS = [
    FAILED,
    shapes.operation("op", "hpc-a-1", T, [shapes.error("stockout", ZONE_A)], zone=ZONE_A, project="p"),
    {
        "error": shapes.error("quota", ZONE_A),
        "instanceActionDetails": {"action": "CREATING", "instance": "x"},
    },
    {
        "jsonPayload": {"message": f"Marking nodes hpc-a-[1-2] as DOWN, reason: {STOCKOUT}"},
        "timestamp": shapes.stamp(T),
    },
]
LOGS = f"""2026-07-01 10:00:00,123 ERROR: Marking nodes hpc-a-[0-1] as DOWN, reason: {STOCKOUT}
[2026-07-01T10:00:03.000] update_node: node hpc-d-0 reason set to: {STOCKOUT}
2026-07-01 10:05:00,000 INFO: created 2 instances: nodes=hpc-a-[0-1]
{json.dumps(FAILED)}
"""
OTHER_INPUTS = [
    f"tries:\n  - said: {STOCKOUT}\n    at: 2026-03-22 10:00 UTC\n  - said: QUOTA_EXCEEDED\n",
    f"""2026-07-01 10:00:00,000 1 2 resume.py ERROR: insert requests failed: {{'QUOTA_EXCEEDED': ['old-0']}}
2026-07-01 10:00:01,000 INFO: [own choice] No VM for old-[1-2]: {STOCKOUT}
2026-07-01 10:00:02,000 INFO: [us-west1-b] Made old-[1,2...
""",
    "---\n" + yaml.safe_dump(FAILED).replace("hpc-", "old-"),
    f"NodeName=old-1 CPUTot=2\n   Reason={STOCKOUT} [slurm@2026-03-22T10:00:00]\n",
    f"""Jul  1 10:00:00 ctl slurmctld[1]: update_node: node old-0 reason set to: Force clear booting state
[2026-07-01T10:00:00.000] requeue job JobId=4 due to failure of node old-0
[2026-07-01T10:00:01.000] _update_job: setting admin_comment to {STOCKOUT} for JobId=4
[2026-07-01T10:00:02.000] POWER: power_save: pid 9 waking nodes old-[1-2]
[2026-07-01T10:00:03.000] node old-1 not resumed by ResumeTimeout(300)
[2026-07-01T10:00:04.000] sched: Allocate JobId=4 NodeList=old-2
2026-07-01 10:00:05,000 ERROR: 2 instances failed to start: QUOTA_EXCEEDED (old-[3-4]) x
""",
]
scraps = (
    st.text()
    | st.text("[]-,0123456789\n =|@{}\"':/", max_size=12)
    | st.sampled_from(["\ud800", "x" * 2000, "-99999999999"])
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | scraps,
    lambda inner: st.lists(inner) | st.dictionaries(scraps, inner),
    max_leaves=4,
)


@st.composite
def spoiled(draw, value):
    """The document, with one part replaced."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 0:
        return draw(values)
    copy, key = (
        value.copy(),
        draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))),
    )
    copy[key] = draw(spoiled(value[key]))
    return copy


@st.composite
def spliced(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(scraps).replace("\ud800", "") + text[start + draw(st.integers(0, 9)) :]
    return text


def usable(event):
    """What is read can be stored, read back, replayed and printed."""
    circuit = Circuit.of(event.evidence("hpc", T))
    assert CIRCUIT.validate_json(CIRCUIT.dump_json(circuit)) == circuit
    assert len(Timeline([event], T).outages()) <= 1
    assert json.loads(event_json(event))["kind"] == event.diagnosis.cause.kind


@fuzz
@given(st.sampled_from(DOCUMENTS).flatmap(spoiled))
def test_an_entry_is_read_or_refused(document):
    event = None
    with suppress(ValueError):
        event = read_event(document)
    if event:
        usable(event)


@fuzz
@given(st.sampled_from([LOGS.replace("hpc-", "old-"), *OTHER_INPUTS]).flatmap(spliced))
def test_a_damaged_log_never_hides_a_later_entry(text):
    found = list(Reader(io.StringIO(f"{text}\n{LOGS}"), lambda *_: None))
    events = [one for one in found if isinstance(one, Event)]
    assert sorted((one.diagnosis.cause, *one.nodes) for one in events if one.subject.startswith("hpc-")) == [
        ("stockout", "hpc-a-0", "hpc-a-1"),
        ("stockout", "hpc-a-1"),
        ("stockout", "hpc-d-0"),
        ("success", "hpc-a-0", "hpc-a-1"),
    ]
    Timeline(found, T)
    for event in events:
        usable(event)


@fuzz
@given(st.lists(scraps.filter(lambda text: text != "none"), min_size=1, max_size=4))
def test_a_reason_stays_with_its_node_whatever_it_holds(reasons):
    rows = [
        (f"n-{n}", "2", "9", "", "", "p", "idle+drain", "root", "5", reason)
        for n, reason in enumerate(reasons)
    ]
    groups, partitions = listings.parse_nodes("".join(MARK.join(row) + f"{MARK}\n" for row in rows), MARK)
    assert {node: group.reason for group in groups for node in group.nodes} == {
        row[0]: row[-1] for row in rows
    }
    assert len(partitions["p"]) == len(reasons)


NODESET, SITE = Nodeset(name="a", nodes="a-[0-3]"), Site(PLATFORMS["cluster-toolkit"])
LISTINGS = {
    "nodes": "a-[0-3]|2|1000|x,y|gpu:a100:2(S:0)|p|down+cloud|root|1798202851|GCP Error|\n"
    "b-0|4|4000|(null)|(null)|p|idle+cloud+powered_down|root|0|none|\n",
    "jobs": "1_[1-5:2%2]|PENDING|p|2-4|1|17|18|N/A|N/A|BeginTime|(null)||a-[0-1]|1|1|"
    "4|2|1G|gres/gpu:a100:2|N/A|N/A|[x*2&(y)]|a-3|team|1-00:00:00|acct|normal|ann|staff|alternatives=none|align|\n",
    "reservations": "ReservationName=capacity-circuit-a StartTime=17 EndTime=18 Nodes=a-[0-3]"
    " Flags=PURGE_COMP=1-00:05:00 Comment=x\n",
    "settings": "SLURM_VERSION = 24.11.5\nSuspendExcNodes = a-[0-3]:2\nSuspendTime = 300 sec\n"
    "AuthInfo = cred_expire=9\n",
}


def snapshot_of(nodes, jobs, reservations, settings):
    groups, partitions = listings.parse_nodes(nodes, "|")
    settings = replace(listings.parse_settings(settings), hardware=listings.parse_hardware(nodes, "|"))
    rest = listings.parse_reservations(reservations), settings
    return Snapshot(T, groups, partitions, listings.parse_jobs(jobs, "|"), *rest)


@fuzz
@given(st.data())
def test_slurms_output_is_refused_or_gives_a_plan_that_names_only_the_nodesets_nodes(data):
    name = data.draw(st.sampled_from(list(LISTINGS)))
    assert snapshot_of(**LISTINGS).nodes == NODESET.names | {"b-0"}
    try:
        snapshot = snapshot_of(**LISTINGS | {name: data.draw(spliced(LISTINGS[name]))})
    except ValueError:
        return
    notes, _ = observed(snapshot, ledger := Ledger(), FailoverNotes(), of=NODESET)
    decision = decide(Circuit.of(failed()), T + data.draw(st.sampled_from([1, 60])))
    for action in plan(situation_of(snapshot, notes, [NODESET], {"a": decision}, SITE, T, ledger)).actions:
        for key, _, value in (term.partition("=") for term in action.argv):
            if key in ("nodes", "nodename"):
                assert set() < expand(value) <= NODESET.names & snapshot.nodes
