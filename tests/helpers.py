"""Short ways to say what many tests say."""

import base64
import json
import socket
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
from click.testing import CliRunner

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Evidence, Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.cli import main
from circuit_agent.config import Budget, load
from circuit_agent.daemon.database import read_database
from circuit_agent.daemon.overrides import Override
from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm.failover import failures
from circuit_agent.slurm.failover.bounces import coming_back
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.launches.observe import Observer
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.reading import Reading
from lab import shapes
from lab.http import Response, serving
from lab.product import Product
from lab.sandbox import NOBODY
from lab.wait import until

ZONE_A, ZONE_B, ZONE_C = "us-central1-a", "us-central1-b", "us-central1-c"
ELSEWHERE = f'zones = ["{ZONE_C}"]'
BOTH_GENERATIONS = pytest.mark.parametrize("later", [False, True], ids=["v1.95", "v1.100"])
T = 1_800_000_000
STOCKOUT = (
    "GCP Error: ZONE_RESOURCE_POOL_EXHAUSTED: The zone 'projects/p/zones/us-central1-a' does not have enough"
)
NEVER = "AuthInfo=socket={dir}/munge.socket,cred_expire=3000"  # No job starts again unless it is moved.
POOL = CircuitKey(f"pool {ZONE_A} {shapes.MACHINE_TYPE} standard")
OWN = CircuitKey("nodeset hpc a")
CONFIG = """cluster = "hpc"
state_dir = "{dir}/state"

[nodesets.a]
nodes = "hpc-a-[0-7]"
machine_type = "a2-highgpu-1g"
zones = ["us-central1-a"]
"""


def nodeset(name="a", **keys):
    defaults = {"nodes": f"hpc-{name}-[0-7]", "machine_type": shapes.MACHINE_TYPE, "zones": [ZONE_A]}
    return Nodeset(name=name, **defaults | keys)


def failed(seconds=0, cause=Cause.STOCKOUT, **fields):
    return Evidence(T + seconds, cause, **{"cluster": "hpc", **fields})


def succeeded(seconds, **fields):
    return failed(seconds, Cause.SUCCESS, **fields)


def calendar(end, assured):
    """A Compute Engine reservation's record."""
    return {
        "reservationMode": "CALENDAR",
        "deleteAtTime": end,
        "specificReservation": {"assuredCount": assured},
    }


def cli(*args, input=None):
    return CliRunner().invoke(main, [str(arg) for arg in args], input=input, catch_exceptions=False)


def push(message, subscription="entries", published=T):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    body = {"data": base64.b64encode(data).decode(), "publishTime": shapes.stamp(published)}
    return json.dumps(
        {"message": body, "subscription": f"projects/ops/subscriptions/{subscription}"}
    ).encode()


def lands(cluster, job, nodeset, timeout=120, restarts=None):
    """Wait until a job holds nodes of this nodeset alone, after so many restarts if that is given."""

    def there():
        nodes = cluster.allocated(job) if restarts in (None, int(cluster.job(job)["Restarts"])) else None
        return nodes if nodes and all(f"-{nodeset}-" in node for node in nodes) else None

    return until(there, f"job {job} to be allocated in nodeset {nodeset}", timeout)


def reaches(cluster, job, state):
    until(lambda: cluster.job(job)["JobState"] == state, f"job {job} to be {state}")


def announcing(cluster, *options):
    """A job that `running_on` can wait for."""
    return cluster.submit(*options, run=f"touch {cluster.dir}/began-$SLURM_JOB_ID; sleep 600")


def running_on(cluster, job):
    """Its script has begun. Here a step outlives its VM, and one that is still starting would fail the job."""
    began = cluster.dir / f"began-{job}"
    until(began.exists, "the job's script to begin")
    began.unlink()
    return min(cluster.allocated(job))


def exits(process):
    until(lambda: process.popen.poll() is not None, "the command to end", 240)
    return process.popen.returncode


def made(compute):
    return [one for one in compute.launches if not one.failed]


def observed(snapshot, ledger, notes, lines=(), platform="cluster-toolkit", controller_lines=(), of=None):
    """One pass's reading of nodeset a. Returns failover's notes, and the evidence."""
    of = of or nodeset()
    reading = Reading(
        snapshot, controller_lines, [of], of.names, lines, True, {of.name: [Offering.own_choice(of)]}
    )
    news = Observer(ledger, PLATFORMS[platform]).observe(reading)
    notes, observation, *_ = failures.observe(
        notes, replace(reading, ledger=ledger, launches=news), PLATFORMS[platform]
    )
    return notes, [*news.observation.events, *observation.events]


def warm(cluster, *nodes):
    cluster.update(",".join(nodes), "state=power_up")
    until(lambda: all(cluster.state(node) == {"IDLE", "CLOUD"} for node in nodes), "nodes to boot")


def a_pass(product):
    """Wait until the agent has made a whole pass that began after now. A new file among its overrides wakes it."""
    config = load(product.config)

    def passed(since):
        Override(circuits={}).save(config.state_dir)
        report = read_database(config.state_dir).last_report(config.cluster)
        return report and report.time > since

    for _ in range(2):
        until(partial(passed, time.time()), "a pass")


def with_a_bug_in(folder, reconciler, method="plan"):
    """An environment in which the agent's reconciler, given as MODULE:CLASS, raises on every pass."""
    module, name = reconciler.split(":")
    planted = f"from circuit_agent.{module} import {name}\n{name}.{method} = lambda *_: 1 / 0\n"
    (folder / "sitecustomize.py").write_text(planted)
    return {"PYTHONPATH": str(folder)}


@contextmanager
def webhook():
    """Its URL, what it has been sent, and a list in which to put a status to answer with."""
    listener, received, answers = socket.create_server(("127.0.0.1", 0)), [], []

    def answer(request):
        received.append(json.loads(request.body))
        return Response(answers[0] if answers else 200, "{}")

    with serving(listener, answer):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/", received, answers


def login_node(cluster, user=NOBODY):
    """No config, no state and no cloud: only Slurm's tools."""
    product = Product(cluster.box, "", name="login")
    product.config.unlink()
    return lambda *args: product.ok(*args, user=user)


def situation_of(
    snapshot, notes, nodesets, decisions, site, now, ledger=None, offerings=None, listening=False, budget=None
):
    picture = Picture(
        snapshot,
        nodesets,
        offerings or {},
        decisions,
        None if budget is None else Budget(per_month=budget),
        ledger=ledger or Ledger(),
        listening=listening,
        coming_back=coming_back(snapshot, notes, site.platform),
        decided_at=now,
    )
    return Situation(picture, notes, site)
