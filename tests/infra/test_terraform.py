"""The module, and what it renders, against the real provider's schema."""

import json
import re
import subprocess
import sys
import time
import tomllib
import zipfile

import pytest

from capacity_circuit.history import Record
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from capacity_circuit.report import AlternativeRow, Report, Row, Share, Spending
from capacity_circuit.service.entries import EntryService
from capacity_circuit.service.push import FunctionSettings, serve
from capacity_circuit.service.reports import ReportService
from capacity_circuit.sqlite_store import SqliteStore
from capacity_circuit.tracks import failing
from circuit_agent.config import Cloud
from lab import shapes
from lab.wait import until
from tests.helpers import POOL, STOCKOUT, ZONE_A, T, failed, nodeset, push
from tests.infra.logging_query import field, matches
from tests.infra.monitoring_query import evaluate
from tests.infra.terraform import run

pytestmark = pytest.mark.terraform


@pytest.fixture(scope="session")
def states(module):
    return json.loads((module / "results.json").read_text())


@pytest.fixture
def made(states):
    """The values of the resources whose type matches."""
    return lambda sort, run="defaults": [
        one["values"] for one in states[run]["root_module"]["resources"] if re.fullmatch(sort, one["type"])
    ]


@pytest.fixture
def environment(made):
    return made("google_cloudfunctions2_function")[0]["service_config"][0]["environment_variables"]


def test_fmt_validate_and_tflint(module):
    assert run("terraform", "fmt", "-check", "-recursive", "-diff", cwd=module) == ""
    assert "Success" in run("terraform", "validate", cwd=module)
    assert run("tflint", "--recursive", cwd=module) == ""


@pytest.fixture
def before(module):
    """All that Terraform finishes before it starts on something."""
    edges = re.findall(r'"(\S+)" -> "(\S+)"', run("terraform", "graph", cwd=module))

    def needs(name):
        return {each for later, one in edges if later == name for each in (one, *needs(one))}

    return needs


ACCOUNTS = ["google_service_account.this", "google_workload_identity_service_agent.this"]
WAITS = {
    "accounts": (
        ACCOUNTS,
        [
            "google_pubsub_topic_iam_member.dead",
            "google_pubsub_subscription_iam_member.dead",
            "google_service_account_iam_member.push_tokens",
            "google_cloud_run_v2_service_iam_member.push",
            "google_artifact_registry_repository_iam_member.build",
            *(f"google_project_iam_member.{name}" for name in ("build", "operations", "writers")),
        ],
    ),
    "sink_writers": (
        ["google_logging_project_sink.launches", "google_logging_folder_sink.launches"],
        ["google_pubsub_topic_iam_member.sink"],
    ),
    "build_grants": (
        ["google_project_iam_member.build", "google_artifact_registry_repository_iam_member.build"],
        ["google_cloudfunctions2_function.this"],
    ),
    "metrics": (
        ["google_logging_metric.event", "google_logging_metric.figure"],
        ["google_monitoring_alert_policy.this", "google_monitoring_alert_policy.silent"],
    ),
}


def test_a_first_apply_uses_nothing_until_google_has_had_time_to_make_it(before, states):
    for wait, (made, users) in WAITS.items():
        assert set(made) <= before(f"time_sleep.{wait}")
        assert [one for one in users if f"time_sleep.{wait}" not in before(one)] == []
    resources = {
        f"{one['type']}.{one['name']}"
        for one in states["defaults"]["root_module"]["resources"]
        if one["mode"] == "managed" and one["type"].startswith("google_")
    }
    assert {one for one in resources if "google_project_service.api" not in before(one)} == {
        "google_project_service.api"
    }


def test_enabling_another_api_cannot_put_off_reading_the_project(before):
    assert "data.google_project.this" in before("google_storage_bucket.source")
    assert before("data.google_project.this") == set()


@pytest.mark.namespaces
def test_an_agent_that_has_stopped_or_has_never_reported_raises_the_alert(made, promtool):
    """Prometheus stands in for Cloud Monitoring's PromQL."""
    (condition,) = [
        one
        for policy in made("google_monitoring_alert_policy")
        for one in policy["conditions"][0]["condition_prometheus_query_language"]
    ]
    assert condition["disable_metric_validation"], "on the first apply the metric has no point"
    (metric,) = [one["name"] for one in made("google_logging_metric") if "heartbeat" in one["name"]]
    name = "logging_googleapis_com:" + re.sub(r"\W", "_", f"user/{metric}")
    series = {
        "series": f'{name}{{monitored_resource="cloud_run_revision",cluster="hpc"}}',
        "values": "0+1x10 10x20",
    }
    checks = [
        {
            "expr": condition["query"],
            "eval_time": time,
            "exp_samples": [{"labels": f'{{cluster="{one}"}}', "value": 1} for one in silent],
        }
        for time, silent in (("10m", ["far"]), ("20m", ["far", "hpc"]))
    ]
    tests = [{"interval": "1m", "input_series": [series], "promql_expr_test": checks}]
    assert "SUCCESS" in promtool(
        "test", "rules", "test.yaml", files={"test.yaml": json.dumps({"tests": tests})}
    )


