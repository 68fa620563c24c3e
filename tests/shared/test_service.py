"""The functions' logic. tests/functions runs it on the emulators."""

import json
from dataclasses import replace

import pytest

from capacity_circuit.compute import Operations
from capacity_circuit.decision import Decision
from capacity_circuit.history import Record
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import AUDIT, Cause, Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from capacity_circuit.pools import OUTSIDERS, PoolState, pool_states
from capacity_circuit.report import AlternativeRow, Report, Row, SentAttempt, Spending
from capacity_circuit.service.entries import EntryService
from capacity_circuit.service.push import FunctionSettings, Push, TooSoon, serve
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from capacity_circuit.tracks import failing
from lab import shapes
from tests.helpers import OWN, POOL, ZONE_A, T, failed, nodeset, push, succeeded

SENDERS = {name: {"project": f"{name}-project", "subscription": f"agent-{name}"} for name in ("hpc", "far")}
SETTINGS = FunctionSettings(project="ops", database="d", entries_subscription="entries", clusters=SENDERS)


def report(cluster="hpc", time=T, **fields):
    return Report(cluster=cluster, time=time, rows=[Row(nodeset(), Decision())], **fields).model_dump(
        mode="json"
    )


@pytest.fixture
def store():
    store = SqliteStore()
    store.register(Report.model_validate(report(time=T - 1)))
    return store


@pytest.fixture
def entries(store, compute, monkeypatch):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    service = EntryService(SETTINGS, store, Operations().look_up)
    return lambda body: serve(body, lambda: service)[1]


@pytest.fixture
def reports(store):
    return lambda body: serve(body, lambda: ReportService(SETTINGS, store))[1]


def launch(compute, sort="stockout", node="hpc-a-1", project="hpc-project", when=T):
    return compute.finish(project, ZONE_A, node, shapes.error(sort, ZONE_A) if sort else None, when)


def dropped(capsys):
    (entry,) = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (entry["event"], entry["severity"]) == ("malformed", "WARNING")
    return entry["message"]


def test_a_burst_opens_the_pool_after_one_look_up_and_a_success_closes_it(entries, store, compute):
    assert {entries(push(launch(compute, node=f"hpc-a-{n}"))) for n in range(8)} == {204}
    assert len(compute.requests) == 1
    assert store.circuits()[POOL].failure.latest.zones_available == ("us-central1-f",)
    entries(push(launch(compute, None, when=T + 40)))
    assert [failing(circuit) for circuit in store.circuits().values()] == [False, False]


@pytest.mark.parametrize(
    ("sort", "cause"),
    [("disk", "disk"), ("shape", "configuration"), ("bare", "stockout"), ("quota", "quota")],
)
def test_other_failures_stay_with_the_nodeset(entries, store, compute, sort, cause):
    entries(push(launch(compute, sort)))
    assert {key: circuit.failure.latest.cause for key, circuit in store.circuits().items()} == {OWN: cause}


def test_when_the_look_up_fails_the_evidence_stays_with_the_nodeset(entries, store, compute):
    entry = launch(compute)
    compute.routes.clear()
    assert entries(push(entry)) == 204
    assert list(store.circuits()) == [OWN]


@pytest.mark.parametrize(
    ("status", "message", "failures", "asked", "opens"),
    [
        (503, "Busy", 1, 2, True),
        (403, "Rate Limit Exceeded", 3, 4, True),
        (403, "Permission denied", 1, 1, False),
    ],
)
def test_a_look_up_is_tried_again_unless_its_error_is_permanent(
    entries, store, compute, monkeypatch, status, message, failures, asked, opens
):
    monkeypatch.setattr("capacity_circuit.service.operations._PAUSES", (0, 0, 0))
    burst, errors = (
        [launch(compute, node=f"hpc-a-{n}") for n in range(3)],
        [{"error": {"message": message}}] * failures,
    )
    for path, operation in compute.routes.items():
        compute.routes[path] = lambda *_, operation=operation: (
            (status, errors.pop()) if errors else (200, operation)
        )
    assert {entries(push(entry)) for entry in burst} == {204}
    assert (len(compute.requests), POOL in store.circuits()) == (asked, opens)


@pytest.mark.parametrize("code", [3, 9])
def test_a_condition_that_was_not_met_is_looked_up(entries, store, compute, code):
    entry = launch(compute, "full")
    entry["protoPayload"]["status"] = {"code": code, "message": "CONDITION_NOT_MET"}
    entries(push(entry))
    assert store.circuits()[OWN].failure.latest.cause == "reservation"


