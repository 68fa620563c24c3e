"""The month's dollars above the nodesets' own choices: those spent, and those that VMs may yet spend.

No job that has begun is stopped for the budget. So a VM is bought only if the budget covers its job's whole time
limit, or the rest of the month if that is shorter. The same goes for its account's part of the budget.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from capacity_circuit.report import MAX_ACCOUNTS, Share, Spending
from capacity_circuit.text import month, month_bounds
from circuit_agent.config import Budget
from circuit_agent.slurm.launches.menu import Purse
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, Snapshot, names

# In seconds.
LONGEST = 31 * 86400
TAIL = 300  # From a job's end to its VM's.


def counted_limit(job: Job, budget: Budget | None) -> float:
    assumed = budget and budget.assume_time_limit
    return assumed if assumed and job.needs.time_limit == inf else job.needs.time_limit


def spending(ledger: Ledger, budget: Budget | None, now: float) -> Spending:
    summary, month_ends, limits = ledger.summary, month_bounds(now)[1], budget.accounts if budget else {}
    committed, by_account = 0.0, defaultdict[str, float](float)
    for _, launch in ledger.of(ledger.away):
        committed += _committed(launch, min(launch.until, month_ends) - now)
        for account, until in launch.payers.items():
            by_account[account] += _committed(launch, min(until, month_ends) - now)
    spent = summary.by_account.get(month(now), {})
    largest = sorted({*spent, *by_account}, key=lambda account: -spent.get(account, 0))[:MAX_ACCOUNTS]
    return Spending(
        round(summary.spent.get(month(now), 0), 4),
        round(committed, 4),
        budget.per_month if budget else None,
        accounts={
            account: Share(
                round(spent.get(account, 0), 4), round(by_account[account], 4), limits.get(account)
            )
            for account in sorted({*largest, *limits})
        },
        unknown=bool(budget) and summary.unknown_month == month(now),
    )


def purse(ledger: Ledger, budget: Budget | None, now: float) -> Purse:
    if budget is None:
        return Purse()
    found = spending(ledger, budget, now)
    return Purse(
        found.left, {account: found.accounts[account].left for account in budget.accounts}, found.unknown
    )


def _committed(launch: Launch, seconds: float) -> float:
    never_made = launch.stage is Stage.ENDING and not launch.created and not launch.given_back
    return 0 if never_made else launch.extra * (max(0, seconds) + TAIL) / 3600


def most_per_day(nodesets: Sequence[Nodeset], offerings: Mapping[str, Sequence[Offering]]) -> float:
    """If every node ran on the most expensive alternative that has room for it under `max_nodes`."""
    per_hour = 0.0
    for nodeset in nodesets:
        nodes, tables_used = len(nodeset.names), set[int]()
        usable = (offering for offering in offerings.get(nodeset.name, ()) if not offering.fault)
        for offering in sorted(usable, key=lambda offering: -(offering.extra or 0)):
            if offering.number not in tables_used:
                tables_used.add(offering.number)
                vms = min(nodes, offering.max_nodes or nodes)
                per_hour, nodes = per_hour + vms * (offering.extra or 0), nodes - vms
    return round(24 * per_hour, 2)


def price_the_unpriced(ledger: Ledger, reading: Reading) -> None:
    """VMs that were found and not asked for, or that were made before their price was known."""
    unpriced = {node for node, launch in ledger.of(ledger.away) if not launch.extra}
    for nodeset in reading.nodesets:
        for node, launch in list(ledger.of(nodeset.names & unpriced)):
            for offering in reading.offerings[nodeset.name]:
                if offering.key == launch.offering and offering.extra:
                    ledger.advance([node], events.Priced(offering.extra), reading.snapshot.time)


def follow_jobs(ledger: Ledger, snapshot: Snapshot, budget: Budget | None) -> None:
    """A VM on a shared partition gets new jobs, and an administrator can raise a time limit."""
    now = snapshot.time
    priced = {node: launch for node, launch in ledger.of(ledger.away) if launch.extra and launch.asked <= now}
    if not priced:
        return
    ends = defaultdict[str, dict[str, float]](dict)  # By node and account.
    boot, over_time = snapshot.boot_limit(priced.keys()), snapshot.over_time(priced.keys())
    for job in (job for job in snapshot.jobs if job.nodes and not job.over):
        start = now + boot if job.booting else job.started
        if job.needs.time_limit == inf:
            start = max(start, now)  # An assumed limit is always still to come.
        end = min(start + counted_limit(job, budget) + over_time, now + LONGEST)
        for node in names(job.nodes) & priced.keys():
            ends[node][job.needs.account] = max(ends[node].get(job.needs.account, 0), end)
    for node, launch in priced.items():
        if _differs(ends[node], launch):
            ledger.advance([node], events.NeededUntil(ends[node]), now)


def _differs(ends: Mapping[str, float], launch: Launch) -> bool:
    accounts = (ends.keys() | launch.payers.keys()) - {""}
    gaps = [ends.get(account, 0) - launch.payers.get(account, 0) for account in accounts]
    return any(abs(gap) > 60 for gap in (max(ends.values(), default=0) - launch.until, *gaps))
