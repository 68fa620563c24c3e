"""`why` on HTCondor."""

import getpass
import re
from collections.abc import Sequence

from capacity_circuit.errors import Problem
from capacity_circuit.report import Row
from circuit_agent.base.explain import explain
from circuit_agent.config import suggest
from circuit_agent.htcondor.client import PoolClient, text
from circuit_agent.htcondor.failover.plan import MISFIT
from circuit_agent.htcondor.snapshot import OWNERS_PIN, WHY

MOST_CLUSTERS = 10
_STATES = dict(
    enumerate(("idle", "running", "removed", "completed", "held", "sending its output", "suspended"), 1)
)


def why(subject: str, client: PoolClient, rows: Sequence[Row]) -> list[str]:
    if not subject:
        waiting = sorted(client.queue("JobStatus == 1", "ClusterId", "Owner"))
        mine = dict.fromkeys(
            one.split("\t")[0] for one in waiting if text(one.split("\t")[1]) == getpass.getuser()
        )
        lines = [line for cluster in list(mine)[:MOST_CLUSTERS] for line in why(cluster, client, rows)]
        return list(dict.fromkeys(lines)) or ["You have no job that waits."]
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
        row.split("\t")
        for row in client.queue(constraint, "JobStatus", "ProcId", "RequireId", OWNERS_PIN, WHY)
    ]
    if not found:
        raise Problem(f"this access point has no job {subject} in its queue: it may have ended")
    status, proc, *values = min(found, key=lambda row: (int(row[0]), int(row[1])))
    at, home, told = map(text, values)
    said = f"Job {job[1]}.{proc} is {_STATES.get(int(status), 'in the queue')}, pinned to {at or 'no instance group'}."
    said += f" It was moved there from {home}." if home and home != at else ""
    if status != "1":
        return [said]
    limited = [row for row in rows if row.nodeset.name in (at, home) and row.decision.limited]
    here = next((row for row in rows if row.nodeset.name == at), None)
    analyze = f"To see what it waits for, run: condor_q -better-analyze {job[1]}.{proc}"
    if here is None:
        said += f" The agent last noted that {told}." if told else ""
        unknown = (
            "The agent does not watch that group" if rows else "The agent's state cannot be read from here"
        )
        said += (
            f" {unknown}, so this cannot tell whether capacity has run out. {analyze}"
            if at
            else f" {analyze}"
        )
    elif not here.decision.limited:  # A note on the job is out of date: the agent has yet to clear it.
        said += f" As far as the agent knows, {at} has capacity available. {analyze}"
    elif told:
        said += f" It waits because {told}."
    return [said, *(explain(row.nodeset, row.decision) for row in limited if told != MISFIT)]