@pytest.mark.parametrize("place", [f"zones/{ZONE_A}", "regions/us-central1"])
@pytest.mark.parametrize("vms", [1, 2])
def test_a_refusal_at_once_opens_the_pool_only_if_it_was_of_one_vm(entries, store, place, vms):
    method = f"beta.compute.{'regionInstances' if 'regions' in place else 'instances'}.bulkInsert"
    text = "Region does not currently have sufficient capacity for the requested resources."
    entry = shapes.audit_entry("", T, text, project="hpc-project", method=method)
    del entry["operation"], entry["resource"]["labels"]["zone"]
    request = {"perInstanceProperties": [{"key": f"hpc-a-{n}"} for n in range(vms)]}
    entry["protoPayload"] |= {"resourceName": f"projects/hpc-project/{place}/instances", "request": request}
    entries(push(entry))
    assert store.circuits().keys() == ({OWN, POOL} if vms == 1 else {OWN})


def test_one_offerings_operation_is_not_taken_for_the_next_in_the_same_zone(entries, store, compute):
    large = Offering(
        **nodeset(machine_type="large").model_dump(exclude={"name", "nodes"}),
        name="a on large",
        of="a",
        differs_in={"machine_type"},
    )
    row = Row(nodeset(), Decision(), alternatives=(AlternativeRow(large, Decision()),))
    store.register(Report(cluster="hpc", time=T, rows=[row]))
    for machine_type in (shapes.MACHINE_TYPE, "large"):
        entries(
            push(
                compute.finish(
                    "hpc-project", ZONE_A, "hpc-a-1", shapes.error("stockout", ZONE_A, machine_type), T
                )
            )
        )
    assert {POOL, *large.pools.values()} <= store.circuits().keys()


OUTSIDE = f"outside {ZONE_A} {shapes.MACHINE_TYPE}"


def logged(capsys, event):
    return [one for one in map(json.loads, capsys.readouterr().out.splitlines()) if one["event"] == event]


def handle(service, message, now, subscription="entries"):
    service.handle(Push.model_validate_json(push(message, subscription, now)), now)


@pytest.mark.parametrize(
    ("vm", "project"), [("gke-prod-pool-1f2e-x9zq", "hpc-project"), ("hpc-a-1", "far-project")]
)
def test_anyones_stockout_in_a_watched_project_shows_for_a_while_and_opens_no_pool(
    entries, store, compute, vm, project
):
    assert entries(push(launch(compute, node=vm, project=project))) == 204
    assert list(store.circuits()) == [OUTSIDE]
    (soon,), (later,) = (pool_states(store.circuits(), [], T + seconds) for seconds in (60, 700))
    assert soon[:4] == (OUTSIDE[8:], "out", T, OUTSIDERS)
    assert (later.state, later.last_failed, later.failed_for) == ("unknown", T, OUTSIDERS)
    assert store.history(0) == []


def test_a_project_that_is_not_watched_and_a_strangers_quota_leave_nothing(entries, store, compute):
    entries(push(launch(compute, node="web-1", project="other")))
    entries(push(launch(compute, "quota", node="web-1")))
    assert (store.circuits(), compute.requests) == ({}, [])


def test_a_refusal_at_once_has_its_machine_type_in_the_request(entries, store):
    entry = shapes.audit_entry("notebook", T, "ZONE_RESOURCE_POOL_EXHAUSTED", project="hpc-project")
    entry["protoPayload"]["request"] = {"machineType": f"zones/{ZONE_A}/machineTypes/{shapes.MACHINE_TYPE}"}
    del entry["operation"]
    entries(push(entry))
    assert list(store.circuits()) == [OUTSIDE]


@pytest.mark.parametrize("name", ["gke-{}-x", "hpc-{}-x"])
def test_a_storm_of_other_peoples_failures_costs_a_bounded_number_of_reads(
    store, compute, monkeypatch, capsys, name
):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    service, reads, reports = EntryService(SETTINGS, store, Operations().look_up), [], store.reports
    monkeypatch.setattr(store, "reports", lambda: reads.append(1) or reports())
    for n in range(120):
        handle(service, launch(compute, node=name.format(n), when=T + n / 2), T + n / 2)
    assert (len(reads) <= 12, len(compute.requests), len(logged(capsys, "write")) <= 2) == (True, 30, True)


