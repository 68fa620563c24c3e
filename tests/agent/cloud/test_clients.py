"""Google's own clients, against servers that misbehave."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.cloud.firestore_v1 import types as firestore
from google.pubsub_v1 import types as pubsub

from capacity_circuit.errors import Problem
from circuit_agent.base.instance_templates import read_templates
from circuit_agent.config import Config, NodesetConfig, Topology
from circuit_agent.htcondor import first_config
from circuit_agent.htcondor.groups import Manager
from circuit_agent.machines.market import read_market
from circuit_agent.slurm.topology.placement import read_placement
from lab import shapes
from tests.helpers import CONFIG, ZONE_A, T, cli, nodeset

GROUP = f"/projects/p/zones/{ZONE_A}/instanceGroupManagers/g"
URL = f"https://www.googleapis.com/compute/v1/projects/p/zones/{ZONE_A}/instances"
SETTINGS = Config(cluster="hpc", project="p"), Topology(file="topology.conf")


def manager():
    return Manager("p", NodesetConfig(name="g", zones=[ZONE_A]))


@pytest.fixture
def api(compute, monkeypatch):
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    monkeypatch.setattr(first_config, "instance_groups", lambda: ["g"])
    monkeypatch.setattr("circuit_agent.htcondor.groups._client", first_config.client)  # Without its cache.
    compute.routes |= {GROUP + part: {} for part in ("", "/listManagedInstances", "/listErrors")}
    return compute


@pytest.mark.parametrize(
    ("path", "pages_before", "call"),
    [
        (GROUP, 0, lambda: manager().read(0)),
        (GROUP, 0, lambda: manager().grow(0, 1)),
        (f"{GROUP}/resize", 0, lambda: manager().grow(0, 1)),
        (f"{GROUP}/deleteInstances", 0, lambda: manager().delete(["g-1"])),
        (f"{GROUP}/listManagedInstances", 1, lambda: manager().read(0)),
        (f"{GROUP}/listErrors", 1, lambda: manager().read(0)),
        (f"/projects/p/zones/{ZONE_A}/instances", 1, lambda: read_placement(*SETTINGS, [nodeset()])),
        ("/projects/p/aggregated/instanceGroupManagers", 1, lambda: first_config.describe_pool("p")),
        ("/projects/p/aggregated/machineTypes", 1, lambda: read_market("p", ["us-central1"], 0)),
        (
            "/projects/p/global/instanceTemplates/t",
            0,
            lambda: read_templates(["projects/p/global/instanceTemplates/t"]),
        ),
    ],
)
def test_a_503_is_not_retried_even_on_a_later_page(api, path, pages_before, call):
    """The client would try for ten minutes. Here a second try would succeed."""
    answers = [
        *[(200, {"nextPageToken": "more"})] * pages_before,
        (503, {"error": {"message": "Busy"}}),
        (200, {}),
    ]
    api.routes[path] = lambda *_: answers.pop(0)
    with pytest.raises(Problem, match="Busy"):
        call()


def test_only_a_running_vm_is_created_and_a_queued_one_is_deleted_by_name(api):
    listed = [
        {"instance": f"{URL}/g-up", "currentAction": "NONE", "instanceStatus": "RUNNING"},
        {"instance": f"{URL}/g-staging", "currentAction": "CREATING", "instanceStatus": "STAGING"},
        *({"name": name, "currentAction": "CREATING"} for name in ("g-queued", "g-too")),
    ]
    api.routes[f"{GROUP}/listManagedInstances"], asked = {"managedInstances": listed}, []
    api.routes[f"{GROUP}/deleteInstances"] = lambda _, body: (200, asked.append(body["instances"]) or {})
    instances = manager().read(0)[0].instances
    assert [vm for vm, one in instances.items() if one.created] == ["g-up"]
    assert [vm for vm, one in instances.items() if one.creating] == ["g-staging", "g-queued", "g-too"]
    manager().delete([one.link for one in instances.values() if one.creating])
    assert asked == [[f"{URL}/g-staging"], ["g-queued", "g-too"]]


def test_a_group_in_bulk_mode_has_its_error_in_its_status(api):
    check = {"error": {"errors": [shapes.error("stockout", ZONE_A)]}, "timestamp": shapes.stamp(T)}
    api.routes[GROUP] = {
        "status": {"bulkInstanceOperation": {"inProgress": True, "lastProgressCheck": check}}
    }
    api.routes[f"{GROUP}/listManagedInstances"] = {
        "managedInstances": [{"name": "g-1", "currentAction": "CREATING"}]
    }
    group, (event,) = manager().read(T - 1)
    assert (event.time, event.diagnosis.cause, event.zone) == (T, "stockout", ZONE_A)
    assert (group.instances["g-1"].failing, manager().read(T + 1)[1]) == (True, [])


@pytest.fixture
def grpc_server(stack, monkeypatch):
    def start(variable, service, **methods):
        server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, methods)])
        monkeypatch.setenv(variable, f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        stack.callback(server.stop, 0)

    return start


@pytest.mark.parametrize("command", [("status", "--all"), ("report", "--all", "-o", "-")])
def test_a_firestore_stream_that_fails_half_way_is_an_error_of_one_line(grpc_server, tmp_path, command):
    def query(_, context):
        yield firestore.RunQueryResponse.serialize(firestore.RunQueryResponse(skipped_results=1))
        context.abort(grpc.StatusCode.UNAVAILABLE, "The stream broke")

    grpc_server(
        "FIRESTORE_EMULATOR_HOST",
        "google.firestore.v1.Firestore",
        RunQuery=grpc.unary_stream_rpc_method_handler(query),
    )
    (tmp_path / "config.toml").write_text(CONFIG.format(dir=tmp_path) + '[cloud]\nproject = "p"\ntopic = "t"')
    result = cli("--config", tmp_path / "config.toml", *command)
    assert (result.exit_code, result.stderr.count("\n"), "The stream broke" in result.stderr) == (1, 1, True)


def test_dead_letters_are_found_behind_empty_pulls(grpc_server):
    letter = pubsub.ReceivedMessage(ack_id="1", message={"data": b"lost", "publish_time": {"seconds": T}})
    pulls = [[], None, [letter], [], [], [letter]]

    def pull(_, context):
        if (messages := pulls.pop(0) if pulls else []) is None:
            context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "")
        return pubsub.PullResponse.serialize(pubsub.PullResponse(received_messages=messages))

    listed = pubsub.ListSubscriptionsResponse(
        subscriptions=[{"name": "projects/p/subscriptions/capacity-circuit-x.dead"}]
    )
    methods = {
        "ListSubscriptions": lambda *_: type(listed).serialize(listed),
        "Pull": pull,
        "ModifyAckDeadline": lambda *_: b"",
    }
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    grpc_server("PUBSUB_EMULATOR_HOST", "google.pubsub.v1.Subscriber", **handlers)
    assert cli("dead-letters", "--project", "p").stdout.endswith("2 dead letters.\n")
