"""The functions on the emulators."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter, Retry

from capacity_circuit.decision import Decision
from capacity_circuit.policy import decide
from capacity_circuit.report import Report, Row
from lab import shapes
from lab.wait import until
from tests.helpers import POOL, ZONE_A, cli, nodeset, push

pytestmark = pytest.mark.cloud


@pytest.fixture
def cloud(deploy):
    cloud = deploy()
    report = Report(cluster="hpc", time=time.time(), rows=[Row(nodeset(nodes="hpc-a-[0-999]"), Decision())])
    cloud.publish(report.model_dump(mode="json"), "agent-hpc")
    until(cloud.store.reports, "the registration")
    return cloud


def deliver(url, body):
    """As Pub/Sub does, it sends a message again whose connection was dropped."""
    with requests.Session() as session:
        session.mount(url, HTTPAdapter(max_retries=Retry(3, allowed_methods=None)))
        return session.post(url, body, timeout=120)


def test_a_storm_across_two_processes_loses_nothing(cloud, compute):
    urls, began = [cloud.entries_url, cloud.function("on_entry")[1]], time.time() // 1 - 30
    error = shapes.error("stockout", ZONE_A)
    storm = [
        compute.finish("lab-project", ZONE_A, f"hpc-a-{n}", error, began + n // 20) for n in range(300)
    ] * 2
    random.Random(1).shuffle(storm)
    with ThreadPoolExecutor(40) as pool:
        answers = pool.map(lambda n: deliver(urls[n % 2], push(storm[n])), range(len(storm)))
        assert {answer.status_code for answer in answers} == {204}
    circuit = cloud.store.circuits()[POOL]
    assert (decide(circuit, began).since, circuit.failure.last) == (began, began + 14)


def test_a_message_that_could_not_be_stored_comes_again_and_a_malformed_one_does_not(cloud, compute):
    document = cloud.store.client.document("circuits", POOL)
    document.set({"format": 99})
    cloud.publish("nonsense")
    cloud.publish(compute.finish("lab-project", ZONE_A, "hpc-a-1", shapes.error("stockout", ZONE_A)))
    until(lambda: len(cloud.logged("failed")) > 1, "a redelivery")
    document.delete()
    until(lambda: document.get().get("state"), "the entry to be stored")
    assert len(cloud.logged("malformed")) == 1


def test_dead_letters_are_listed_and_sent_again(cloud, compute):
    dead = f"projects/{cloud.project}/topics/cc-entries.dead"
    cloud.topic("cc-entries.dead")
    cloud.topic(
        "cc-entries",
        cloud.function(
            "on_entry", CAPACITY_CIRCUIT=json.dumps(cloud.settings | {"entries_subscription": "cc-entries"})
        )[1],
        dead_letter_policy={"dead_letter_topic": dead, "max_delivery_attempts": 5},
    )
    document = cloud.store.client.document("circuits", POOL)
    document.set({"format": 99})
    cloud.publish(
        compute.finish("lab-project", ZONE_A, "hpc-a-1", shapes.error("stockout", ZONE_A)), "cc-entries"
    )
    command = ("dead-letters", "--project", cloud.project, "--prefix", "cc")
    assert "instances/hpc-a-1" in until(
        lambda: "1 dead letter." in (said := cli(*command).stdout) and said, "a dead letter", 400
    )
    document.delete()
    assert "1 dead letter sent again." in cli(*command, "--resend").stdout
    until(lambda: document.get().get("state"), "the entry to be stored")
    assert cli(*command).stdout == "0 dead letters.\n"
    assert "check --project and --prefix" in cli(*command[:3]).stderr


def test_no_line_of_the_log_is_lost_at_full_concurrency(cloud):
    # The server hangs up on a client that is slow to send, as one of 80 is on a busy machine.
    again = urllib3.Retry(3, allowed_methods=["POST"])
    with urllib3.PoolManager(maxsize=80, retries=again, timeout=120) as http, ThreadPoolExecutor(80) as pool:
        list(pool.map(lambda _: http.request("POST", cloud.entries_url, body=b"nonsense"), range(800)))
    assert [json.loads(line)["event"] for line in cloud.entries.output().splitlines()] == ["malformed"] * 800