def test_a_bulk_inserts_own_entry_is_not_lost_and_a_repeated_one_counts_once(entries, store, compute, capsys):
    entry = launch(compute)
    entry["protoPayload"]["resourceName"] = f"projects/hpc-project/zones/{ZONE_A}/instances"
    for one in [entry, launch(compute)] * 3:
        entries(push(one))
    assert [one["nodeset"] for one in logged(capsys, "failure")] == ["-", "a"]
    assert OUTSIDE in store.circuits()


def test_an_on_demand_alternative_does_not_blind_the_functions_to_the_spot_pool(store, compute, monkeypatch):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    spot, service = nodeset(spot=True), EntryService(SETTINGS, store, Operations().look_up)
    dear = Offering(
        **nodeset().model_dump(exclude={"name", "nodes"}), name="a on demand", of="a", differs_in={"spot"}
    )

    def register(time, *attempts):
        row = Row(
            spot,
            decide(Circuit.of(failed(-50)), T),
            alternatives=(AlternativeRow(dear, Decision()),),
            attempts=attempts,
        )
        store.register(Report(cluster="hpc", time=time, rows=[row]))

    register(T - 0.5)
    failure, success = launch(compute), launch(compute, None, when=T + 20)
    with pytest.raises(TooSoon):
        handle(service, failure, T + 1)
    register(T + 21, SentAttempt("a", "hpc-a-1", T - 9), SentAttempt(dear.name, "hpc-a-1", T + 1))
    for entry in (failure, success):
        handle(service, entry, T + 22)
    states = {one.pool.split()[-1]: one.state for one in pool_states(store.circuits(), [], T + 22)}
    assert states == {"spot": "out", "standard": "available"}


def test_a_report_that_is_newer_than_its_attempts_does_not_credit_a_later_vm_to_the_last_of_them(
    store, compute
):
    dear = Offering(
        **nodeset().model_dump(exclude={"name", "nodes"}), name="a on demand", of="a", differs_in={"spot"}
    )
    row = Row(
        nodeset(spot=True),
        decide(Circuit.of(failed(-50)), T),
        alternatives=(AlternativeRow(dear, Decision()),),
        attempts=(SentAttempt("a", "hpc-a-1", T - 9),),
        attempts_until=T - 8,
    )
    store.register(Report(cluster="hpc", time=T + 1, rows=[row]))
    with pytest.raises(TooSoon):
        handle(EntryService(SETTINGS, store, None), launch(compute, None), T + 2)
    assert store.circuits() == {}


def test_a_healthy_scale_up_is_never_refused(store, compute):
    spot = Offering(
        **nodeset(spot=True).model_dump(exclude={"name", "nodes"}), name="a spot", of="a", differs_in={"spot"}
    )
    row = Row(nodeset(), Decision(), alternatives=(AlternativeRow(spot, Decision()),))
    store.register(Report(cluster="hpc", time=T - 0.5, rows=[row]))
    handle(EntryService(SETTINGS, store, None), launch(compute, None), T + 1)
    assert store.circuits() == {}


def test_a_clusters_vm_with_gpus_ends_the_warning_for_its_machine_type():
    pool = nodeset(accelerators="nvidia-tesla-t4:1").pools[ZONE_A]
    circuits = {CircuitKey(OUTSIDE): Circuit.of(failed()), pool: Circuit.of(succeeded(60))}
    assert [one.state for one in pool_states(circuits, [], T + 100)] == ["available"]


def test_a_pool_has_one_row_which_is_unknown_until_somebody_has_tried_it():
    reports = [Report(cluster="hpc", time=T, rows=[Row(nodeset(), Decision())])]
    circuits = {POOL: Circuit()}

    def rows(seconds):
        return pool_states(circuits, reports, T + seconds)

    assert rows(0) == [PoolState(POOL.label, "unknown")]
    circuits[OWN] = Circuit.of(replace(succeeded(-500), cluster="hpc"))
    assert rows(0) == [PoolState(POOL.label, "available", last_worked=T - 500, worked_for="cluster hpc")]
    circuits[CircuitKey(OUTSIDE)] = Circuit.of(replace(failed(), zones_available=("us-central1-f",)))
    seen = (T - 500, "cluster hpc", T, OUTSIDERS, ("us-central1-f",))
    assert rows(60) == [PoolState(POOL.label, "out", T, OUTSIDERS, *seen)]
    assert rows(660) == [PoolState(POOL.label, "unknown", None, "", *seen)]


