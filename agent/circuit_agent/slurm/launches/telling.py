"""How Slurm hears that a launch has failed: from the script if that is running, and otherwise from the agent."""

from collections import defaultdict
from collections.abc import Iterator

from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import OWN
from circuit_agent.base.actions import Action
from circuit_agent.base.merge import Json
from circuit_agent.slurm.actions import (
    Comment,
    FailNodes,
    TellOwner,
    job_batches,
    split_comment,
)
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage, State

# In seconds.
SCRIPT_ASKS_WITHIN = 5  # For a failure. After that the agent tells Slurm itself.
SCRIPT_TELLS_WITHIN = 20  # Once it has asked.

# The script runs commands for each job before it fails their nodes, which by then may have moved on.
MOST_JOBS_TOLD_BY_SCRIPT = 4
NO_OFFERING = {
    "code": "NO_OFFERING",
    "message": "capacity-circuit found no zone in which this launch is allowed",
}


def errors_of(launch: Launch, ledger: Ledger) -> list[Json]:
    """Those that Slurm would have heard of without us, or else the latest."""
    failed = [attempt for attempt in ledger.tried(launch) if attempt.failed]
    if not failed:
        return [NO_OFFERING]
    return list(max(failed, key=lambda attempt: (OWN in attempt.offerings, attempt.began)).errors)


def untold(request: str, ledger: Ledger) -> dict[str, Launch]:
    """The failures that a request's script may still pass to Slurm. A node that has moved on is not among them."""
    return {
        node: launch
        for node, launch in ledger.of(ordered(ledger.at(Stage.FAILED)))
        if launch.state is State.FAILING and launch.carrier == request and not launch.told
    }


def overdue(launch: Launch, now: float) -> bool:
    """Whether the agent has to tell Slurm, since no script has."""
    if launch.state is not State.FAILING:
        return False
    if launch.told:
        return now - launch.since >= SCRIPT_TELLS_WITHIN
    return now - launch.since >= (SCRIPT_ASKS_WITHIN if launch.carrier else 0)


def reason_for(launch: Launch, ledger: Ledger) -> str:
    """As the script would word it."""
    said = "; ".join(f"{error['code']}: {error['message']}" for error in errors_of(launch, ledger))
    return f"GCP Error: {' '.join(said.split())}"


def fail(nodeset: str, nodes: set[str], picture: Picture, ledger: Ledger) -> Iterator[Action]:
    """What the script would have done, for nodes whose jobs neither waiting nor another offering would help."""
    by_reason = defaultdict(list)
    for node, launch in ledger.of(sorted(nodes)):
        by_reason[reason_for(launch, ledger)].append(node)
    for reason, failed in by_reason.items():
        jobs = sorted({job for node in failed for job in picture.jobs_on.get(node, ())})
        yield from (TellOwner((job.id,), reason, nodeset=nodeset) for job in jobs if not job.batch)
        uncommented = (job for job in jobs if not split_comment(job)[0])
        yield from (Comment(batch, reason, nodeset=nodeset) for batch in job_batches(uncommented))
        yield from FailNodes.of(failed, reason=reason, nodeset=nodeset)
