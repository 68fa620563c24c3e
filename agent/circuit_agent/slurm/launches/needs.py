"""From the ledger and a snapshot to what the chooser is asked, for whom, and in what order. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import ordered
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, Offering
from capacity_circuit.scope import counts
from circuit_agent.slurm.launches.choose import Menu, Need, NoOffering, choose
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.ledger import Ledger, Stage
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names, union

ANSWER_AWAITED = (
    180  # Seconds for which an attempt with no answer keeps others from its offering's allowance.
)


@dataclass(frozen=True)
class Picture:
    """What the last pass knew, by which launches are chosen for until the next."""

    snapshot: Snapshot
    nodesets: Sequence[Nodeset]
    offerings: Mapping[str, Sequence[Offering]]  # By nodeset.
    decisions: Mapping[str, Decision]

    @cached_property
    def jobs_on(self) -> dict[str, list[Job]]:
        found = defaultdict(list)
        for job in (one for one in self.snapshot.jobs if one.state == "CONFIGURING"):
            for node in names(job.nodes):
                found[node].append(job)
        return dict(found)

    @cached_property
    def resume_timeouts(self) -> dict[str, float]:
        return {one.name: self.snapshot.resume_timeout(one.names) for one in self.nodesets}

    def menu(self, nodeset: Nodeset, ledger: Ledger, now: float) -> Menu:
        offerings, settings = self.offerings[nodeset.name], self.snapshot.settings
        asked = [launch for _, launch in ledger.of(nodeset.names & ledger.at(Stage.ASKED))]
        return Menu(
            offerings,
            self.decisions,
            now,
            {one.key: misfit(one, nodeset.names, settings) for one in offerings[1:]},
            Counter(launch.offering for _, launch in ledger.of(nodeset.names & ledger.away)),
            Counter(launch.offering for launch in asked if now - launch.asked < ANSWER_AWAITED),
            {
                one.offering
                for one in ledger.attempts.values()
                if one.answered > self.snapshot.time and one.nodeset == nodeset.name
                if one.failed and one.cause and counts(one.cause, nodeset)
            },
        )

    def denied_since(self, job: Job, nodeset: str, ledger: Ledger) -> float:
        """A job that an exclusion held back has had no launch, and has waited for as long as both have lasted."""
        own, denial = self.decisions[nodeset], ledger.denials.get(job.id)
        held_back = max(job.eligible, own.since) if own.out and own.since and job.eligible else inf
        return min(denial.since if denial else inf, held_back)


class Choice(NamedTuple):
    nodeset: Nodeset
    nodes: Sequence[str]  # Those that lack a VM.
    jobs: Sequence[Job]
    verdict: Offering | NoOffering | None  # None until a pass has read Slurm, and seen whose they are.
    give_back: Sequence[str] = ()  # Their jobs' nodes whose new VMs have to be deleted first.


class _Party(NamedTuple):
    """Nodes that wait together."""

    nodes: list[str]
    jobs: list[Job]
    others: Nodes  # Their jobs' other nodes.


def choices(picture: Picture, ledger: Ledger, now: float) -> Iterator[Choice]:
    """For all the nodes that want a VM, those that have waited longest first. Each takes what it is given."""
    wanted = ledger.at(Stage.WANTED)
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
        menu = picture.menu(nodeset, ledger, now)
        refused = menu.own.refused or inf  # A launch that is too large for now lets the smaller ones by.
        for party in sorted(
            _parties(nodes - unseen, picture, ledger),
            key=lambda one: (len(one.nodes) >= refused, ledger.launches[one.nodes[0]].began),
        ):
            choice = _choose_for(party, nodeset, menu, picture, ledger)
            if isinstance(choice.verdict, Offering):
                menu.take(choice.verdict, len(choice.nodes) + len(choice.give_back))
            yield choice


def _parties(nodes: Nodes, picture: Picture, ledger: Ledger) -> Iterator[_Party]:
    """Jobs that share a node are one party. So are the nodes of one request that have no job."""
    jobless, placed = defaultdict(list), set[str]()
    for node in ordered(nodes):
        if node not in picture.jobs_on:
            launch = ledger.launches[node]
            jobless[
                launch.request, launch.attempts, launch.probe, launch.job, node in picture.snapshot.static
            ].append(node)
        elif node not in placed:
            jobs, reached, new = dict[str, Job](), set[str](), {node}
            while new:
                reached |= new
                jobs |= {job.id: job for one in new for job in picture.jobs_on.get(one, ())}
                new = set(union(names(job.nodes) for job in jobs.values())) - reached
            placed |= reached
            yield _Party(ordered(reached & nodes), list(jobs.values()), frozenset(reached - nodes))
    yield from (_Party(some, [], NO_NODES) for some in jobless.values())


def _choose_for(party: _Party, nodeset: Nodeset, menu: Menu, picture: Picture, ledger: Ledger) -> Choice:
    (nodes, jobs, others), snapshot = party, picture.snapshot
    first, beside = ledger.launches[nodes[0]], dict(ledger.of(others))
    if (first.job and not jobs) or (first.attempts and not snapshot.withdrawn.isdisjoint(nodes)):
        return Choice(nodeset, nodes, jobs, NoOffering.FAIL)  # Its job has gone, or it has been drained.
    if any(one.stage is Stage.ASKED for one in beside.values()):
        return Choice(nodeset, nodes, jobs, NoOffering.QUEUE)
    # A VM that has registered cannot be given back: Slurm would take its loss for a node's failure.
    booting = {node: one for node, one in beside.items() if one.stage is Stage.CREATED and one.hooked}
    if any(one.since > snapshot.time for one in booting.values()):
        return Choice(nodeset, nodes, jobs, None)
    returnable = [node for node in booting if node in nodeset.names and booting[node].carrier]
    static = nodeset.names & snapshot.static
    fixed = others.difference(returnable) | (NO_NODES if static.isdisjoint(nodes) else static)
    need = _need(party, fixed, nodeset, picture, ledger, menu.now)
    verdict = choose(need, menu)
    if not returnable or verdict in (NoOffering.FAIL, NoOffering.QUEUE):
        most = menu.room(verdict) if isinstance(verdict, Offering) else inf
        return Choice(nodeset, nodes[: int(min(most, len(nodes)))], jobs, verdict)
    if isinstance(verdict, Offering) and all(booting[node].offering == verdict.key for node in returnable):
        return Choice(nodeset, nodes, jobs, verdict)
    whole = choose(replace(need, size=need.size + len(returnable)), menu)
    return Choice(
        nodeset,
        nodes,
        jobs,
        whole,
        returnable if isinstance(whole, Offering) or whole is NoOffering.WAIT else (),
    )


def _need(
    party: _Party, fixed: Nodes, nodeset: Nodeset, picture: Picture, ledger: Ledger, now: float
) -> Need:
    snapshot, launches = picture.snapshot, [launch for _, launch in ledger.of(party.nodes)]
    tried = ledger.tried(max(launches, key=lambda launch: len(launch.attempts)))
    vms = {node: one for node, one in ledger.of(fixed) if one.stage in (Stage.CREATED, Stage.UP)}
    zones = {one.zone or _only_zone(node, picture) for node, one in vms.items()}
    # A node of another nodeset, which has no VM yet, will have its own choice.
    zones |= {_only_zone(node, picture) for node in party.others - nodeset.names - vms.keys()}
    # Slurm alone would not have bounced the job off this nodeset again so soon.
    bounced = [one.bounced.get(nodeset.name, 0) for job in party.jobs if (one := ledger.denials.get(job.id))]
    spared = now < max(bounced, default=-inf) + snapshot.settings.requeue_delay
    failed = [one.answered for one in tried if one.failed]
    return Need(
        size=len(party.nodes) if party.jobs else 1,
        for_job=bool(party.jobs) and snapshot.static.isdisjoint(party.nodes),
        waits=spared or any(not job.requeues for job in party.jobs),
        denied_since=min(
            [inf, *failed, *(picture.denied_since(job, nodeset.name, ledger) for job in party.jobs)]
        ),
        beside=frozenset(zones),
        beside_own=all(one.offering == OWN for one in vms.values()),
        tried=tried,
        probe=None if party.jobs else launches[0].probe,
    )


def _only_zone(node: str, picture: Picture) -> str:
    """Of the node's own choice. Where that has several, or the node is not ours, no alternative can join it."""
    zones = next((one.zones for one in picture.nodesets if node in one.names), ())
    return zones[0] if len(zones) == 1 else "unknown"
