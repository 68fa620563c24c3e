"""`doctor --cloud-drill` on the emulators. The stand-in refuses the launch, and is the sink and Cloud Logging."""

import json
import re
import time

import pytest

from lab import shapes
from tests.helpers import CONFIG, ZONE_A, cli
from tests.infra.logging_query import matches

pytestmark = pytest.mark.cloud
HOPS = ["the audit log", "the sink", "the function", "Firestore"]


@pytest.fixture
def drill(deploy, compute, tmp_path, monkeypatch):
    """Runs it with these hops broken. `compute.audit_log` has what Google logged."""
    cloud = deploy()
    monkeypatch.setenv("CAPACITY_CIRCUIT_GOOGLE_ENDPOINT", compute.url)
    config = tmp_path / "config.toml"
    section = cloud.config("hpc").replace("agent-hpc", "cc-agent-hpc")
    config.write_text(f'project = "lab-project"\n{CONFIG.format(dir=tmp_path)}{section}')

    def run(*options, broken=(), answer="y"):
        settings = cloud.settings | {"entries_subscription": "cc-entries"}
        settings |= {"database": "another"} if "Firestore" in broken else {}
        function, url = cloud.function("on_entry", CAPACITY_CIRCUIT=json.dumps(settings))
        cloud.topic("cc-entries", "" if "the function" in broken else url)
        logged = []

        def insert(_, instance):
            assert instance.keys() == {"name", "machineType"}
            if "Compute Engine" in broken:
                return 503, {"error": {"message": "Try again."}}
            message = "Invalid value for field 'resource.machineType': 'projects/123456/zones/x'."
            entry = shapes.audit_entry(
                instance["name"], time.time(), message, method="v1.compute.instances.insert"
            )
            del entry["operation"]
            if "the audit log" not in broken:
                logged.append(entry)
                if "the sink" not in broken:
                    cloud.publish(entry, "cc-entries")
            return 400, {"error": {"message": message}}

        def entries(_, query):
            if "reading logs" in broken:
                return 403, {"error": {"message": "Permission denied"}}
            lines = [line for line in function.output().splitlines() if line.startswith("{")]
            its = [
                {"logName": f"projects/{cloud.project}/logs/out", "jsonPayload": json.loads(line)}
                for line in lines
            ]
            in_project = logged if query["resourceNames"] == ["projects/lab-project"] else its
            terms = re.sub(r'timestamp>="[^"]*" AND ', "", query["filter"])
            return 200, {"entries": [one for one in in_project if matches(terms, one)]}

        compute.routes |= {
            f"/projects/lab-project/zones/{ZONE_A}/instances": insert,
            "/v2/entries:list": entries,
        }
        wait = "20s" if set(broken) - {"reading logs"} else "3m"
        result = cli(
            "--config", config, "doctor", "--cloud-drill", "--wait", wait, *options, input=f"{answer}\n"
        )
        subscriptions = cloud.emulators.subscriber.list_subscriptions(project=f"projects/{cloud.project}")
        assert (cloud.store.circuits(), [one.name for one in subscriptions if "drill" in one.name]) == (
            {},
            [],
        )
        return result.exit_code, " ".join(result.stdout.split())

    return run


@pytest.mark.parametrize("broken", [(), ("reading logs",)])
def test_the_entry_is_followed_to_firestore_and_saved_without_names(drill, tmp_path, broken):
    code, said = drill("--save-entry", tmp_path / "entry.json", broken=broken)
    assert (code, re.findall(r"got through (.*?)\.", said)) == (0, HOPS)
    text = (tmp_path / "entry.json").read_text()
    assert [word for word in ("lab-project", "123456", "controller@") if word in text] == []
    assert (
        json.loads(cli("replay", "--json", tmp_path / "entry.json").stdout)["events"][0]["kind"]
        == "configuration"
    )


@pytest.mark.parametrize("hop", ["Compute Engine", *HOPS])
def test_it_names_the_hop_that_is_broken(drill, hop):
    code, said = drill("--yes", broken=[hop], answer="")
    assert (code, re.search("stopped at (.*?)[.:]", said)[1]) == (2, hop)


def test_a_hop_that_cannot_be_looked_at_is_not_called_sound(drill):
    _, said = drill(broken=["reading logs", "the function"])
    assert "stopped at the function or Firestore" in said


def test_nothing_is_asked_of_google_without_consent(drill, compute):
    assert (drill(answer="n")[0], compute.requests) == (1, [])
