"""Keeping each job in one zone on a shared partition, where Slurm gives a job any nodes that are free. Pure.

So the nodes that are left open are those of one zone: its VMs, and the nodes with no VM if more can be had there.
Jobs of one node cannot be split, so while only those wait, everything is open.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.launches.menu import Need
from circuit_agent.slurm.launches.outlook import outlook
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, Snapshot

_NEW = ""  # In place of a zone: wherever the chooser would send a job that has no VM yet.


class SetAside(NamedTuple):
    nodes: Nodes = NO_NODES
    surplus: Nodes = NO_NODES  # Idle VMs among them that are to be powered down.
    note: str = ""

    def __or__(self, other: "SetAside") -> "SetAside":
        return SetAside(self.nodes | other.nodes, self.surplus | other.surplus, self.note or other.note)


def with_room(snapshot: Snapshot) -> Nodes:
    """Nodes whose VM could take a job, now or as soon as it has booted."""
    return (
        snapshot.idle | snapshot.having("mixed") | (snapshot.booting - snapshot.busy)
    ) - snapshot.withdrawn


def set_aside(facts: Facts, closed: Nodes) -> SetAside:
    """`closed` are excluded in any case."""
    situation, nodeset = facts.situation, facts.nodeset
    snapshot, ledger = situation.snapshot, situation.ledger
    spills = facts.name in situation.outlooks or not facts.nodes.isdisjoint(ledger.away)
    large = [want for want in facts.waiting if want.size > 1]
    if (
        not spills
        or len(nodeset.zones) != 1
        or not snapshot.shared(facts.nodes)
        or (facts.waiting and not large)
    ):
        return SetAside()
    (home,), vms = nodeset.zones, defaultdict[str, set[str]](set)
    for node, launch in ledger.of(facts.nodes & ledger.at(Stage.ASKED, Stage.CREATED, Stage.UP)):
        vms[launch.offering.zone or home].add(node)
    usable, size = with_room(snapshot) - closed, large[0].size if large else 1

    def merit(zone: str) -> tuple[bool, int, bool, bool, bool]:
        ready = len(vms.get(zone, set()) & usable)
        grows = _can_grow(zone, max(1, size - ready), facts)
        return ready + grows * len(facts.launchable) >= size, ready, grows, zone != _NEW, zone == home

    merits = {zone: merit(zone) for zone in (*sorted(vms), _NEW)}
    best = max(merits, key=merits.__getitem__)
    enough, _, grows, *_ = merits[best]
    elsewhere = NO_NODES.union(*(nodes for zone, nodes in vms.items() if zone != best))
    # If no VM can be had anywhere, the nodeset's own exclusion has the nodes with no VM, and its probes need them.
    cold = facts.nodes - elsewhere - vms.get(best, set()) if merits[_NEW][2] and not grows else NO_NODES
    surplus = (elsewhere & snapshot.idle) - snapshot.static if large and grows and not enough else NO_NODES
    where = f"in {best}" if best else "with no VM yet"
    note = f"a job's VMs have to be in one zone, so jobs of several nodes are given only the nodes {where}"
    return SetAside(elsewhere | cold, surplus, note) if elsewhere or cold else SetAside()


def _can_grow(zone: str, size: int, facts: Facts) -> bool:
    situation, home = facts.situation, facts.nodeset.zones[0]
    if facts.name not in situation.outlooks:
        return zone in (home, _NEW) and not facts.decision.out
    menu, first = (
        situation.menus[facts.name],
        min(situation.needs(facts.name), key=lambda one: one.denied_since),
    )
    need: Need = replace(first, size=size, beside=frozenset({zone} - {_NEW}), beside_own=zone in (home, _NEW))
    decision = outlook(menu, [need], Counter())[0]
    return not decision.out and size < (decision.refused or size + 1)
