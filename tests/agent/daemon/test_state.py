"""What is kept on disk, and what other users and accidents can do to it."""

import json
import re
import sys
import time

import pytest

from capacity_circuit.decision import Phase
from capacity_circuit.model import Cause, Circuit, Evidence
from capacity_circuit.policy import decide
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.daemon.database import open_database, read_database
from circuit_agent.daemon.meters import Meters
from lab.processes import Process
from lab.product import Product
from lab.sandbox import NOBODY
from lab.wait import until
from tests.helpers import CONFIG, ELSEWHERE, OWN, ZONE_A, a_pass, cli, exits, webhook

# With no more than the right to read it, on every byte that it can get.
HOLD_A_LOCK = """import contextlib, fcntl, sys, time
file = open(sys.argv[1], "rb")
for start in range(2**30, 2**30 + 512):
    with contextlib.suppress(OSError):
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, start)
print("holding", flush=True); time.sleep(999)"""


@pytest.mark.slurm
@pytest.mark.parametrize("when", ["before it starts", "while it runs"])
def test_a_user_who_locks_the_database_holds_nothing_up(slurm, agent, stack, when):
    cluster = slurm()
    product = agent(cluster)
    a_pass(product)
    if when == "before it starts":
        product.running.stop()
    holder = Process([sys.executable, "-c", HOLD_A_LOCK, cluster.dir / "agent-state/state.db"], {})
    stack.enter_context(holder).await_output("holding")
    if when == "before it starts":
        product = agent(cluster)
    product.ok("open", "a", "--for", "1h", "--reason", "a drill")
    until(cluster.reserved, "the exclusion")
    a_pass(product)
    assert (product.status()["agent"]["problem"], "a drill" in product.ok("why", "a", user=NOBODY)) == (
        None,
        True,
    )


def test_a_reader_never_sees_half_of_a_save(tmp_path):
    code = """import itertools, pathlib, sys
from capacity_circuit.sqlite_store import SqliteStore
import time
store = SqliteStore(pathlib.Path(sys.argv[1]))
for n in itertools.count():
    with store.transaction():
        for name in "abcdefgh":
            store.note(name, str(n).rjust(9000))
    print("saved", flush=True); time.sleep(0.01)"""
    with Process([sys.executable, "-c", code, tmp_path / "state.db"], {}) as writer:
        writer.await_output("saved")
        seen = set()
        while len(seen) < 50:
            (value,) = set(SqliteStore.copy_of(tmp_path / "state.db", 0).notes().values())
            seen.add(value)


@pytest.mark.parametrize("stored_by", ["open", "release 0.2.0"])
def test_an_override_outlives_a_corrupt_database(tmp_path, stored_by):
    (config := tmp_path / "config.toml").write_text(CONFIG.format(dir=tmp_path))
    (state := tmp_path / "state").mkdir()
    if stored_by == "open":
        cli("--config", config, "open", "a", "--for", "1h")
    else:
        opened = Evidence(time.time(), Cause.OPENED, until=time.time() + 3600)
        SqliteStore(state / "state.db").merge(OWN, Circuit.of(opened), time.time())
    database = open_database(state)
    database.save(time.time())
    database.drop_spent_overrides(time.time())
    database.store.db.close(), database.ledger.close()
    (state / "state.db").write_bytes(b"not a database" * 99)
    database = open_database(state)
    assert decide(database.circuits[OWN], time.time()).phase is Phase.OVERRIDDEN
    database.drop_spent_overrides(time.time() + 3601)
    assert not list((state / "overrides").iterdir())


def test_an_override_that_cannot_be_read_is_said_to_be_lost(tmp_path):
    (tmp_path / "overrides").mkdir()
    (tmp_path / "overrides/1.json").write_text("{")
    assert "was lost" in read_database(tmp_path).unread_overrides[0]


@pytest.mark.slurm
def test_an_agent_that_restarts_with_a_broken_config_has_the_last_good_one_and_its_secret(
    defended, agent, compute, stack
):
    url, received, _ = stack.enter_context(webhook())
    cluster, product = defended(ELSEWHERE, settings=f'[notify]\nwebhook = "{url}secret"')
    product.running.kill()
    product = agent(cluster, config=f"{product.config.read_text()}\nmax_nodes = [", env=product.env)
    until(lambda: "not valid TOML" in (product.status()["agent"]["problem"] or ""), "status to say so")
    compute.run_out(ZONE_A)
    assert exits(stack.enter_context(cluster.spawn("srun", "true"))) == 0
    until(lambda: received, "the notification")
    readable = [
        one for one in (cluster.dir / "agent-state").iterdir() if one.is_file() and one.stat().st_mode & 0o077
    ]
    assert {one.name for one in readable} == {"state.db", "costs.db", "last-config.json", "agent.running"}
    said = [
        product.running.output(),
        json.dumps(product.status()),
        *(str(one.read_bytes()) for one in readable),
    ]
    assert not any("secret" in one for one in said)


@pytest.mark.slurm
def test_init_writes_a_config_that_others_cannot_read_and_doctor_finds_one_that_they_can(slurm):
    product = Product(slurm(sync_every=None).box, "")
    product.config.unlink()
    product.ok("init")
    assert product.config.stat().st_mode & 0o777 == 0o640
    product.config.write_text(f'{product.config.read_text()}\n[notify]\nwebhook = "https://127.0.0.1/x"')
    assert "can read the webhook" not in product.run("doctor").stdout
    product.config.chmod(0o644)
    assert "can read the webhook" in product.run("doctor").stdout


@pytest.mark.slurm
def test_the_report_status_and_the_metrics_count_alike(defended, compute, stack, tmp_path):
    cluster, product = defended(ELSEWHERE, settings=f'[metrics]\ntextfile = "{tmp_path}/metrics"')
    compute.run_out(ZONE_A)
    assert exits(stack.enter_context(cluster.spawn("srun", "sleep", "20"))) == 0
    a_pass(product)
    product.running.stop()
    row, page, metrics = (
        product.nodeset("a"),
        product.ok("report", "-o", "-"),
        (tmp_path / "metrics").read_text(),
    )
    history = read_database(cluster.dir / "agent-state", 0)
    assert re.search(r"<b>1</b>outage<", page)
    assert (row["jobs_saved"], 'jobs_saved_total{nodeset="a"} 1.0' in metrics) == (1, True)
    assert re.search(r"saved from a failed launch</td><td>1<", page)
    seconds = float(re.search(r"node_seconds_total\{.*\} (\S+)", metrics)[1])
    recorded = [*history.store.history(0), *history.recall(Meters).records("hpc")]
    assert sum(one.count for one in recorded if one.what == "alternative") == seconds >= 20
    assert row["alternatives"][0]["node_hours"] == round(seconds / 3600, 3)
