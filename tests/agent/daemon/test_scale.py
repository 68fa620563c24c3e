"""What a regional event, or a large input, must not do to a pass."""

import json
from types import SimpleNamespace

import pytest

from capacity_circuit.errors import Problem
from capacity_circuit.report import MAX_REPORT
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.cloud import packing
from circuit_agent.config import checked
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import Database
from circuit_agent.daemon.executor import FEW, Executor
from circuit_agent.slurm.actions import MoveJobs, ReturnNodes
from circuit_agent.slurm.client import LogNews
from circuit_agent.slurm.exclusions import Exclude
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.scheduler import Slurm
from lab.fleet import in_an_outage
from lab.sim.slurm import SimulatedSlurm
from tests.helpers import T


def exclusions(number):
    return [Exclude(f"r{n}", 300, "", frozenset([f"n{n}-0"]), T, nodeset=f"n{n}") for n in range(number)]


def test_when_a_batch_fails_no_job_or_node_of_its_nodesets_is_freed():
    def refuse(_):
        raise Problem("refused")

    later, problems = [MoveJobs(("7",), nodeset="n0"), ReturnNodes(("b-0",), nodeset="b")], []
    by = SimpleNamespace(apply=lambda _: None, apply_together=refuse)
    assert list(Executor().perform(by, [*exclusions(FEW + 1), *later], {}, problems)) == later[1:]
    assert len(problems) == FEW + 1


def test_once_its_time_is_up_a_pass_leaves_the_rest_to_the_next():
    executor, actions = Executor(), [*exclusions(20), MoveJobs(("7",), nodeset="n9")]
    executor.allow(-1)
    assert (
        list(
            executor.perform(
                SimpleNamespace(apply=lambda _: None, apply_together=lambda _: False), actions, {}, []
            )
        )
        == actions[:1]
    )
    assert executor.ran_out_of_time


def test_circuits_that_do_not_fit_take_turns_and_one_that_has_changed_goes_first():
    report = in_an_outage("hpc", 500, T)
    first = packing.pack(report, {})
    assert (len(first.rows), 0 < len(first.circuits) < 250) == (500, True)
    assert len(first.model_dump_json().encode()) <= MAX_REPORT
    sent = report.circuits | {"n499": None}
    assert list(packing.pack(report, sent).circuits)[:2] == ["n499", "n0"]


def test_a_report_that_cannot_be_made_to_fit_says_so(monkeypatch):
    monkeypatch.setattr(packing, "MAX_ROWS", 1000)
    with pytest.raises(Problem, match="the limit is 1,000"):
        packing.pack(in_an_outage("hpc", 5, T), {})


def test_a_config_of_20_million_nodes_is_refused_before_a_name_is_made(monkeypatch):
    monkeypatch.setattr("capacity_circuit.hostlist._expand", None)
    tables = {f"n{n}": {"nodes": f"n{n}-[1-200000]"} for n in range(100)}
    with pytest.raises(Problem, match="20,000,000 nodes in all, and the limit is 200,000"):
        checked({"cluster": "hpc", "nodesets": tables}, "config.toml")


def test_a_toolkit_with_more_nodesets_than_a_config_may_list_is_followed(tmp_path):
    nodesets = {f"n{n}": {"node_count_dynamic_max": 1} for n in range(501)}
    (path := tmp_path / "config.yaml").write_text(
        json.dumps({"slurm_cluster_name": "hpc", "nodeset": nodesets})
    )
    config, database = (
        checked({"cluster": "hpc", "toolkit_config": path}, "config.toml"),
        Database(SqliteStore()),
    )
    slurm = SimulatedSlurm(
        {"p": frozenset(f"hpc-{name}-0" for name in nodesets)}, lambda: T, accounting=False
    )
    client = SimpleNamespace(
        run=None,
        settings=bool,
        news=LogNews,
        read=lambda _: slurm.snapshot(),
        position=Position(),
        following=True,
    )
    agent = Agent(config, Slurm(config, database, "agent", database.ledger, client), database, lambda: T)
    agent.run_pass()
    assert (agent.problems, len(agent.report.rows)) == ([], 501)