def test_an_agent_has_two_grants_a_reader_one_and_nobody_has_a_public_or_a_basic_one(made):
    grants = made(r"google_.*_iam_(member|binding|policy)")
    assert sorted(one["role"] for one in grants if "hpc@" in one["member"]) == [
        "roles/datastore.viewer",
        "roles/pubsub.publisher",
    ]
    assert [
        (one["member"], one["role"]) for one in grants if not one["member"].startswith("serviceAccount:")
    ] == [("group:users@example.com", "roles/datastore.viewer")]
    assert not any(re.search(r"roles/(owner|editor|viewer)|[aA]dmin", one["role"]) for one in grants)


def test_the_agents_config_names_what_was_made(states, made):
    cloud = Cloud(**tomllib.loads(states["defaults"]["outputs"]["agent_config"]["value"]["hpc"])["cloud"])
    assert cloud.topic in [topic["name"] for topic in made("google_pubsub_topic")]
    assert cloud.database == made("google_firestore_database")[0]["name"]


def entry(node="hpc-a-1", code="", method="v1.compute.instances.insert", **changes):
    return shapes.audit_entry(node, T, code, method=method) | changes


def resume_line(message):
    return {"logName": "projects/p/logs/slurm_resume", "jsonPayload": {"message": message}}


def test_the_sink_passes_what_we_need_and_drops_noise(made):
    methods = [f"compute.instances.{verb}" for verb in ("insert", "bulkInsert", "start", "resume")]
    methods += ["beta.compute.regionInstances.bulkInsert", "v1.compute.instances.insert"]
    needed = [entry(code=code, method=method) for method in methods for code in ("", "QUOTA_EXCEEDED")]
    needed += [
        entry(code="refused at once", operation={}, resource={"type": "audited_resource"}),
        entry("mig-x1", "NO"),
        entry("far-b-0"),
    ]
    noise = [
        entry(operation={"first": True}),
        entry("web-1"),
        *(
            entry(code="NO", method=f"v1.compute.{method}")
            for method in ("instances.delete", "disks.insert", "instances.startX")
        ),
        entry(code="NO", logName="projects/p/logs/cloudaudit.googleapis.com%2Fsystem_event"),
        entry(code="NO", logName="projects/p/logs/syslog"),
        resume_line("resume hpc-a-1"),
    ]
    marked = resume_line(f"Marking nodes hpc-a-1 as DOWN, reason: {STOCKOUT}")
    plain, with_resume = (
        made("google_logging_project_sink")[0],
        made("google_logging_folder_sink", "folder")[0],
    )
    for sink in (plain, with_resume):
        assert [one for one in needed if not matches(sink["filter"], one)] == []
        assert [one for one in noise if matches(sink["filter"], one)] == []
    assert (matches(plain["filter"], marked), matches(with_resume["filter"], marked)) == (False, True)


def as_proto(values, descriptor):
    """Terraform's state has a list for every block, and nulls for what is unset."""
    converted = {}
    for key, value in values.items():
        if value not in (None, "", [], {}):
            member = descriptor.fields_by_name[key]
            if member.message_type and isinstance(value, list):
                value = [as_proto(one, member.message_type) for one in value]
                value = value if member.is_repeated else value[0]
            converted[key] = value
    return converted


def test_the_dashboard_and_the_alerts_are_googles_own_types(made):
    from google.cloud.monitoring_dashboard_v1 import Dashboard
    from google.cloud.monitoring_v3 import AlertPolicy
    from google.protobuf.json_format import MessageToDict

    dashboard = Dashboard.from_json(made("google_monitoring_dashboard")[0]["dashboard_json"])
    cells = [
        (x, y)
        for tile in dashboard.mosaic_layout.tiles
        for x in range(tile.x_pos, tile.x_pos + tile.width)
        for y in range(tile.y_pos, tile.y_pos + tile.height)
    ]
    assert len(cells) == len(set(cells)), "the API refuses tiles that overlap"
    assert max(cells)[0] == dashboard.mosaic_layout.columns - 1
    as_the_api_returns_it = MessageToDict(Dashboard.pb(dashboard))
    assert as_the_api_returns_it == json.loads(made("google_monitoring_dashboard")[0]["dashboard_json"])
    policies = []
    for values in made("google_monitoring_alert_policy"):
        values = {
            key: value for key, value in values.items() if key not in ("id", "project", "deletion_policy")
        }
        policies.append(AlertPolicy.from_json(json.dumps(as_proto(values, AlertPolicy.pb().DESCRIPTOR))))
    conditions = [policy.conditions[0] for policy in policies]
    durations = [
        (one.condition_threshold or one.condition_prometheus_query_language).duration for one in conditions
    ]
    assert list(map(bool, durations)) == [True] * 5


