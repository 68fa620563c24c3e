"""The month's dollars above the nodesets' own choices: those spent, and those that VMs may yet spend. Pure.

No job is stopped for the budget. So a VM is bought only if the budget covers its job's whole time limit.
"""

from collections import defaultdict

from capacity_circuit.report import Spending
from capacity_circuit.text import moment
from circuit_agent.slurm.ledger import Ledger, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot, names

# In seconds.
LONGEST = 31 * 86400  # A job that may run for longer is counted again in each month.
TAIL = 300  # From a job's end to its VM's.


def month(time: float) -> str:
    return f"{moment(time):%Y-%m}"


def spending(ledger: Ledger, limit: float | None, now: float) -> Spending:
    committed = sum(
        one.extra * (min(max(0, one.until - now), LONGEST) + TAIL) / 3600
        for _, one in ledger.of(ledger.away)
        if one.extra and (one.created or one.given_back or one.stage is not Stage.ENDING)
    )
    return Spending(round(ledger.summary.spent.get(month(now), 0), 4), round(committed, 4), limit)


def price_the_unpriced(ledger: Ledger, reading: Reading) -> None:
    """VMs that were found and not asked for, or that were made before their price was known."""
    for nodeset in reading.nodesets if ledger.away else ():
        extras = {one.key: one.extra for one in reading.offerings[nodeset.name]}
        for node, launch in list(ledger.of(nodeset.names & ledger.away)):
            if not launch.extra and (extra := extras.get(launch.offering)):
                ledger.update([node], extra=extra)


def follow_jobs(ledger: Ledger, snapshot: Snapshot) -> None:
    """A VM on a shared partition gets new jobs, and an administrator can raise a time limit."""
    dear = {node: one for node, one in ledger.of(ledger.away) if one.extra and one.asked <= snapshot.time}
    if not dear:
        return
    ends = defaultdict[str, float](float)
    boot, over_time = snapshot.boot_limit(dear.keys()), snapshot.over_time(dear.keys())
    for job in (one for one in snapshot.jobs if one.nodes and not one.over):
        start = snapshot.time + boot if job.booting else job.started
        for node in names(job.nodes) & dear.keys():
            ends[node] = max(
                ends[node],
                min(start + job.needs.time_limit + over_time, snapshot.time + LONGEST),
            )
    for node, launch in dear.items():
        if abs(ends[node] - launch.until) > 60:
            ledger.update([node], until=ends[node])
