"""The agent's half of `try`: each alternative is launched once, on a node that is kept from jobs.

The VM is a spare that no job may take, so failover powers it down even if the command has been killed.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import Offering, nodeset_named
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.actions import TryOut
from circuit_agent.slurm.launches.giving_back import Cue, given_back_for
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.ledger.records import Trial
from circuit_agent.slurm.matching import waits_for_nodes
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import NO_NODES, Snapshot

COMMAND_SILENCE = 10  # Seconds after which it is taken to have been interrupted.
_PROGRESS = {Stage.WANTED: "asking for a VM", Stage.ASKED: "asking for a VM", Stage.CREATED: "booting"}


@dataclass(frozen=True)
class Trials:
    """The command's message, which it repeats every second."""

    offerings: dict[str, str]  # By an id of the command's, the name of each trial's offering.


@dataclass(frozen=True)
class TrialsReply:
    trials: dict[str, Trial]  # Without those whose offering the agent does not have.


def answer(
    message: Trials, ledger: Ledger, offerings: Mapping[str, Sequence[Offering]], now: float
) -> TrialsReply:
    for name, circuit in message.offerings.items():
        nodeset = nodeset_named(circuit)
        for offering in offerings.get(nodeset, ()):
            if offering.name == circuit:
                trial = ledger.trials.get(name) or Trial(nodeset, offering.key, now)
                ledger.trials[name] = replace(trial, heard=now)
    return TrialsReply({name: trial for name, trial in ledger.trials.items() if name in message.offerings})


def follow(ledger: Ledger, reading: Reading) -> None:
    snapshot = reading.snapshot
    for name, trial in list(ledger.trials.items()):
        if snapshot.time - trial.heard > COMMAND_SILENCE:
            del ledger.trials[name]
        elif not trial.started and trial.node not in snapshot.ready:
            ledger.trials[name] = replace(trial, node=_free_node(trial, ledger, reading))
        elif trial.started and trial.passed is None:
            ledger.trials[name] = _judged(trial, ledger, snapshot)


def _free_node(trial: Trial, ledger: Ledger, reading: Reading) -> str:
    """Slurm hands out the first nodes, so this is the last. None is taken while a job waits that could use it."""
    snapshot = reading.snapshot
    nodes = next((nodeset.names for nodeset in reading.nodesets if nodeset.name == trial.nodeset), NO_NODES)
    free = (nodes & snapshot.ready) - snapshot.static - {other.node for other in ledger.trials.values()}
    partitions = snapshot.partitions_of(nodes)
    wanted = sum(
        job.size * job.number
        for job in snapshot.jobs
        if waits_for_nodes(job, snapshot.time) and not partitions.isdisjoint(job.partitions.split(","))
    )
    return ordered(free)[-1] if len(free) > wanted else ""


def _judged(trial: Trial, ledger: Ledger, snapshot: Snapshot) -> Trial:
    launch = ledger.launches[trial.node]
    failures = [attempt for attempt in ledger.tried(launch) if attempt.failed]
    if trial.node in snapshot.having("invalid_reg"):
        return replace(trial, passed=False, progress=Cue.REFUSED.value.format(snapshot.reason(trial.node)))
    if failures:
        last = failures[-1]
        return replace(trial, passed=False, progress=last.text, silent=given_back_for(Cue.SILENT, last))
    if not launch.hooked and launch.stage is not Stage.ASKED:
        return replace(trial, passed=False, progress="its launch did not go through the hook; run doctor")
    if launch.stage is Stage.UP:
        return replace(trial, passed=True, progress=f"registered after {launch.since - trial.started:.0f} s")
    if launch.stage in _PROGRESS:
        return replace(trial, progress="queued at Google" if launch.queued else _PROGRESS[launch.stage])
    return replace(trial, passed=False, progress=Cue.SILENT.value, silent=True)


def starts(ledger: Ledger, snapshot: Snapshot) -> Iterator[TryOut]:
    """Only once its node is excluded, so that no job can be on it."""
    for trial in ledger.trials.values():
        if not trial.started and trial.node in snapshot.ready & exclusions.excluded_nodes(snapshot):
            yield TryOut((trial.node,), trial.offering, nodeset=trial.nodeset)


def started(nodes: Collection[str], ledger: Ledger, now: float) -> None:
    for name, trial in list(ledger.trials.items()):
        if trial.node in nodes and not trial.started:
            ledger.trials[name] = replace(trial, started=now, progress=_PROGRESS[Stage.WANTED])