def test_every_metric_label_and_log_field_is_emitted_by_the_code(made, environment, capsys, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T)
    settings, store = FunctionSettings.model_validate_json(environment["CAPACITY_CIRCUIT"]), SqliteStore()
    out = decide(Circuit.of(failed()), T)
    elsewhere = Offering(name="a in us-central1-b", of="a", zones=("us-central1-b",), differs_in={"zones"})
    alternative = AlternativeRow(elsewhere, decide(Circuit(), T), nodes="hpc-a-0")
    report = Report(
        cluster="hpc",
        time=T,
        problem="Slurm does not answer",
        rows=[Row(nodeset(), out, waiting=2, excluded=4, saved=3, alternatives=(alternative,))],
        stranded=["p"],
        spending=Spending(spent=80, committed=15, per_month=100, accounts={"genomics": Share(60, 5)}),
        records=[Record(T, "nodeset hpc a", "probe")],
    ).model_dump(mode="json")
    serve(push(report, settings.clusters["hpc"].subscription), lambda: ReportService(settings, store))
    failure = push(entry(code="IP_SPACE_EXHAUSTED"), settings.entries_subscription)
    serve(failure, lambda: EntryService(settings, store, None))
    resource = {
        "type": "cloud_run_revision",
        "labels": {"service_name": made("google_cloudfunctions2_function")[0]["name"]},
    }
    logged = [
        {"resource": resource, "jsonPayload": json.loads(line)}
        for line in capsys.readouterr().out.splitlines()
    ]

    labels = {"pubsub.googleapis.com/subscription/num_undelivered_messages": set()}
    for metric in made("google_logging_metric"):
        example = next((one for one in logged if matches(metric["filter"], one)), None)
        assert example, metric["name"]
        extractors = filter(None, [*metric["label_extractors"].values(), metric["value_extractor"]])
        assert all(field(example, path[len("EXTRACT(") : -1]) not in (None, "") for path in extractors), (
            metric
        )
        labels[f"logging.googleapis.com/user/{metric['name']}"] = set(metric["label_extractors"])

    widgets = [
        tile["widget"]
        for tile in json.loads(made("google_monitoring_dashboard")[0]["dashboard_json"])["mosaicLayout"][
            "tiles"
        ]
    ]
    panels = [widget["logsPanel"]["filter"] for widget in widgets if "logsPanel" in widget]
    shown = {one["jsonPayload"]["event"] for one in logged if any(matches(panel, one) for panel in panels)}
    assert shown == set(re.findall(r'event="(\w+)"', "".join(panels))) > {"pool", "summary"}
    charts = [widget.get("xyChart") or widget.get("timeSeriesTable") for widget in widgets]
    sources = [chart["dataSets"][0] for chart in charts if chart]
    sources += [widget["scorecard"] for widget in widgets if "scorecard" in widget]
    queries = [source["timeSeriesQuery"]["timeSeriesFilter"] for source in sources]
    used = [(query["filter"], query["aggregation"].get("groupByFields", ())) for query in queries]
    for policy in made("google_monitoring_alert_policy"):
        for threshold in policy["conditions"][0]["condition_threshold"]:
            used.append((threshold["filter"], threshold["aggregations"][0]["group_by_fields"]))
    assert len(used) == 23
    for query, groups in used:
        assert {group.removeprefix("metric.label.") for group in groups} <= labels[
            re.match(r'metric.type="(.*?)"', query)[1]
        ]


