"""The month's spending: whose it is, and what becomes of it when files are lost."""

import json
import time
from collections import Counter
from dataclasses import replace

import pytest

from capacity_circuit.offering import OfferingKey
from capacity_circuit.report import Report
from circuit_agent.cli.costs import in_cents
from circuit_agent.config import Budget
from circuit_agent.daemon.database import open_database, read_database
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.launches.budget import purse, spending
from circuit_agent.slurm.launches.charges import add_hours, divide
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Charge, Payer
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Group, Job, Needs, Snapshot
from tests.helpers import CONFIG, ZONE_A, T, cli, nodeset

BUDGET = Budget(per_month=500, accounts={"genomics": 100})
LEDGER, BOOKS, STATE = "launches/ledger.db", "costs.db", "state.db"
ON_DEMAND = OfferingKey(ZONE_A, spot=False)


@pytest.fixture
def state(tmp_path, monkeypatch):
    """$40 has been spent, and a VM is up."""
    (config := tmp_path / "config.toml").write_text(CONFIG.format(dir=tmp_path))
    monkeypatch.setenv("CAPACITY_CIRCUIT_CONFIG", str(config))
    database, now = open_database(tmp_path / "state"), time.time()
    ledger = database.ledger
    ledger.load(
        "hpc-a-0",
        Launch(
            now,
            Stage.UP,
            offering=ON_DEMAND,
            created=now,
            extra=12,
            until=now + 60,
            payers={"genomics": now + 60},
        ),
    )
    ledger.charge(
        [
            Charge(now, Payer("a", "7", "alice", "genomics"), 30.004),
            Charge(now, Payer("a", "8", "<b>\x1b[31m", "vision"), 9.004),
            Charge(now, Payer("a"), 0.992),
        ]
    )
    ledger.note(read_at=now, blank_since=0)
    database.remember(FailoverNotes())
    stop(database)
    return tmp_path / "state"


def stop(database):
    now = time.time()
    database.save(now, Report(cluster="hpc", time=now, spending=spending(database.ledger, BUDGET, now)))
    database.store.db.close(), database.ledger.close()


def after_a_restart(state):
    database = open_database(state)
    database.take_statement(time.time())
    stop(database)
    return database.ledger, spending(database.ledger, BUDGET, time.time())


def costs(*options):
    found = json.loads(cli("costs", "--json", *options).stdout)
    return {row["name"]: row["estimated_extra_dollars"] for row in found["rows"]}, found["total"]


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.unlink(), lambda path: path.write_bytes(b"\xff" * 8192)],
    ids=["deleted", "corrupt"],
)
@pytest.mark.parametrize(
    "files", [[], [LEDGER], [BOOKS], [LEDGER, STATE], [BOOKS, STATE], [LEDGER, BOOKS]], ids=str
)
def test_any_one_file_that_is_left_keeps_the_months_spending(state, files, damage):
    for name in files:
        damage(state / name)
    for _ in range(2):
        ledger, found = after_a_restart(state)
        assert (found.spent, found.accounts["genomics"].spent, found.unknown) == (40, 30.004, False)
        assert costs()[1] == 40
        if files != [LEDGER, BOOKS]:
            assert ledger.launches["hpc-a-0"].offering == ON_DEMAND
            assert found.accounts["genomics"].committed == found.committed > 0


