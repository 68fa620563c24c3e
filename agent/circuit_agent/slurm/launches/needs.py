"""From the ledger and a picture to what the chooser is asked, for whom, and in what order. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, Offering
from circuit_agent.slurm.launches.choose import Menu, Need, NoOffering, choose, cost
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, Stage
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, names, union


class Choice(NamedTuple):
    nodeset: Nodeset
    nodes: Sequence[str]  # Those that lack a VM.
    jobs: Sequence[Job]
    verdict: Offering | NoOffering | None  # None until a pass has read Slurm, and seen whose they are.
    give_back: Sequence[str] = ()  # Their jobs' nodes whose new VMs have to be deleted first.


class _Party(NamedTuple):
    """Nodes of one nodeset that wait together."""

    nodeset: Nodeset
    nodes: list[str]
    jobs: list[Job]
    others: Nodes  # Their jobs' other nodes.


def choices(picture: Picture, ledger: Ledger, now: float) -> Iterator[Choice]:
    """For all the nodes that want a VM, those that have waited longest first. Each takes what it is given."""
    wanted, round_ = ledger.at(Stage.WANTED), _Round(picture, ledger, now)
    for nodeset in picture.nodesets if wanted else ():
        if not (nodes := nodeset.names & wanted):
            continue
        unseen = {
            node
            for node, one in ledger.of(nodes)
            if max(one.began, one.job_seen) > picture.snapshot.time and (one.job or not one.probe)
        }
        if unseen:
            yield Choice(nodeset, list(unseen), (), None)
        menu = round_.menu(nodeset)
        refused = menu.own.refused or inf  # A launch that is too large for now lets the smaller ones by.
        for party in sorted(
            round_.parties(nodeset, nodes - unseen),
            key=lambda one: (len(one.nodes) >= refused, round_.place_in_line(one)),
        ):
            choice = round_.choose_for(party)
            if isinstance(choice.verdict, Offering):
                round_.take(choice, choice.verdict)
            yield choice


@dataclass
class _Round:
    picture: Picture
    ledger: Ledger
    now: float

    def __post_init__(self) -> None:
        self._menus: dict[str, Menu] = {}
        self._promised = 0.0  # Dollars.

    def menu(self, nodeset: Nodeset) -> Menu:
        if nodeset.name not in self._menus:
            self._menus[nodeset.name] = self.picture.menu(nodeset, self.ledger, self.now)
            self._menus[nodeset.name].dollars -= self._promised
        return self._menus[nodeset.name]

    def take(self, choice: Choice, offering: Offering) -> None:
        """Every nodeset draws on the one budget."""
        size = len(choice.nodes) + len(choice.nodeset.names.intersection(choice.give_back))
        self.menu(choice.nodeset).take(offering, size)
        dollars = cost(
            offering, Need(size, seconds=self.picture.seconds_for(choice.jobs, choice.nodeset.name))
        )
        self._promised += dollars
        for menu in self._menus.values():
            menu.dollars -= dollars

    def parties(self, nodeset: Nodeset, nodes: Nodes) -> Iterator[_Party]:
        """Jobs that share a node are one party. So are the nodes of one request that have no job."""
        picture, jobless, placed = self.picture, defaultdict(list), set[str]()
        for node in ordered(nodes):
            if node not in picture.jobs_on:
                launch, static = self.ledger.launches[node], node in picture.snapshot.static
                jobless[launch.request, launch.attempts, launch.probe, launch.job, static].append(node)
            elif node not in placed:
                jobs, reached, new = dict[str, Job](), set[str](), {node}
                while new:
                    reached |= new
                    jobs |= {job.id: job for one in new for job in picture.jobs_on.get(one, ())}
                    new = set(union(names(job.nodes) for job in jobs.values())) - reached
                placed |= reached
                yield _Party(
                    nodeset, ordered(reached & nodes), list(jobs.values()), frozenset(reached - nodes)
                )
        yield from (_Party(nodeset, some, [], NO_NODES) for some in jobless.values())

    def place_in_line(self, party: _Party) -> tuple[float, int, str]:
        """Slurm's times are whole seconds, so within one the jobs go by their numbers."""
        began = self.ledger.launches[party.nodes[0]].began
        return min(((job.started, len(job.id), job.id) for job in party.jobs), default=(began, 0, ""))

    def choose_for(self, party: _Party) -> Choice:
        (nodeset, nodes, jobs, others), snapshot = party, self.picture.snapshot
        first, beside, menu = self.ledger.launches[nodes[0]], dict(self.ledger.of(others)), self.menu(nodeset)
        if (first.job and not jobs) or (first.attempts and not snapshot.withdrawn.isdisjoint(nodes)):
            return Choice(nodeset, nodes, jobs, NoOffering.FAIL)  # Its job has gone, or it has been drained.
        # A deletion can take a minute, and what is chosen before it may not be wanted after.
        deleting = any(one.given_back for _, one in self.ledger.of([*nodes, *others]))
        if deleting or any(one.stage is Stage.ASKED for one in beside.values()):
            return Choice(nodeset, nodes, jobs, NoOffering.QUEUE)
        # A VM that has registered cannot be given back: Slurm would take its loss for a node's failure.
        booting = {node: one for node, one in beside.items() if one.stage is Stage.CREATED and one.hooked}
        if any(one.since > snapshot.time for one in booting.values()):
            return Choice(nodeset, nodes, jobs, None)
        partners = self._partners(party, self.ledger.at(Stage.WANTED) if others else NO_NODES)
        if any(self._doubt(one) > self._doubt(party) for one in partners):
            return Choice(nodeset, nodes, jobs, NoOffering.WAIT)
        # First beside the VMs that its job has, and otherwise afresh, without those that still boot.
        verdict = choose(self._need(party, others, partners), menu)
        sorts = {one.offering for node, one in booting.items() if node in nodeset.names}
        joins = isinstance(verdict, Offering) and sorts <= {verdict.key}
        if not booting or joins or verdict is NoOffering.QUEUE:
            most = menu.room(verdict) if isinstance(verdict, Offering) else inf
            return Choice(nodeset, nodes[: int(min(most, len(nodes)))], jobs, verdict)
        partners = self._partners(party, self.ledger.at(Stage.WANTED).union(booting))
        need = self._need(party, others.difference(booting), partners)
        verdict = choose(replace(need, size=need.size + len(nodeset.names.intersection(booting))), menu)
        kept = verdict in (NoOffering.FAIL, NoOffering.QUEUE)
        return Choice(nodeset, nodes, jobs, verdict, () if kept else list(booting))

    def _partners(self, party: _Party, without_vm: Nodes) -> list[_Party]:
        """The parts of its job that are in other nodesets, and have yet to get VMs."""
        nodes = (party.others & without_vm) - party.nodeset.names
        return [
            _Party(one, ordered(one.names & nodes), party.jobs, NO_NODES)
            for one in (self.picture.nodesets if nodes else ())
            if not one.names.isdisjoint(nodes)
        ]

    def _doubt(self, party: _Party) -> tuple[float, bool, str]:
        """The part that is likeliest to fail goes first, so that the others are not paid for while it waits."""
        tried = self.ledger.tried(self.ledger.launches[party.nodes[0]])
        last_failure = max((one.answered for one in tried if one.failed), default=0)
        return last_failure, self.picture.decisions[party.nodeset.name].out, party.nodeset.name

    def _need(self, party: _Party, fixed: Nodes, partners: Sequence[_Party] = ()) -> Need:
        """`fixed` are nodes whose VMs it has to join. It goes to no zone that its `partners` could not follow it to."""
        (nodeset, nodes, jobs, _), picture, ledger = party, self.picture, self.ledger
        snapshot, launches = picture.snapshot, [launch for _, launch in ledger.of(nodes)]
        tried = ledger.tried(max(launches, key=lambda launch: len(launch.attempts)))
        static = nodeset.names & snapshot.static
        beside = fixed | (NO_NODES if static.isdisjoint(nodes) else static)
        vms = {node: one for node, one in ledger.of(beside) if one.stage in (Stage.CREATED, Stage.UP)}
        zones = {one.zone or self._only_zone(node) for node, one in vms.items()}
        # A node of another nodeset that the hook has not brought will have its own choice.
        unknown = fixed.difference(nodeset.names, vms, *(one.nodes for one in partners))
        # Slurm alone would not have bounced the job off this nodeset again so soon.
        bounced = [one.bounced.get(nodeset.name, 0) for job in jobs if (one := ledger.denials.get(job.id))]
        spared = self.now < max(bounced, default=-inf) + snapshot.settings.requeue_delay
        failed = [one.answered for one in tried if one.failed]
        barred = {key: why for job in jobs for key, why in picture.barred_for(job, nodeset.name).items()}
        for offering in picture.offerings[nodeset.name][1:] if partners else ():
            if not all(self._could_follow(partner, offering.key.zone) for partner in partners):
                barred[offering.key] = "the job's other nodes cannot be had in its zone"
        if any(one.stage is Stage.UP for one in vms.values()):
            queues = (one.key for one in picture.offerings[nodeset.name] if one.key.flex_start)
            barred |= dict.fromkeys(queues, "the job's other VMs would be paid for while it queued")
        queued = any(one.offering.flex_start and one.offering not in barred for one in tried)
        return Need(
            size=len(nodes) if jobs else 1,
            for_job=bool(jobs) and static.isdisjoint(nodes) and snapshot.withdrawn.isdisjoint(nodes),
            waits=spared or queued or any(not job.requeues for job in jobs),
            seconds=picture.seconds_for(jobs, nodeset.name),
            denied_since=min(
                [inf, *failed, *(picture.denied_since(job, nodeset.name, ledger) for job in jobs)]
            ),
            beside=frozenset(zones.union(map(self._only_zone, unknown))),
            beside_own=all(one.offering == OWN for one in vms.values()),
            barred=barred,
            on_demand=any(map(picture.preempted_too_often, jobs)),
            tried=tried,
            probe=None if jobs else launches[0].probe,
        )

    def _could_follow(self, partner: _Party, zone: str) -> bool:
        need = replace(self._need(partner, NO_NODES), beside=frozenset([zone]), beside_own=False, waits=True)
        return isinstance(choose(need, self.menu(partner.nodeset)), Offering)

    def _only_zone(self, node: str) -> str:
        """Of the node's own choice. Where that has several, or the node is not ours, no alternative can join it."""
        zones = next((one.zones for one in self.picture.nodesets if node in one.names), ())
        return zones[0] if len(zones) == 1 else "unknown"