def test_each_figure_on_the_dashboard_is_what_its_title_names(made, environment, capsys, monkeypatch):
    """An agent reports 18 times in three minutes, and only its first report has the probes."""
    settings, store = FunctionSettings.model_validate_json(environment["CAPACITY_CIRCUIT"]), SqliteStore()
    elsewhere = Offering(name="a on us-central1-b", of="a", zones=("us-central1-b",), differs_in={"zones"})
    alternative = AlternativeRow(elsewhere, decide(Circuit(), T), nodes="hpc-a-[0-2]")
    out, service = decide(Circuit.of(failed(-515)), T), ReportService(settings, store)
    for now in range(T, T + 180, 10):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        report = Report(
            cluster="hpc",
            time=now,
            rows=[Row(nodeset(), out, waiting=7, excluded=4, saved=5, alternatives=(alternative,))],
            stranded=["p"],
            spending=Spending(80, 15, 100, accounts={"genomics": Share(60), "vision": Share(12.5)}),
            records=[Record(T, "nodeset hpc a", "probe", count=2)] if now == T else [],
        )
        serve(push(report.model_dump(mode="json"), settings.clusters["hpc"].subscription), lambda: service)
    serve(
        push(entry(code="IP_SPACE_EXHAUSTED"), settings.entries_subscription),
        lambda: EntryService(settings, store, None),
    )
    resource = {"type": "cloud_run_revision", "labels": {"service_name": "capacity-circuit-reports"}}
    logged = [
        {"resource": resource, "jsonPayload": json.loads(line)}
        for line in capsys.readouterr().out.splitlines()
    ]

    shown, first_screen = {}, []
    for tile in json.loads(made("google_monitoring_dashboard")[0]["dashboard_json"])["mosaicLayout"]["tiles"]:
        widget = tile["widget"]
        chart = widget.get("xyChart") or widget.get("timeSeriesTable")
        source = chart["dataSets"][0] if chart else widget.get("scorecard")
        if source and widget["title"] != "Dead letters":
            figures = evaluate(
                source["timeSeriesQuery"]["timeSeriesFilter"], made("google_logging_metric"), logged
            )
            assert list(shown.setdefault(widget["title"], figures).values()) == list(figures.values())
        if "timeSeriesTable" in widget and tile["yPos"] + tile["height"] <= 24:
            first_screen.append(widget["title"])
    assert shown == {
        "Jobs waiting for capacity": {(): 7},
        "Jobs saved": {(): 5},
        "Extra $ spent this month": {(): 80},
        "Extra $ committed": {(): 15},
        "Budget, $ a month": {(): 100},
        "Minutes for which each pool has been short": {(POOL.label, "out"): pytest.approx(10, abs=0.1)},
        "Jobs waiting for each nodeset": {("hpc", "a"): 7},
        "Extra $ spent this month by each account": {("hpc", "genomics"): 60, ("hpc", "vision"): 12.5},
        "Nodes on each alternative": {("hpc", "a", "us-central1-b"): 3},
        "Excluded nodes in each nodeset": {("hpc", "a", "stockout"): 4},
        "Pools short of capacity": {(POOL.label,): 1},
        "Failures in the audit log, by cause and zone": {("network", ZONE_A): 1},
        "Partitions with no capacity left while jobs waited": {("hpc", "p"): 1},
        "Times that capacity ran out or came back": {("nodeset hpc a", "open"): 1},
        "Probes": {("hpc", "a"): 2},
        "Reports from agents": {("hpc",): 18},
    }
    assert [title.split()[-1] for title in first_screen] == ["short", "nodeset", "account"]


@pytest.mark.cloud
@pytest.mark.install
def test_the_archive_runs_from_its_own_requirements_and_opens_a_circuit(
    module, made, environment, emulators, compute, stack, tmp_path
):
    from capacity_circuit.firestore_store import FirestoreStore
    from lab.cloud import Deployment

    zipfile.ZipFile(module / made("archive_file")[0]["output_path"]).extractall(tmp_path / "source")
    python = tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["install", "-q", "--no-compile", "-r", tmp_path / "source/requirements.txt"]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    cloud = Deployment(emulators, compute, {})
    stack.callback(cloud.close)
    for function in made("google_cloudfunctions2_function"):
        _, url = cloud.function(
            function["build_config"][0]["entry_point"], tmp_path / "source/main.py", python, **environment
        )
        for subscription in made("google_pubsub_subscription"):
            if [config["push_endpoint"] for config in subscription["push_config"]] == [
                function["service_config"][0]["uri"]
            ]:
                cloud.topic(subscription["name"], url)

    store = FirestoreStore("ops-project", made("google_firestore_database")[0]["name"])
    report = Report(cluster="hpc", time=time.time(), rows=[Row(nodeset(), decide(Circuit(), 0))])
    cloud.publish(report.model_dump(mode="json"), "capacity-circuit-agent-hpc")
    until(store.reports, "the registration")
    cloud.publish(
        compute.finish("lab-project", ZONE_A, "hpc-a-1", shapes.error("stockout", ZONE_A)),
        "capacity-circuit-entries",
    )
    assert failing(until(lambda: store.circuits().get(POOL), "the pool's circuit"))
