"""What is set aside on a shared partition whose VMs are in several zones."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms import PLATFORMS
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Snapshot
from tests.helpers import ZONE_C, T, failed, nodeset, situation_of

HOME, AWAY = (
    Offering.own_choice(nodeset()),
    *resolve(Original(nodeset()), [AlternativeConfig(zones=[ZONE_C])]),
)
OUT = decide(Circuit.of(failed()), T + 1)


@pytest.mark.parametrize(
    ("at_home", "away", "out", "waiting", "aside", "powered_down"),
    [
        ("", "allocated", [AWAY], 1, "", ""),  # A full zone keeps no job from home.
        ("", "allocated", [AWAY], 0, "hpc-a-1", ""),
        ("", "allocated", [], 2, "", ""),  # A job's other nodes would join it.
        ("idle", "", [HOME], 0, "hpc-a-[1-7]", ""),  # A job of one node should have the idle VM...
        ("idle", "", [HOME], 2, "hpc-a-0", ""),  # ...and a larger one cannot.
        ("idle", "idle", [], 0, "hpc-a-[1-7]", ""),  # The next job has to be seen first.
        ("idle", "idle", [], 1, "", ""),
        ("idle", "idle", [], 8, "hpc-a-1", "hpc-a-1"),
        ("idle", "idle", [HOME, AWAY], 8, "hpc-a-[1-7]", ""),  # No VM is given up while none can be had.
    ],
)
def test_the_nodes_that_are_left_open_are_those_of_one_zone(at_home, away, out, waiting, aside, powered_down):
    ledger, groups = Ledger(), []
    for node, offering, state in (("hpc-a-0", HOME, at_home), ("hpc-a-1", AWAY, away)):
        if state:
            ledger.load(node, Launch(T, Stage.UP, T, offering=offering.key, created=T))
            groups.append(Group(expand(node), node_flags(state)))
    groups.append(Group(nodeset().names - ledger.launches.keys(), node_flags("idle+powered_down")))
    jobs = [Job("1", "PENDING", "p", waiting, eligible=T, reason="Resources")] * bool(waiting)
    decisions = {one.name: OUT if one in out else Decision() for one in (HOME, AWAY)}
    snapshot, site = Snapshot(T + 1, groups, {"p": nodeset().names}, jobs), Site(PLATFORMS["cluster-toolkit"])
    situation = situation_of(
        snapshot, FailoverNotes(), [nodeset()], decisions, site, T + 1, ledger, {"a": [HOME, AWAY]}, True
    )
    done = {action.verb: fold(action.nodes) for action in plan(situation).actions}
    assert (done.get("exclude", ""), done.get("power down", "")) == (aside, powered_down)
