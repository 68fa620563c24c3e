"""Demand is a job that could really run there, and what it buys."""

import pytest

from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import (
    Access,
    Group,
    Hardware,
    Job,
    Needs,
    Partition,
    Reservation,
    Settings,
    Snapshot,
    union,
)
from tests.helpers import ZONE_A, ZONE_B, T, failed, nodeset, situation_of

GPUS, CPUS = nodeset("a"), nodeset("b", nodes="hpc-b-[0-15]")
HARDWARE = {
    Hardware(12, 80_000, frozenset(["a100", "nvlink"]), (("gpu", "a100", 2),)): GPUS.names,
    Hardware(60, 240_000, frozenset(["c2"]), ()): CPUS.names,
}
PARTITIONS = {"p": GPUS.names | CPUS.names, "pa": GPUS.names, "pb": CPUS.names}
WAITING = Job("1", "PENDING", "p", eligible=T, reason="Resources")
COLD = node_flags("idle+cloud+powered_down")


def wanted(job, pa=Partition(), reservations=None):  # noqa: B008
    settings = Settings(hardware=HARDWARE, partitions={"pa": pa}, members={"gpu-users": frozenset(["ann"])})
    snapshot = Snapshot(T, [Group(PARTITIONS["p"], COLD)], PARTITIONS, [job], reservations or {}, settings)
    return "".join(sorted(Demand(snapshot, [GPUS, CPUS], (), T).by_nodeset))


@pytest.mark.parametrize(
    ("needs", "nodesets"),
    [
        ({}, "ab"),
        ({"features": "a100&nvlink"}, "a"),
        ({"features": "c2|a100"}, "ab"),
        ({"features": "[(a100&h100)|c2]"}, "b"),
        ({"gres": (("gpu", "", 2),)}, "a"),
        ({"node_cpus": 30}, "b"),
        ({"cpus": 200}, "b"),
        ({"memory": 100_000}, "b"),
        ({"avoided": "hpc-a-[0-7]"}, "b"),
    ],
    ids=str,
)
def test_hardware(needs, nodesets):
    assert wanted(WAITING._replace(needs=Needs(**needs))) == nodesets


def test_size_and_node_list():
    assert wanted(WAITING._replace(size=9)) == "b"
    assert wanted(WAITING._replace(size=20)) == "ab"
    assert wanted(WAITING._replace(requested="hpc-a-3")) == "a"


@pytest.mark.parametrize(
    "rule",
    [
        {"max_time": 1800},
        {"min_nodes": 2},
        {"schedules": False},
        {"accounts": Access(frozenset(["physics"]))},
        {"qos": Access(denied=frozenset(["normal"]))},
        {"groups": frozenset(["gpu-users"])},
    ],
    ids=str,
)
def test_of_a_jobs_partitions_only_those_that_admit_it(rule):
    needs = Needs(time_limit=3600, account="biology", qos="normal", user="bob", group="staff")
    job = WAITING._replace(partitions="pa,pb", needs=needs)
    assert (wanted(job), wanted(job, Partition(**rule))) == ("ab", "b")


def test_one_partitions_refusal_does_not_hide_a_job_that_names_another():
    refused = WAITING._replace(reason="PartitionTimeLimit")
    assert (wanted(refused._replace(partitions="pa")), wanted(refused._replace(partitions="pa,pb"))) == (
        "",
        "ab",
    )


def test_reservations():
    tomorrow = {"team": Reservation(GPUS.names, T + 86400, end=T + 90000)}
    now = {"team": Reservation(GPUS.names, T, end=T + 90000)}
    short, long, member = (
        WAITING._replace(needs=needs)
        for needs in (Needs(time_limit=60), Needs(time_limit=2 * 86400), Needs(reservations="team"))
    )
    assert [wanted(job, reservations=tomorrow) for job in (short, long, member)] == ["ab", "b", ""]
    assert [wanted(job, reservations=now) for job in (short, member)] == ["b", "a"]


def planned(nodesets, job, groups=()):
    nodes, decision = union(one.names for one in nodesets), decide(Circuit.of(failed()), T + 50)
    cold = Group(nodes.difference(*(group.nodes for group in groups)), COLD)
    snapshot, decisions = (
        Snapshot(T + 50, [*groups, cold], {"p": nodes}, [job]),
        {one.name: decision for one in nodesets},
    )
    return plan(
        situation_of(
            snapshot, FailoverNotes(), nodesets, decisions, Site(PLATFORMS["cluster-toolkit"]), T + 50
        )
    )


def test_a_job_buys_one_probe_for_each_pool_and_not_one_for_each_nodeset():
    hundred = [nodeset(f"n{n}", zones=[ZONE_A if n % 2 else ZONE_B]) for n in range(100)]
    assert [one.nodeset for one in planned(hundred, WAITING).actions if one.verb == "probe"] in (
        ["n0", "n1"],
        ["n1", "n0"],
    )


def test_idle_vms_are_capacity():
    three = [Group(frozenset(["hpc-a-0", "hpc-a-1", "hpc-a-2"]), node_flags("idle+cloud"))]
    assert planned([GPUS], WAITING._replace(size=3), three).stranded == []
    assert planned([GPUS], WAITING._replace(size=4), three).stranded == ["p"]
