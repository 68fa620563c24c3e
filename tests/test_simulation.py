"""A short run of the simulation, and a planted bug for each promise to show that it would notice."""

import random

import pytest

from capacity_circuit import model, policy
from capacity_circuit.offering import OfferingKey
from capacity_circuit.report import Share, Spending
from circuit_agent.base.actions import Command
from circuit_agent.base.commands import CommandFailed
from circuit_agent.daemon.circuits import Circuits
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm import actions, drain_watch, exclusions, snapshot
from circuit_agent.slurm.failover import bounces, off_limits, plan
from circuit_agent.slurm.launches import choose, giving_back, menu, needs, picture, renewals
from circuit_agent.slurm.ledger import recovery
from lab.layout import WITH_FALLBACK
from lab.sim.comparison import losses
from lab.sim.fate import Broken
from lab.sim.scenario import KINDS
from lab.sim.slurm import SimulatedSlurm
from lab.sim.world import World, simulate
from lab.wait import until
from tests.helpers import ZONE_A

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS)
def test_every_promise_holds_and_things_settle_no_worse_than_with_slurm_alone(kind):
    # At a quota the waits are nearly equal, and over 150 seeds their ratio has a standard error of 5%.
    # `make simulate` has enough seeds to allow nothing for luck.
    seeds, luck = (150, 0.1) if kind == "quota that frees" else (20, 0)
    pairs = [simulate(seed) for seed in range(KINDS.index(kind), seeds * len(KINDS), len(KINDS))]
    assert all(pair.with_agent.jobs == pair.alone.jobs > 0 for pair in pairs)
    assert losses(pairs, luck) == []


RARE = [158, 683, 857, 1165, 1407, 1537, 2639, 2655, 4345, 4463, 4586, 4651, 4825, 5111, 5354, 5795, 5944]
RARE += [634, 947, 1098, 1150, 6167, 6652, 7411, 7736, 7859, 7940, 8108, 9398, 9887]
RARE += [695, 1633, 2009, 2398, 2867, 4245, 4434, 5684, 5692, 7281, 7924, 9439]


@pytest.mark.parametrize("seed", RARE)
def test_a_seed_that_found_a_rare_fault_keeps_every_promise(seed):
    pair = simulate(seed)
    assert pair.with_agent.jobs == pair.alone.jobs


def instead(change):
    """A bug that changes what `exclude` plans."""
    real = exclusions.exclude
    return exclusions, "exclude", lambda *args: change(real(*args), *args)


def command(*argv):
    members = {"verb": "bug", "subject": "", "argv": ("scontrol", *argv)}
    return type("Bug", (Command,), members)()


class ForceDown(actions.NodeUpdate):
    verb, state = "bug", "power_down_force"


