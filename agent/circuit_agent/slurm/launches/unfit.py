"""Alternatives whose VMs register, and then fail the site's prolog, as when the image lacks a driver for them.

Slurm drains the node and holds the job. Neither would have happened on the nodeset's own choice, so both are undone,
and the alternative is set aside. If anything else could be to blame, all is left as Slurm has it.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import OWN, OfferingKey
from circuit_agent.base.actions import Action
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import ALERT, QUIET, Plan, Reconciler
from circuit_agent.slurm.actions import MoveJobs, PowerDown, Unhold
from circuit_agent.slurm.ledger import LESSON_KEPT, Ledger
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Job, Nodes, Snapshot, names, union

PROLOG_ERROR = "Prolog error"  # Slurm's reason for the node.
_HELD_FOR_IT = re.compile("launch.failed.requeued.held")
# In seconds.
PROLOG_TAKES = 300  # At most. A VM or a job that is older has passed it.
HELD_WITHIN = 30  # Of the drain.
REMEMBERED = 300  # A failure, so that its drain and its hold are both seen.


@dataclass(frozen=True)
class Blame:
    time: float  # Of the prolog's failure.
    suspect: str  # The machine type, or else the zone.


@dataclass(frozen=True)
class UnfitNotes:
    NAME: ClassVar[str] = "unfit vms 1"

    nodes: dict[str, Blame] = field(default_factory=dict)
    released: dict[str, Blame] = field(default_factory=dict)  # By job.


class UnfitVms(Reconciler[Reading]):
    name = "unfit VMs"

    def __init__(self, notes: Notes, run: Callable[..., str], ledger: Ledger) -> None:
        super().__init__(notes, run)
        self.ledger = ledger

    def observe(self, reading: Reading) -> None:
        notes, now = self.notes.recall(UnfitNotes), reading.snapshot.time
        failures = _failures(reading)
        nodes = {node: blame for node, blame in notes.nodes.items() if now - blame.time < REMEMBERED}
        for nodeset in reading.nodesets if failures else ():
            failed = dict(reading.ledger.of(nodeset.names.intersection(failures)))
            for node, launch in reading.ledger.of(failed.keys() - nodes.keys()):
                blame = Blame(failures[node], _suspect(launch.offering))
                if (
                    now - blame.time < REMEMBERED
                    and _is_to_blame(launch, blame, nodeset, notes, failed.values())
                    and not _others_pass(blame.suspect, nodeset, reading)
                ):
                    nodes[node] = blame
                    self._set_aside(nodeset, blame, node, reading)
        released = {job: blame for job, blame in notes.released.items() if now - blame.time < LESSON_KEPT}
        self.notes.remember(UnfitNotes(nodes, released))

    def _set_aside(self, nodeset: Nodeset, blame: Blame, node: str, reading: Reading) -> None:
        """A machine type would fail in every zone."""
        with self.ledger.lock:
            for offering in reading.offerings[nodeset.name][1:]:
                if _suspect(offering.key) == blame.suspect:
                    text = f"The site's prolog failed on {node}, in {blame.suspect}"
                    self.ledger.learn(offering, text, reading.snapshot.time, registers=True)

    def plan(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Plan:
        notes, snapshot = self.notes.recall(UnfitNotes), reading.snapshot
        ours = {
            node
            for node in _drained_by_prolog(snapshot) & notes.nodes.keys()
            if abs(snapshot.reasons[node].time - notes.nodes[node].time) <= HELD_WITHIN
        }
        unwanted = (ours | _refused_probes(reading)) - snapshot.having("power_down", "powering_down")
        actions: list[Action] = [*PowerDown.of(unwanted)]
        for job, _ in _held_jobs(notes, reading):
            actions += [Unhold((job.id,)), MoveJobs((job.id,))]
        just_blamed = any(now - blame.time < HELD_WITHIN for blame in notes.nodes.values())
        return Plan(actions, ALERT if just_blamed else QUIET)

    def intend(self, reading: Reading, actions: Sequence[Action], now: float) -> None:
        if any(isinstance(action, Unhold) for action in actions):
            notes = self.notes.recall(UnfitNotes)
            released = {job.id: blame for job, blame in _held_jobs(notes, reading)}
            self.notes.remember(replace(notes, released=notes.released | released))


def _suspect(key: OfferingKey) -> str:
    return key.machine_type or key.zone


def _drained_by_prolog(snapshot: Snapshot) -> Nodes:
    return union(
        group.nodes for group in snapshot.groups if group.reason == PROLOG_ERROR and "drain" in group.flags
    )


def _held_by_prolog(snapshot: Snapshot) -> list[Job]:
    return [
        job
        for job in snapshot.jobs
        if "held" in job.reason and _HELD_FOR_IT.search(job.reason) and not job.over
    ]


def _last_nodes(job: Job, ledger: Ledger) -> set[str]:
    """A held job no longer shows them. They are known if it was seen on them while they booted."""
    began = {node: launch.began for node, launch in ledger.launches.items() if launch.job == job.id}
    latest = max(began.values(), default=0)
    return {node for node, time in began.items() if time == latest}


def _failures(reading: Reading) -> dict[str, float]:
    """By node, when its prolog failed. On an exclusive partition the drain goes at once, and only the hold shows it."""
    snapshot = reading.snapshot
    of_holds = {
        node: job.submitted for job in _held_by_prolog(snapshot) for node in _last_nodes(job, reading.ledger)
    }
    return of_holds | {node: snapshot.reasons[node].time for node in _drained_by_prolog(snapshot)}


def _is_to_blame(
    launch: Launch, blame: Blame, nodeset: Nodeset, notes: UnfitNotes, failed: Collection[Launch]
) -> bool:
    """`failed` are all the nodeset's launches whose prolog has failed."""
    like_own = not launch.offering.machine_type and launch.offering.zone in nodeset.zones
    if launch.offering == OWN or like_own or blame.time - launch.since > PROLOG_TAKES:
        return False
    own_fails_too = any(other.offering == OWN for other in failed)
    its_jobs = {other.job for other in failed if _suspect(other.offering) == blame.suspect}
    job_fails_anywhere = len(its_jobs) == 1 and notes.released.get(launch.job, blame).suspect != blame.suspect
    return not (own_fails_too or job_fails_anywhere)


