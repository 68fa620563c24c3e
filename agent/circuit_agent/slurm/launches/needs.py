"""Asking the chooser for each party in turn. Each takes what it is given, so that the next sees what is left."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, Offering, OfferingKey
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.launches.accounting import for_an_old_zone
from circuit_agent.slurm.launches.choose import NoOffering, Verdict, Why, choose, weigh
from circuit_agent.slurm.launches.menu import Menu, Need, Obstacle, Obstacles, Purse
from circuit_agent.slurm.launches.parties import (
    Party,
    cannot_be_in_one_zone,
    parties,
    partners,
    place_in_line,
)
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage, State
from circuit_agent.slurm.ledger.records import Attempt
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, accounts_of


class Choice(NamedTuple):
    nodeset: Nodeset
    nodes: Sequence[str]  # Those that lack a VM.
    jobs: Sequence[Job]
    verdict: Verdict | None  # None until a pass has read Slurm, and seen whose they are.
    give_back: Sequence[str] = ()  # Their jobs' nodes whose new VMs have to be deleted first.

    @property
    def outcome(self) -> Offering | NoOffering | None:
        return self.verdict.outcome if self.verdict else None

    @property
    def also(self) -> tuple[Offering, ...]:
        return self.verdict.also if self.verdict else ()


def choices(picture: Picture, ledger: Ledger, now: float) -> Iterator[Choice]:
    """For all the nodes that want a VM, in Slurm's order."""
    wanted, turn = ledger.at(Stage.WANTED), _Round(picture, ledger, now)
    for nodeset in picture.nodesets:
        if nodes := wanted & nodeset.names:
            yield from turn.choices(nodeset, nodes)