WHOLE = Share.left
BUGS = {
    "excludes by forcing nodes down": (
        1,
        plan,
        "returns",
        lambda facts: ForceDown.of(facts.situation.snapshot.busy & facts.nodes if facts.decision.out else ()),
    ),
    "ignores drains": (2, snapshot.Snapshot, "withdrawn", frozenset()),
    "does not watch for the race": (2, drain_watch, "advance", lambda *_: drain_watch.WatchNotes()),
    "reconfigures": (3, *instead(lambda todo, *_: [*todo, command("reconfigure")])),
    "has no lease": (4, exclusions, "_duration", lambda _: "300-00:00:00"),
    "lets the last message win": (5, model, "_rank", lambda _: 0),
    "renews on every pass": (
        6,
        *instead(
            lambda todo, name, nodes, comment, have, *rest: (
                todo or [command("update", f"reservationname={name}")] * bool(have)
            )
        ),
    ),
    "trusts only the cloud": (7, Circuits, "add", lambda *_: None),
    "probes with no job in sight": (
        8,
        plan,
        "probes",
        lambda parts, *_: [
            actions.Probe((min(one.launchable),))
            for one in parts.values()
            if one.decision.probing and one.launchable
        ],
    ),
    "moves a job that will come straight back": (9, bounces, "keeps_delay", lambda *_: False),
    "probes rarely": (9, policy, "_probe_wait", lambda *_: 600),
    "ignores max_nodes": (10, menu.Menu, "room", lambda *_: 1000),
    "ignores after": (10, picture.Picture, "denied_since", lambda *_: 0),
    "lets a probe cost more": (10, OfferingKey, "may_cost_more", False),
    "does not renew a waiter's timer": (11, renewals.Timers, "_running_out", lambda *_: False),
    "lets a job that cannot be requeued fail": (11, choose, "_waiting_helps", lambda *_: False),
    "keeps a batch job on its nodes": (12, needs, "_waits_on_its_nodes", lambda *_: True),
    "lets a later job overtake one that it has requeued": (12, plan, "_shut_to", lambda *_: False),
    "goes on asking the zone of before a redeploy": (10, BulkInsert, "asks_for_the_same", lambda *_: True),
    "opens a VM to a job that refuses it": (10, off_limits, "off_limits", lambda *_, **__: {}),
    "leaves a request queued": (8, giving_back._Review, "_unwanted", lambda *_: None),
    "ignores the budget": (10, Spending, "left", 10**9),
    "ignores an account's budget": (
        10,
        Share,
        "left",
        property(lambda share: WHOLE.fget(share) if isinstance(share, Spending) else 10**9),
    ),
    "forgets the month with its ledger": (10, recovery, "reconcile", lambda *_: None),
    "ignores an owner's word": (10, picture, "objection", lambda *_: ""),
}
# Few seeds show these, so the search tries one that has done so first.
SHOWN_BY = {
    "ignores drains": [23],
    "has no lease": [86],
    "probes with no job in sight": [16],
    "moves a job that will come straight back": [67],
    "ignores max_nodes": [83],
    "ignores after": [70],
    "lets a probe cost more": [70],
    "does not renew a waiter's timer": [36],
    "lets a job that cannot be requeued fail": [23],
    "leaves a request queued": [407],
    "lets a later job overtake one that it has requeued": [611],
    "goes on asking the zone of before a redeploy": [910],
    "ignores the budget": [227],
    "opens a VM to a job that refuses it": [418],
    "ignores an account's budget": [359],
    "forgets the month with its ledger": [574],
    "ignores an owner's word": [130],
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    promise, *patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    with_alternatives = range(KINDS.index("alternatives"), 300 * len(KINDS), len(KINDS))
    with_flex_start = range(len(KINDS) - 1, 300 * len(KINDS), len(KINDS))
    seeds = with_alternatives if promise == 10 else with_flex_start if "queued" in bug else range(300)
    for seed in [*SHOWN_BY.get(bug, []), *seeds]:
        try:
            World(seed, with_agent=True).run()
        except Broken as broken:
            if f"seed {seed}, " in str(broken) and f"promise {promise}:" in str(broken):
                return
    pytest.fail(f"no seed broke promise {promise}")


COMMANDS = [
    ("state=power_up",),
    ("state=power_up",),
    ("state=power_down",),
    ("state=power_down_force",),
    ("state=resume",),
    ("state=down", "reason=down"),
    ("state=drain", "reason=drain"),
    ("reason=text",),
]


@pytest.mark.slurm
def test_the_simulated_slurm_does_what_the_real_one_does(slurm, compute):
    """Forty nodes each get a different sequence of the commands that the simulation uses. No VM answers."""
    timers = "SuspendTime=3000 SuspendTimeout=3000 ResumeTimeout=3000"
    real = slurm(partitions=WITH_FALLBACK, sizes={"a": 40}, timers=timers, sync_every=None, suite="trixie")
    compute.mute_zones.add(ZONE_A)
    nodes, draw = [f"hpc-a-{n}" for n in range(40)], random.Random(1)
    fake = SimulatedSlurm({"main": frozenset(nodes)}, lambda: 0, accounting=False)
    given = {node: [] for node in nodes}

    def accepted(run, *argv):
        try:
            run(*argv)
        except (CommandFailed, RuntimeError):
            return False
        return True

    def differences():
        rows = [
            line.split("|")
            for line in real.run(
                "sinfo", "-hN", "-p", "main", "-O", "NodeList:|,StateComplete:|,Reason:"
            ).splitlines()
        ]
        seen = {node: (set(state.split("+")), reason.strip()) for node, state, reason in rows}
        wanted = {node: (set(one.state), one.reason or "none") for node, one in fake.nodes.items()}
        return [(given[node], seen[node], wanted[node]) for node in nodes if seen[node] != wanted[node]]

    for _ in range(10):
        for node in nodes:
            given[node].append(terms := draw.choice(COMMANDS))
            argv = ("update", f"nodename={node}", *terms)
            assert accepted(real.run, "scontrol", *argv) == accepted(fake.scontrol, "admin", *argv), given[
                node
            ]
        fake.tick()
        fake.tick()
        try:
            until(lambda: not differences(), "the two to agree", 30, 1)
        except TimeoutError:
            assert differences() == []
