"""`why` on HTCondor."""

import re
from collections.abc import Sequence

from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from circuit_agent.base.explain import explain
from circuit_agent.config import suggest
from circuit_agent.htcondor.client import PoolClient, text
from circuit_agent.htcondor.failover.plan import MISFIT
from circuit_agent.htcondor.snapshot import HOME, WHY

_STATES = {"1": "idle", "2": "running", "3": "removed", "4": "completed", "5": "held"}


def why(subject: str, client: PoolClient, rows: Sequence[Row]) -> list[str]:
    for row in rows:
        if subject == row.nodeset.name or row.nodeset.owns(subject.partition(".")[0]):
            return [explain(row.nodeset, row.decision) + (f" Note: {row.note}." if row.note else "")]
    job = re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", subject)
    if job is None and not rows:
        raise Problem(
            f"{subject} is no job, and to explain a group or a VM this needs the agent's config and state"
        )
    if job is None:
        known = [row.nodeset.name for row in rows]
        raise Problem(f"there is no job, VM or nodeset {subject}; {suggest(subject, known)}")
    constraint = f"ClusterId == {int(job[1])}" + (f" && ProcId == {int(job[2])}" if job[2] else "")
    found = [
        row.split("\t") for row in client.queue(constraint, "JobStatus", "ProcId", "RequireId", HOME, WHY)
    ]
    if not found:
        raise Problem(f"HTCondor has no job {subject}: it may have ended")
    status, proc, *values = min(found, key=lambda row: (int(row[0]), int(row[1])))
    at, home, told = map(text, values)
    said = f"Job {job[1]}.{proc} is {_STATES.get(status, 'running')}, pinned to {at or 'no instance group'}."
    said += f" It was moved there from {home}." if home and home != at else ""
    if status != "1":
        return [said]
    limited = [row for row in rows if row.nodeset.name in (at, home) and row.decision.limited]
    if told:
        said += f" It waits because {told}."
    elif not limited:
        said += f" No circuit holds it back: try condor_q -better-analyze {job[1]}.{proc}"
    return [said, *(explain(row.nodeset, row.decision) for row in limited if told != MISFIT)]
