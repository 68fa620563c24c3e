"""Topology files, and when they are applied."""

import json
import random

import pytest
import yaml

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import expand
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.config import Config, Topology
from circuit_agent.daemon.database import Database
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Group, Settings, Snapshot
from circuit_agent.slurm.topology.placement import read_placement
from circuit_agent.slurm.topology.reconciler import TopologyFile
from circuit_agent.slurm.topology.switches import render, switch_paths
from tests.helpers import T

NODES = expand("n-[0-5]")
PLACED = {"n-0": ("s1", "l1"), "n-1": ("s1", "l1"), "n-2": ("s1", "l2"), "n-3": ("s1",), "other": ("s9",)}
CONFIG = Config(cluster="hpc")


def test_every_node_is_in_the_tree_and_the_same_input_gives_the_same_bytes():
    shuffled = dict(random.Random(1).sample(list(PLACED.items()), len(PLACED)))
    texts = {
        render(switch_paths(NODES, placement), Topology(file="topology.conf"))
        for placement in (PLACED, shuffled)
    }
    assert [text.splitlines()[1:] for text in texts] == [
        [
            "SwitchName=root Switches=s1,unknown",
            "SwitchName=s1 Switches=s1_l1,s1_l2,s1_own",
            "SwitchName=s1_l1 Nodes=n-[0-1]",
            "SwitchName=s1_l2 Nodes=n-2",
            "SwitchName=s1_own Nodes=n-3",
            "SwitchName=unknown Nodes=n-[4-5]",
        ]
    ]


def test_yaml_has_the_same_switches():
    (tree,) = yaml.safe_load(render(switch_paths(NODES, {}), Topology(file="topology.yaml")))
    assert tree["tree"]["switches"] == [
        {"switch": "root", "children": "unknown"},
        {"switch": "unknown", "nodes": "n-[0-5]"},
    ]


@pytest.mark.parametrize("name", ["a b\nNodes=x", "root", "unknown", "l[1-9]", "0" * 32])
def test_placement_is_only_ever_a_name(name):
    (switch,) = switch_paths(NODES, {"n-0": (name,)})["n-0"]
    assert (switch.isalnum(), switch == name) == (True, False)


def test_a_placement_file_as_people_save_it(tmp_path):
    settings = Topology(file="x", placement_file=tmp_path / "placement")
    settings.placement_file.write_bytes(b"\xef\xbb\xbf# racks\r\n\r\n n-[0-1]\t/s1/l1/  # first\r\n")
    assert read_placement(CONFIG, settings, []) == {"n-0": ("s1", "l1"), "n-1": ("s1", "l1")}
    for bad in ("n-0 a\nn-1", "n-0 a\nn-[ b", "n-0 a\nn-[0-1] b"):
        settings.placement_file.write_text(bad)
        with pytest.raises(Problem, match="placement:2: "):
            read_placement(CONFIG, settings, [])


def test_placement_from_kubernetes_labels(tmp_path, monkeypatch):
    host = {"kind": "Node", "metadata": {"name": "k1", "labels": {"tier-2": "s1", "tier-1": "l1"}}}
    pods = [
        {"kind": "Pod", "metadata": {"name": f"n-{n}"}, "spec": spec}
        for n, spec in enumerate([{"nodeName": "k1"}, {}])
    ]
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\necho '{json.dumps({'items': [host, *pods]})}'")
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = read_placement(CONFIG, Topology(file="x", kubernetes_labels=["tier-2", "tier-1"]), [])
    assert found == {"k1": ("s1", "l1"), "n-0": ("s1", "l1")}


@pytest.fixture
def a_pass(tmp_path, monkeypatch):
    """Makes a pass at some time, and returns the commands that it gave."""
    settings, commands = Topology(file=tmp_path / "topology.conf"), []

    def run(_, *argv):
        if argv[0] == "show":
            return "SwitchName=l1 Level=0 LinkSpeed=1 Nodes=n-0\nSwitchName=unknown Level=0 LinkSpeed=1 Nodes=n-1\n"
        return commands.append(" ".join(argv))

    topology = TopologyFile(Database(SqliteStore()), run, CONFIG, settings)

    def at(seconds, placement, state="idle", version=(24, 11)):
        monkeypatch.setattr(topology, "_placement", lambda *_: placement)
        slurm = Settings(version, values={"TopologyPlugin": "topology/tree"})
        snapshot = Snapshot(T, [Group(NODES, frozenset([state]))], {"p": NODES}, settings=slurm)
        reading, now = Reading(snapshot, [], [], NODES), T + seconds
        commands.clear()
        topology.prepare(reading, now)
        for action in topology.plan(reading, {}, now).actions:
            topology.intend(reading, [action], now)
            topology.apply(action)
        return commands

    assert at(0, {}) == ["reconfigure"]
    return at


ONE, TWO = {"n-0": ("l1",)}, {"n-0": ("l1",), "n-1": ("l1",)}


def test_changes_are_gathered_over_a_window(a_pass):
    assert a_pass(10, ONE) == a_pass(69, TWO) == []
    assert a_pass(70, TWO) == ["reconfigure"]
    assert a_pass(900, TWO) == []


def test_a_change_is_held_for_a_bounded_time_while_nodes_boot(a_pass):
    assert a_pass(10, ONE, "powering_up") == a_pass(609, ONE, "powering_up") == []
    assert a_pass(610, ONE, "powering_up") == ["reconfigure"]


def test_a_slurm_that_can_move_a_node_live_is_not_reconfigured(a_pass):
    a_pass(10, TWO, version=(25, 5))
    assert a_pass(70, TWO, "powering_up", (25, 5)) == ["update nodename=n-[0-1] topology=default:root:l1"]


def test_a_node_that_a_power_down_put_back_on_its_old_switch_is_moved_again(a_pass):
    a_pass(10, TWO, version=(25, 11))
    a_pass(70, TWO, version=(25, 11))
    assert a_pass(140, TWO, "powering_down", (25, 11)) == []
    assert a_pass(210, TWO, version=(25, 11)) == ["update nodename=n-1 topology=default:root:l1"]


@pytest.mark.parametrize("header", ["# This file is managed by a script.", "# Managed by Soperator"])
def test_another_programs_file_is_left_alone(a_pass, tmp_path, header):
    (tmp_path / "topology.conf").write_text(header)
    with pytest.raises(Problem, match="another program manages it"):
        a_pass(900, ONE)
    assert (tmp_path / "topology.conf").read_text() == header
