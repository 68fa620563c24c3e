"""The month's dollars above the nodesets' own choices: those spent, and those that VMs may yet spend.

No job is stopped for the budget. So a VM is bought only if the budget covers its job's whole time limit.
"""

from collections import defaultdict

from capacity_circuit.report import Spending
from capacity_circuit.text import moment
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Snapshot, names

# In seconds.
LONGEST = 31 * 86400  # A job that may run for longer is counted again in each month.
TAIL = 300  # From a job's end to its VM's.


def month(time: float) -> str:
    return f"{moment(time):%Y-%m}"


def spending(ledger: Ledger, limit: float | None, now: float) -> Spending:
    committed = sum(_committed(launch, now) for _, launch in ledger.of(ledger.away))
    return Spending(round(ledger.summary.spent.get(month(now), 0), 4), round(committed, 4), limit)


def _committed(launch: Launch, now: float) -> float:
    never_made = launch.stage is Stage.ENDING and not launch.created and not launch.given_back
    if never_made:
        return 0
    return launch.extra * (min(max(0, launch.until - now), LONGEST) + TAIL) / 3600


def price_the_unpriced(ledger: Ledger, reading: Reading) -> None:
    """VMs that were found and not asked for, or that were made before their price was known."""
    unpriced = {node for node, launch in ledger.of(ledger.away) if not launch.extra}
    for nodeset in reading.nodesets:
        for node, launch in list(ledger.of(nodeset.names & unpriced)):
            for offering in reading.offerings[nodeset.name]:
                if offering.key == launch.offering and offering.extra:
                    ledger.advance([node], events.Priced(offering.extra), reading.snapshot.time)


def follow_jobs(ledger: Ledger, snapshot: Snapshot) -> None:
    """A VM on a shared partition gets new jobs, and an administrator can raise a time limit."""
    now = snapshot.time
    priced = {node: launch for node, launch in ledger.of(ledger.away) if launch.extra and launch.asked <= now}
    if not priced:
        return
    ends = defaultdict[str, float](float)
    boot, over_time = snapshot.boot_limit(priced.keys()), snapshot.over_time(priced.keys())
    for job in snapshot.jobs:
        if job.nodes and not job.over:
            start = now + boot if job.booting else job.started
            for node in names(job.nodes) & priced.keys():
                ends[node] = max(ends[node], min(start + job.needs.time_limit + over_time, now + LONGEST))
    for node, launch in priced.items():
        if abs(ends[node] - launch.until) > 60:
            ledger.advance([node], events.NeededUntil(ends[node]), now)
