"""Keeping each job in one zone on a shared partition, where Slurm gives a job any nodes that are free.

So the nodes that are left open are those of one zone: its VMs, and the nodes with no VM if more can be had there.
Jobs of one node cannot be split, so while only those wait, everything is open.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.launches.outlook import outlook
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.snapshot import NO_NODES, Nodes, Snapshot, union

_NEW = ""  # In place of a zone: wherever the chooser would send a job that has no VM yet.


class Closed(NamedTuple):
    """Nodes that are excluded whatever the circuits say."""

    nodes: Nodes = NO_NODES
    surplus: Nodes = NO_NODES  # Idle VMs among them that are to be powered down.
    note: str = ""

    def __or__(self, other: "Closed") -> "Closed":
        return Closed(self.nodes | other.nodes, self.surplus | other.surplus, self.note or other.note)


def with_room(snapshot: Snapshot) -> Nodes:
    """Nodes whose VM could take a job, now or as soon as it has booted."""
    return (
        snapshot.idle | snapshot.having("mixed") | (snapshot.booting - snapshot.busy)
    ) - snapshot.withdrawn


class _Merit(NamedTuple):
    """Of a zone, for the next job. The most important comes first."""

    enough: bool  # The job could have all its nodes there.
    ready: int  # VMs.
    grows: bool  # More can be had there.
    has_vms: bool
    home: bool


def closed(facts: Facts, closed_anyway: Nodes) -> Closed:
    large = [want for want in facts.waiting if want.size > 1]
    if not _could_be_split(facts) or (facts.waiting and not large):
        return Closed()
    return _all_but_one_zone(large[0].size if large else 1, facts, closed_anyway)


def _all_but_one_zone(size: int, facts: Facts, closed_anyway: Nodes) -> Closed:
    snapshot = facts.situation.snapshot
    vms, usable = _vms_by_zone(facts), with_room(snapshot) - closed_anyway
    merits = {
        zone: _merit(zone, len(vms.get(zone, NO_NODES) & usable), size, facts)
        for zone in (*sorted(vms), _NEW)
    }
    best = max(merits, key=merits.__getitem__)
    elsewhere = union(nodes for zone, nodes in vms.items() if zone != best)
    nodes, surplus = elsewhere, NO_NODES
    # If no VM can be had anywhere, the nodeset's own exclusion has the nodes with no VM, and its probes need them.
    if merits[_NEW].grows and not merits[best].grows:
        nodes = facts.nodes - vms.get(best, NO_NODES)
    if size > 1 and merits[best].grows and not merits[best].enough:
        surplus = (elsewhere & snapshot.idle) - snapshot.static
    return Closed(nodes, surplus, _note(best)) if nodes else Closed()


def _could_be_split(facts: Facts) -> bool:
    situation = facts.situation
    spills = facts.name in situation.outlooks or not facts.nodes.isdisjoint(situation.ledger.away)
    return spills and len(facts.nodeset.zones) == 1 and situation.snapshot.shared(facts.nodes)


def _vms_by_zone(facts: Facts) -> dict[str, Nodes]:
    ledger, vms = facts.situation.ledger, defaultdict(list)
    for node, launch in ledger.of(facts.nodes & ledger.at(Stage.ASKED, Stage.CREATED, Stage.UP)):
        vms[launch.whereabouts.zone or facts.nodeset.zones[0]].append(node)
    return {zone: frozenset(nodes) for zone, nodes in vms.items()}


def _merit(zone: str, ready: int, size: int, facts: Facts) -> _Merit:
    grows = _can_grow(zone, max(1, size - ready), facts)
    most = ready + len(facts.launchable) if grows else ready
    return _Merit(most >= size, ready, grows, zone != _NEW, zone == facts.nodeset.zones[0])


def _note(zone: str) -> str:
    where = "with no VM yet" if zone == _NEW else f"in {zone}"
    return f"a job's VMs have to be in one zone, so jobs of several nodes are given only the nodes {where}"


def _can_grow(zone: str, size: int, facts: Facts) -> bool:
    situation, home = facts.situation, facts.nodeset.zones[0]
    if facts.name not in situation.outlooks:
        return zone in (home, _NEW) and not facts.decision.out
    first = min(situation.needs(facts.name), key=lambda need: need.denied_since)
    need = replace(first, size=size, beside=frozenset({zone} - {_NEW}), beside_own=zone in (home, _NEW))
    decision = outlook(situation.picture.menus[facts.name], [need], Counter()).decision
    return not decision.out and size < (decision.refused or size + 1)
