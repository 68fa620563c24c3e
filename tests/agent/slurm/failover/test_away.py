"""Which nodes and dearer VMs the next job may be handed, while a dearer alternative is in use."""

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Circuit
from capacity_circuit.offering import Offering
from capacity_circuit.policy import decide
from circuit_agent.config import AlternativeConfig
from circuit_agent.platforms import PLATFORMS
from circuit_agent.platforms.toolkit.alternatives import Original, resolve
from circuit_agent.slurm.failover.away import closed
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.notes import FailoverNotes
from circuit_agent.slurm.failover.off_limits import off_limits
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.snapshot import Group, Job, Needs, Snapshot, Wish
from tests.helpers import T, failed, nodeset, situation_of

SPOT = nodeset(spot=True)
HOME, DEARER = Offering.own_choice(SPOT), *resolve(Original(SPOT), [AlternativeConfig(spot=False)])
SHORT = Job("1", "PENDING", "p", eligible=T, reason="Resources", needs=Needs(time_limit=600))


def blocked(reason, **needs):
    return Job("2", "PENDING", "p", reason=reason, needs=Needs(**needs))


@pytest.mark.parametrize(
    ("jobs", "home_is_out", "budget", "shut", "powered_down"),
    [
        ([SHORT], True, 5, "", ""),
        ([], True, 5, "hpc-a-[0-7]", ""),
        ([SHORT, blocked("Dependency", wish=Wish.NONE)], True, 5, "hpc-a-0", ""),
        ([SHORT, blocked("QOSMaxJobsPerUserLimit", time_limit=86400)], True, 5, "hpc-a-0", ""),
        ([SHORT, blocked("JobHeldUser", wish=Wish.NONE)], True, 5, "", ""),
        ([SHORT], True, 0, "hpc-a-0", "hpc-a-0"),
        ([SHORT], False, 5, "hpc-a-0", "hpc-a-0"),
    ],
)
def test_an_idle_dearer_vm(jobs, home_is_out, budget, shut, powered_down):
    ledger = Ledger()
    ledger.load("hpc-a-0", Launch(T, Stage.UP, T, offering=DEARER.key, created=T, extra=1))
    groups = [
        Group(expand("hpc-a-0"), node_flags("idle")),
        Group(expand("hpc-a-[1-7]"), node_flags("idle+powered_down")),
    ]
    decisions = {
        "a": decide(Circuit.of(failed()), T + 1) if home_is_out else Decision(),
        DEARER.name: Decision(),
    }
    snapshot, site = Snapshot(T + 1, groups, {"p": SPOT.names}, jobs), Site(PLATFORMS["cluster-toolkit"])
    situation = situation_of(
        snapshot, FailoverNotes(), [SPOT], decisions, site, T + 1, ledger, {"a": [HOME, DEARER]}, True, budget
    )
    facts = Facts(SPOT, situation)
    found = closed(facts, off_limits(facts, open_to_launches=False))
    assert (fold(found.nodes), fold(found.surplus)) == (shut, powered_down)


def planned_for_a_job(nodes):
    """Home is due for a probe, and the alternative has room for one VM."""
    (capped,) = resolve(Original(SPOT), [AlternativeConfig(spot=False, max_nodes=1)])
    decisions = {"a": decide(Circuit.of(failed()), T + 60), capped.name: Decision()}
    groups = [Group(expand(nodes), node_flags("idle+powered_down"))]
    snapshot = Snapshot(T + 60, groups, {"p": expand(nodes)}, [SHORT])
    site, offerings = Site(PLATFORMS["cluster-toolkit"]), {"a": [HOME, capped]}
    return plan(
        situation_of(snapshot, FailoverNotes(), [SPOT], decisions, site, T + 61, Ledger(), offerings, True)
    )


@pytest.mark.parametrize(
    ("nodes", "expected"), [("hpc-a-[0-7]", {"exclude": "hpc-a-[1-7]", "probe": "hpc-a-1"}), ("hpc-a-0", {})]
)
def test_the_node_that_is_freed_for_a_job_is_not_the_one_that_is_probed(nodes, expected):
    assert {action.verb: fold(action.nodes) for action in planned_for_a_job(nodes).actions} == expected


def test_a_row_says_how_old_its_attempts_are():
    assert [row.attempts_until for row in planned_for_a_job("hpc-a-0").rows] == [T + 60]
