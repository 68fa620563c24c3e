"""What a regional event, or a large input, must not do to a pass."""

import threading
from types import SimpleNamespace

import pytest

from capacity_circuit.errors import Problem
from capacity_circuit.report import MAX_REPORT
from circuit_agent.cloud import packing
from circuit_agent.config import checked
from circuit_agent.daemon.executor import WORKERS, Executor
from circuit_agent.slurm.actions import MoveJobs, ReturnNodes
from circuit_agent.slurm.exclusions import Exclude
from lab.fleet import in_an_outage
from tests.helpers import T


def exclusions(number):
    return [Exclude(f"r{n}", 300, "", frozenset([f"n{n}-0"]), T, nodeset=f"n{n}") for n in range(number)]


def test_many_nodesets_are_excluded_at_once_and_all_before_a_job_is_moved():
    together, applied, problems = threading.Barrier(WORKERS, timeout=120), [], []

    def apply(action):
        if isinstance(action, Exclude):
            together.wait()
        if action.nodeset == "n3":
            raise Problem("refused")
        applied.append(action)

    later = [MoveJobs(("7",), nodeset="n0"), ReturnNodes(("n3-0",), nodeset="n3")]
    done = list(
        Executor().perform(SimpleNamespace(apply=apply), [*exclusions(2 * WORKERS), *later], {}, problems)
    )
    assert (len(done), applied[-1], problems) == (2 * WORKERS, later[0], ["could not exclude n3-0: refused"])


def test_once_its_time_is_up_a_pass_leaves_the_rest_to_the_next():
    executor, actions = Executor(), [*exclusions(20), MoveJobs(("7",), nodeset="n9")]
    executor.allow(-1)
    assert list(executor.perform(SimpleNamespace(apply=lambda _: None), actions, {}, [])) == actions[:1]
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
