"""The agent's half of `try`: each alternative is launched once, on a node that is kept from jobs. Pure.

The VM is a spare that no job may take, so failover powers it down even if the command has been killed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import Offering, nodeset_named
from circuit_agent.base.merge import Json
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.actions import TryOut
from circuit_agent.slurm.ledger import Ledger, Stage, Trial
from circuit_agent.slurm.matching import waits_for_nodes
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot

COMMAND_SILENCE = 10  # Seconds after which it is taken to have been interrupted.
NEVER_REGISTERED = "its VM never registered with Slurm"
_PROGRESS = {Stage.WANTED: "asking for a VM", Stage.ASKED: "asking for a VM", Stage.CREATED: "booting"}


def answer(
    asked: Mapping[str, str], ledger: Ledger, offerings: Mapping[str, Sequence[Offering]], now: float
) -> Json:
    """`asked` has the name of each trial's offering, by an id of the command's."""
    for name, circuit in asked.items():
        nodeset = nodeset_named(circuit)
        for offering in (one for one in offerings.get(nodeset, ()) if one.name == circuit):
            ledger.trials[name] = replace(
                ledger.trials.get(name) or Trial(nodeset, offering.key, now), heard=now
            )
    return {
        name: {"node": one.node, "progress": one.progress, "passed": one.passed}
        for name, one in ledger.trials.items()
        if name in asked
    }


def advance(ledger: Ledger, reading: Reading) -> None:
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
    nodes = next((one.names for one in reading.nodesets if one.name == trial.nodeset), frozenset())
    free = (nodes & snapshot.ready) - snapshot.static - {one.node for one in ledger.trials.values()}
    partitions = snapshot.partitions_of(nodes)
    wanted = sum(
        job.size * job.number
        for job in snapshot.jobs
        if waits_for_nodes(job, snapshot.time) and not partitions.isdisjoint(job.partitions.split(","))
    )
    return ordered(free)[-1] if len(free) > wanted else ""


def _judged(trial: Trial, ledger: Ledger, snapshot: Snapshot) -> Trial:
    launch = ledger.launches[trial.node]
    failures = [one.text for one in ledger.tried(launch) if one.failed]
    if trial.node in snapshot.having("invalid_reg"):
        return replace(trial, passed=False, progress=f"Slurm refused its VM: {snapshot.reason(trial.node)}")
    if failures:
        return replace(trial, passed=False, progress=failures[-1])
    if not launch.hooked and launch.stage is not Stage.ASKED:
        return replace(trial, passed=False, progress="its launch did not go through the hook; run doctor")
    if launch.stage is Stage.UP:
        return replace(trial, passed=True, progress=f"registered after {launch.since - trial.started:.0f} s")
    if launch.stage in _PROGRESS:
        return replace(trial, progress="queued at Google" if launch.queued else _PROGRESS[launch.stage])
    return replace(trial, passed=False, progress=NEVER_REGISTERED)


def starts(ledger: Ledger, snapshot: Snapshot) -> Iterator[TryOut]:
    """Only once its node is excluded, so that no job can be on it."""
    for trial in ledger.trials.values():
        if not trial.started and trial.node in snapshot.ready & exclusions.excluded_nodes(snapshot):
            yield TryOut((trial.node,), trial.offering, nodeset=trial.nodeset)