class _Round:
    def __init__(self, picture: Picture, ledger: Ledger, now: float) -> None:
        self.picture, self.ledger, self.now = picture, ledger, now
        self._menus: dict[str, Menu] = {}
        self._purse: Purse | None = None

    def choices(self, nodeset: Nodeset, nodes: Nodes) -> Iterator[Choice]:
        unseen = {node for node, launch in self.ledger.of(nodes) if self._job_not_seen_yet(node, launch)}
        if unseen:
            yield Choice(nodeset, list(unseen), (), None)
        refused = self._menu(nodeset).own.refused or inf

        def turn(party: Party) -> tuple[object, ...]:
            """A launch that is too large for now lets the smaller ones by."""
            return len(party.nodes) >= refused, place_in_line(party, self.picture, self.ledger)

        for party in sorted(parties(nodeset, nodes - unseen, self.picture, self.ledger), key=turn):
            choice = self._choose_for(party)
            if isinstance(choice.outcome, Offering):
                self._take(choice, choice.outcome)
            yield choice

    def _job_not_seen_yet(self, node: str, launch: Launch) -> bool:
        snapshot = self.picture.snapshot
        # sinfo and squeue are asked at once, so a pass can see that a node is allocated, and miss its job.
        if not launch.job and node in snapshot.busy:
            return max(launch.began, launch.since) > snapshot.time
        is_probe = launch.probe and not launch.job
        return max(launch.began, launch.job_seen) > snapshot.time and not is_probe

    def _menu(self, nodeset: Nodeset) -> Menu:
        if nodeset.name not in self._menus:
            menu = self._menus[nodeset.name] = self.picture.menu(nodeset, self.ledger, self.now)
            menu.purse = self._purse = self._purse or menu.purse
        return self._menus[nodeset.name]

    def _take(self, choice: Choice, offering: Offering) -> None:
        size = len(choice.nodes) + len(choice.nodeset.names.intersection(choice.give_back))
        menu, need = (
            self._menu(choice.nodeset),
            Need(size, counted=self.picture.counted_for(choice.jobs, choice.nodeset.name)),
        )
        menu.take(offering, size, choice.also)
        menu.purse.take(need.cost_on(offering), accounts_of(choice.jobs))

    # One party's choice

    def _choose_for(self, party: Party) -> Choice:
        def decided(verdict: Verdict | None) -> Choice:
            return Choice(party.nodeset, party.nodes, party.jobs, verdict)

        if verdict := self._unwanted(party):
            return decided(verdict)
        if cannot_be_in_one_zone(party, self.picture, self.ledger):
            party = party._replace(others=party.others & party.nodeset.names)
        if self._unsettled(party):
            return decided(Verdict(NoOffering.LATER, Why.OTHER_NODES))
        # A VM that has registered cannot be given back: Slurm would take its loss for a node's failure.
        booting = {
            node: launch
            for node, launch in self.ledger.of(party.others)
            if launch.state is State.BOOTING and launch.hooked
        }
        if any(launch.since > self.picture.snapshot.time for launch in booting.values()):
            return decided(None)
        others = self._partners(party)
        if any(self._doubt(partner) > self._doubt(party) for partner in others):
            return decided(Verdict(NoOffering.WAIT, Why.OTHER_NODES))
        return self._beside_its_vms(party, others, booting) or self._afresh(party, frozenset(booting))

    def _unwanted(self, party: Party) -> Verdict | None:
        first = self.ledger.launches[party.nodes[0]]
        if first.attempts and not self.picture.snapshot.withdrawn.isdisjoint(party.nodes):
            return Verdict(NoOffering.FAIL, Why.DRAINED)
        if first.job and not party.jobs:
            return Verdict(NoOffering.REQUEUE, Why.JOB_GONE)
        if first.attempts and party.jobs and all(job.held and job.batch for job in party.jobs):
            return Verdict(NoOffering.REQUEUE, Why.HELD)
        return None

    def _unsettled(self, party: Party) -> bool:
        """A deletion can take a minute, and what is chosen before it may not be wanted after."""
        deleting = any(launch.given_back for _, launch in self.ledger.of([*party.nodes, *party.others]))
        return deleting or any(launch.stage is Stage.ASKED for _, launch in self.ledger.of(party.others))

    def _partners(self, party: Party, given_back: Nodes = NO_NODES) -> list[Party]:
        if not party.others:
            return []
        return partners(party, self.ledger.at(Stage.WANTED) | given_back, self.picture)

    def _doubt(self, party: Party) -> tuple[float, bool, str]:
        """The part that is likeliest to fail goes first, so that the others are not paid for while it waits."""
        tried = self.ledger.tried(self.ledger.launches[party.nodes[0]])
        last_failure = max((attempt.answered for attempt in tried if attempt.failed), default=0)
        return last_failure, self.picture.decisions[party.nodeset.name].out, party.nodeset.name

    def _beside_its_vms(
        self, party: Party, others: Sequence[Party], booting: Mapping[str, Launch]
    ) -> Choice | None:
        """None if its job's VMs that still boot cannot be joined by more of the same."""
        menu = self._menu(party.nodeset)
        verdict = weigh(self._need(party, party.others, others), menu)
        if not isinstance(verdict.outcome, Offering):
            settled = not booting or verdict.outcome is NoOffering.LATER
            return Choice(party.nodeset, party.nodes, party.jobs, verdict) if settled else None
        offerings = {launch.offering for node, launch in booting.items() if node in party.nodeset.names}
        if offerings - {verdict.outcome.key}:
            return None
        most = int(min(menu.room(verdict.outcome), len(party.nodes)))
        return Choice(party.nodeset, party.nodes[:most], party.jobs, verdict)

    def _afresh(self, party: Party, booting: Nodes) -> Choice:
        """As if the VMs that still boot had been given back."""
        need = self._need(party, party.others - booting, self._partners(party, booting))
        need = replace(need, size=need.size + len(party.nodeset.names & booting))
        verdict = weigh(need, self._menu(party.nodeset))
        kept = verdict.outcome in (NoOffering.FAIL, NoOffering.REQUEUE, NoOffering.LATER)
        return Choice(party.nodeset, party.nodes, party.jobs, verdict, () if kept else sorted(booting))

    # What the chooser is told of a party

    def _need(self, party: Party, fixed: Nodes, others: Sequence[Party] = ()) -> Need:
        """`fixed` are nodes whose VMs it has to join. It goes to no zone that the `others` could not follow it to."""
        (nodeset, nodes, jobs, _), picture = party, self.picture
        launches = [launch for _, launch in self.ledger.of(nodes)]
        tried = self._tried(launches)
        static = nodeset.names & picture.snapshot.static
        is_static = not static.isdisjoint(nodes)
        vms = self._vms(fixed | static if is_static else fixed)
        barred = self._barred(party, others, vms)
        return Need(
            size=len(nodes) if jobs else 1,
            for_job=bool(jobs) and not is_static and picture.snapshot.withdrawn.isdisjoint(nodes),
            waits=_waits_on_its_nodes(jobs, tried, barred),
            requeues=bool(jobs),
            seconds=picture.seconds_for(jobs, nodeset.name),
            counted=picture.counted_for(jobs, nodeset.name),
            accounts=accounts_of(jobs),
            denied_since=self._denied_since(party, tried),
            beside=self._zones_to_join(party, fixed, others, vms),
            beside_own=all(launch.offering == OWN for launch in vms.values()),
            barred=barred,
            on_demand=any(picture.record(job, self.ledger).due_on_demand for job in jobs),
            tried=tried,
            probe=None if jobs else launches[0].probe,
            any_zone=not (is_static or party.others) and _one_request_is_for(launches),
        )

    def _tried(self, launches: Sequence[Launch]) -> list[Attempt]:
        attempts = self.ledger.tried(max(launches, key=lambda launch: len(launch.attempts)))
        return [attempt for attempt in attempts if not for_an_old_zone(attempt, self.picture.offerings)]

    def _vms(self, nodes: Nodes) -> dict[str, Launch]:
        return {
            node: launch
            for node, launch in self.ledger.of(nodes)
            if launch.stage in (Stage.CREATED, Stage.UP)
        }

    def _zones_to_join(
        self, party: Party, fixed: Nodes, others: Sequence[Party], vms: Mapping[str, Launch]
    ) -> frozenset[str]:
        # A node of another nodeset that the hook has not brought will have its own choice.
        unknown = fixed.difference(party.nodeset.names, vms, *(partner.nodes for partner in others))
        zones = frozenset(
            launch.zone or launch.whereabouts.zone or self._only_zone(node) for node, launch in vms.items()
        )
        return zones.union(map(self._only_zone, unknown))

    def _only_zone(self, node: str) -> str:
        """Of the node's own choice. Where that has several, or the node is not ours, no alternative can join it."""
        nodeset = self.picture.nodeset_of(node)
        return nodeset.zones[0] if nodeset and len(nodeset.zones) == 1 else "unknown"

    def _barred(
        self, party: Party, others: Sequence[Party], vms: Mapping[str, Launch]
    ) -> dict[OfferingKey, Obstacle]:
        barred: dict[OfferingKey, Obstacle] = {}
        for job in party.jobs:
            barred |= self.picture.barred_for(job, party.nodeset.name)
        paying = any(launch.stage is Stage.UP for launch in vms.values())
        if paying or others:
            for alternative in self.picture.offerings[party.nodeset.name][1:]:
                if paying and alternative.key.flex_start:
                    barred[alternative.key] = Obstacle(Bar.PAID_MEANWHILE)
                elif not all(self._could_follow(partner, alternative.key.zone) for partner in others):
                    barred[alternative.key] = Obstacle(Bar.PARTNERS)
        return barred

    def _could_follow(self, partner: Party, zone: str) -> bool:
        need = replace(self._need(partner, NO_NODES), beside=frozenset([zone]), beside_own=False, waits=True)
        return isinstance(choose(need, self._menu(partner.nodeset)), Offering)

    def _denied_since(self, party: Party, tried: Sequence[Attempt]) -> float:
        of_jobs = (self.picture.denied_since(job, party.nodeset.name, self.ledger) for job in party.jobs)
        return min([inf, *of_jobs, *(attempt.answered for attempt in tried if attempt.failed)])


def _one_request_is_for(launches: Sequence[Launch]) -> bool:
    """A job that is too large for one placement group has several. A trial is of one zone."""
    requests = {(launch.request, launch.carrier, launch.attempts) for launch in launches}
    return len(requests) == 1 and launches[0].purpose is not Purpose.TRIAL


def _waits_on_its_nodes(jobs: Sequence[Job], tried: Sequence[Attempt], barred: Obstacles) -> bool:
    """Slurm cannot requeue an srun or an salloc. And a job that queues at Google keeps its nodes between two queues."""
    queues = any(attempt.offering.flex_start and attempt.offering not in barred for attempt in tried)
    return queues or not all(job.batch for job in jobs)