def _others_pass(suspect: str, nodeset: Nodeset, reading: Reading) -> bool:
    snapshot = reading.snapshot
    return any(
        _suspect(launch.offering) == suspect
        for job in snapshot.jobs
        if job.running and snapshot.time - job.started > PROLOG_TAKES
        for _, launch in reading.ledger.of(names(job.nodes) & nodeset.names)
    )


def _held_jobs(notes: UnfitNotes, reading: Reading) -> Iterator[tuple[Job, Blame]]:
    """A requeue sets a job's submit time. One that joined a VM which was up is known only by that."""
    if not notes.nodes:
        return
    snapshot, failures = reading.snapshot, _failures(reading)
    for job in _held_by_prolog(snapshot):
        nodes = _last_nodes(job, reading.ledger) or union(
            snapshot.partitions.get(name, NO_NODES) for name in job.partitions.split(",")
        )
        failed = failures.keys() & nodes
        for node in sorted(notes.nodes.keys() & nodes) if failed <= notes.nodes.keys() else ():
            if abs(job.submitted - notes.nodes[node].time) <= HELD_WITHIN:
                yield job, notes.nodes[node]
                break


def _refused_probes(reading: Reading) -> set[str]:
    """The agent bought these VMs. Left drained, they would use up the nodeset one probe at a time."""
    return {
        node
        for node, launch in reading.ledger.of(reading.snapshot.refused)
        if launch.purpose is Purpose.PROBE and launch.offering == OWN and launch.stage is not Stage.GONE
    }