OUT, BACK = decide(Circuit.of(failed()), T + 5), decide(Circuit.of(failed(-100), succeeded(0)), T + 5)


@pytest.mark.parametrize(
    ("row", "fields", "events"),
    [
        (Row(nodeset(), Decision(), waiting=3), {}, ""),
        (Row(nodeset(), OUT, excluded=8), {"stranded": ["p"]}, "pool"),
        (Row(nodeset(), OUT, 2, True, 8), {"stranded": ["p"]}, "exclusion waiting stranded pool"),
        (Row(nodeset(), OUT, 2, True, 8), {"observe_only": True}, "waiting pool"),
        (Row(nodeset(), BACK, 2, True, 4), {}, "pool"),
        (Row(nodeset(), BACK, 2, True, 4, held_back=2), {}, "waiting pool"),
        (Row(nodeset(), OUT, 2, True, held_back=0), {}, "pool"),
        (Row(nodeset(), Decision()), {"problem": "cannot read Slurm"}, "problem"),
        (Row(nodeset(), Decision()), {"spending": Spending(50, 30, 100)}, ""),
        (Row(nodeset(), Decision()), {"spending": Spending(50, 45, 100)}, "budget"),
    ],
)
def test_the_console_is_told_only_what_is_so(store, capsys, row, fields, events):
    sent = Report(cluster="hpc", time=T + 5, rows=[row], **fields).model_dump(mode="json")
    handle(ReportService(SETTINGS, store), sent, T + 5, "agent-hpc")
    told = [json.loads(line)["event"] for line in capsys.readouterr().out.splitlines()]
    assert [one for one in told if one not in ("heartbeat", "summary")] == events.split()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not a Pub/Sub push"),
        (b'{"message": {}, "subscription": "entries"}', "message.data"),
        (push(b"\xff not json"), "expected value"),
        (push([1]), "not a log entry"),
        (push({"protoPayload": {"status": 3, "methodName": "compute.instances.insert"}}), "wrong type"),
        (push(shapes.audit_entry("hpc-a-1", T) | {"timestamp": "today"}), "not a time"),
        (push(b" " * 2_000_000), "limit"),
        (push(shapes.audit_entry("hpc-a-1", T + 3600, "ZONE_RESOURCE_POOL_EXHAUSTED")), "in the future"),
        (push(shapes.audit_entry("hpc-a-1", T), "agent-hpc"), "not the sink's"),
        (
            push(shapes.audit_entry("hpc-a-1", T) | {"logName": "projects/p/logs/slurm_resume"}),
            "not from the audit log",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_entry_is_logged_and_acknowledged(entries, store, capsys, body, cause):
    assert entries(body) == 204
    assert cause in dropped(capsys)
    assert store.circuits() == {}


def test_a_store_failure_is_not_acknowledged_and_the_redelivery_is_stored(entries, store, compute):
    body = push(launch(compute))
    store.db.execute("PRAGMA query_only = ON")
    assert entries(body) == 503
    store.db.execute("PRAGMA query_only = OFF")
    assert entries(body) == 204
    assert failing(store.circuits()[POOL])


def test_a_report_registers_nodesets_and_opens_only_its_own_circuit(reports, store):
    assert reports(push(report("far", circuits={"a": Circuit.of(failed(cluster="far"))}), "agent-far")) == 204
    assert list(store.circuits()) == ["nodeset far a"]
    assert set(store.reports()) == {"hpc", "far"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (report("far"), "cannot speak for cluster far"),
        (report("stranger"), "cannot speak for"),
        (shapes.audit_entry("hpc-a-1", T, "ZONE_RESOURCE_POOL_EXHAUSTED"), "not an agent's report"),
        (report(circuits={"a": Circuit.of(failed(source=AUDIT))}), "not its own"),
        (report(circuits={"a": Circuit.of(failed(cluster="far"))}), "not its own"),
        (report(records=[Record(T, POOL, "outage")]), "not its own"),
        (report(circuits={"a": Circuit.of(failed(86400, Cause.QUOTA))}), "in the future"),
        (report(time=T + 86400), "in the future"),
        (report() | {"format": 2}, "format"),
    ],
)
def test_a_cluster_speaks_for_itself_and_the_present_only(reports, store, capsys, message, cause):
    before = store.reports()
    assert reports(push(message, "agent-hpc")) == 204
    assert cause in dropped(capsys)
    assert (store.circuits(), store.reports(), store.history(0)) == ({}, before, [])