def test_with_every_file_corrupt_nothing_more_expensive_is_bought_until_an_administrator_gives_the_figure(
    state,
):
    for name in (LEDGER, BOOKS, STATE):
        (state / name).write_bytes(b"\xff" * 8192)
    for _ in range(2):
        ledger, _ = after_a_restart(state)
        assert purse(ledger, BUDGET, time.time()).refusal(0.01, ()) is Bar.SPENDING_UNKNOWN
    assert "set-spent" in cli("status").stdout
    assert not spending(ledger, BUDGET, time.time() + 32 * 86400).unknown
    assert cli("set-spent", "lots").exit_code == 2
    assert cli("set-spent", "$1,20").exit_code == 2
    assert cli("set-spent", "$120.50").exit_code == 0
    ledger, found = after_a_restart(state)
    assert (found.spent, found.unknown, costs()) == (120.5, False, ({"(not recorded)": 120.5}, 120.5))


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.unlink(), lambda path: path.write_bytes(b"\xff" * 8192)],
    ids=["deleted", "corrupt"],
)
def test_books_that_are_lost_under_a_running_agent_are_made_again(state, damage):
    database = open_database(state)
    damage(state / BOOKS)
    database.ledger.charge([Charge(time.time(), Payer("a", "9", "alice", "genomics"), 300)])
    stop(database)
    assert after_a_restart(state)[1].spent == costs()[1] == 340


def test_a_ledger_that_is_behind_the_books_does_not_charge_that_time_again(state):
    old, database, later = (state / LEDGER).read_bytes(), open_database(state), time.time() + 2
    database.ledger.charge([Charge(later, Payer("a"), 10)])
    stop(database)
    (state / LEDGER).write_bytes(old)
    ledger, found = after_a_restart(state)
    assert (found.spent, ledger.summary.read_at) == (50, later)


def test_a_job_that_ended_while_the_agent_was_away_is_charged_to_its_account():
    ledger, own = Ledger(), nodeset()
    ledger.load(
        "hpc-a-0",
        Launch(
            T,
            Stage.UP,
            offering=ON_DEMAND,
            created=T,
            extra=10,
            until=T + 3600,
            payers={"genomics": T + 3600},
        ),
    )
    ledger.note(read_at=T)
    snapshot = Snapshot(T + 7200, [Group(own.names, frozenset({"idle", "powered_down"}))], {})
    add_hours(ledger, Reading(snapshot, [], [own], own.names))
    assert ledger.summary.by_account == {"2027-01": {"genomics": 10}}


def test_a_new_install_has_spent_nothing(tmp_path):
    assert after_a_restart(tmp_path)[1].left == 500


def test_costs_adds_up_to_what_status_says(state):
    assert costs() == ({"genomics": 30, "vision": 9.01, "(idle)": 0.99}, 40)
    assert costs("--by", "nodeset", "--since", "30d") == ({"a": 40}, 40)
    assert list(costs("--by", "job")[0]) == ["7", "8", "(idle)"]
    assert "$40.00" in cli("status").stdout
    assert "<b>\\x1b[31m" in cli("costs", "--by", "User").stdout


def test_rows_that_are_each_under_a_cent_still_add_up():
    assert sum(in_cents({str(number): 0.004 for number in range(1000)}).values()) == 400


@pytest.mark.parametrize(
    ("private", "mode", "accounts"), [(True, 0o600, set()), (False, 0o644, {"genomics", "vision"})]
)
def test_what_private_data_hides_is_in_no_file_that_others_can_read(state, private, mode, accounts):
    database, now = open_database(state), time.time()
    database.ledger.private = private
    found = replace(spending(database.ledger, BUDGET, now), private=private)
    database.save(now, Report(cluster="hpc", time=now, spending=found))
    assert (state / BOOKS).stat().st_mode & 0o777 == mode
    assert read_database(state).last_report("hpc").spending.accounts.keys() == accounts


def test_a_shared_vm_is_divided_by_cpus_and_time_with_no_job_is_idle():
    def job(name, cpus, started, ended=None):
        state = "COMPLETED" if ended else "RUNNING"
        return Job(name, state, started=T + started, ended=T + (ended or 9999), needs=Needs(cpus=cpus))

    jobs = [job("over", 8, -90, -10), job("small", 1, -5, 60), job("large", 3, 20, 60), job("new", 2, 90)]
    shares = Counter()
    for payer, seconds in divide("a", jobs, T, T + 100):
        shares[payer.job] += seconds
    assert shares == {"small": 20 + 10, "large": 30, "": 30, "new": 10}
