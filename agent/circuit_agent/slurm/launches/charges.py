"""The hours and dollars of alternatives' VMs since the last read, and whose they are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from capacity_circuit.history import Tally, What
from circuit_agent.slurm.launches.accounting import nodes_away
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch
from circuit_agent.slurm.ledger.records import Charge, Payer
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Job, Needs, names

LISTED_FOR = 300  # Seconds for which Slurm lists a job after its end, by default.


def add_hours(ledger: Ledger, reading: Reading) -> list[Tally]:
    """A VM that went while the agent was away has no hours, but its dollars are counted up to its job's time limit."""
    if not ledger.away:
        return []
    snapshot, summary, now = reading.snapshot, ledger.summary, reading.snapshot.time
    seconds, dollars = defaultdict(float, summary.node_seconds), defaultdict(float, summary.dollars)
    gone, jobs_on, owed = (
        snapshot.having("powered_down") - snapshot.booting,
        defaultdict(list),
        defaultdict[Payer, float](float),
    )
    for job in snapshot.jobs:
        for node in names(job.nodes) & ledger.away if job.nodes else ():
            jobs_on[node].append(job)
    for nodeset in reading.nodesets:
        for name, nodes in nodes_away(ledger, nodeset).items():
            for node, launch in ledger.of(nodes):
                start, end = (
                    max(summary.read_at, launch.created),
                    min(now, launch.until) if node in gone else now,
                )
                seconds[name] += 0 if node in gone else max(0, now - start)
                if launch.extra and end > start:
                    dollars[name] += launch.extra * (end - start) / 3600
                    for payer, its_seconds in divide(
                        nodeset.name,
                        [*jobs_on[node], *_forgotten(launch, jobs_on[node], start, end)],
                        start,
                        end,
                    ):
                        owed[payer] += launch.extra * its_seconds / 3600
    ledger.charge([Charge(now, payer, amount) for payer, amount in owed.items() if amount])
    ledger.note(node_seconds=dict(seconds), dollars=dict(dollars))
    return [
        *_growth(What.ALTERNATIVE, summary.node_seconds, seconds, 1),
        *_growth(What.EXTRA, summary.dollars, dollars, 100),
    ]


def _forgotten(launch: Launch, listed: Sequence[Job], start: float, end: float) -> list[Job]:
    """Jobs that ended while the agent was away, and that Slurm no longer lists. Each is taken to have run to its limit."""
    unlisted = (
        launch.payers.keys() - {job.needs.account for job in listed} if end - start > LISTED_FOR else ()
    )
    return [
        Job(
            launch.job, "COMPLETED", started=start, ended=launch.payers[account], needs=Needs(account=account)
        )
        for account in sorted(unlisted)
    ]


def divide(nodeset: str, jobs: Sequence[Job], start: float, end: float) -> Iterator[tuple[Payer, float]]:
    """Each moment of a VM is shared by the jobs that were on it, by their CPUs. With none, it is idle."""
    periods = {
        job: (max(start, job.started), min(end, job.ended) if job.over and job.ended else end) for job in jobs
    }
    periods = {job: period for job, period in periods.items() if period[0] < period[1]}
    moments = sorted({start, end, *(moment for period in periods.values() for moment in period)})
    for begins, ends in pairwise(moments):
        cpus = {
            job: job.needs.cpus / job.size for job, (first, last) in periods.items() if first <= begins < last
        }
        if not cpus:
            yield Payer(nodeset), ends - begins
        all_cpus = sum(cpus.values())
        for job, its_cpus in cpus.items():
            yield (
                Payer(nodeset, job.id, job.needs.user, job.needs.account),
                (ends - begins) * its_cpus / all_cpus,
            )


def _growth(
    what: What, before: Mapping[str, float], after: Mapping[str, float], units: int
) -> Iterator[Tally]:
    for name, total in after.items():
        if number := round(units * total) - round(units * before.get(name, 0)):
            yield Tally(name, what, number)
