"""The log entries that the dashboard and the alerts are made of. Each report repeats those that still hold."""

from collections.abc import Iterable

from capacity_circuit.decision import Phase
from capacity_circuit.history import What
from capacity_circuit.hostlist import expand
from capacity_circuit.pools import PoolState
from capacity_circuit.report import Report, Row
from capacity_circuit.service.push import log
from capacity_circuit.text import count, dollars, iso, when

MOST_PROBES = 100  # Of one record. The dashboard counts an entry for each.


def announce_report(report: Report) -> None:
    cluster = report.cluster
    log("INFO", "heartbeat", f"{cluster}: {report.problem or 'healthy'}", cluster=cluster)
    if report.problem:
        log("WARNING", "problem", f"The agent of {cluster} has a problem: {report.problem}", cluster=cluster)
    for row in report.rows:
        _announce_nodeset(report, row)
    waiting = sum(row.short_for for row in report.rows)
    _announce_summary(report, waiting)
    _announce_accounts(report)
    for partition in report.stranded if waiting else ():
        log(
            "ERROR",
            "stranded",
            f"{cluster}/{partition} has no capacity left",
            cluster=cluster,
            partition=partition,
            partitions=1,
        )
    for record in report.records:
        for _ in range(min(record.count, MOST_PROBES) if record.what == What.PROBE else 0):
            log(
                "INFO",
                "probe",
                f"Probed {record.key}",
                cluster=cluster,
                nodeset=record.key.nodeset_in(cluster),
            )


def _announce_nodeset(report: Report, row: Row) -> None:
    decision, name = row.decision, f"{report.cluster}/{row.nodeset.name}"
    where = {"cluster": report.cluster, "nodeset": row.nodeset.name}
    # With no job in sight nothing is probed, so an exclusion lingers for hours and costs nobody anything.
    matters = row.wanted or row.waiting or decision.phase is Phase.OVERRIDDEN
    if (
        decision.out
        and decision.evidence
        and decision.since
        and row.excluded
        and matters
        and report.acting(report.time)
    ):
        cause, text = decision.evidence.cause, decision.evidence.text
        said = f"{name} is excluded ({cause}) since {when(decision.since)}, {count(row.excluded, 'node')}: {text}"
        log("WARNING", "exclusion", said, cause=cause, since=iso(decision.since), nodes=row.excluded, **where)
    if jobs := row.short_for:
        log(
            "WARNING",
            "waiting",
            f"{count(jobs, 'job waits', 'jobs wait')} for capacity in {name}",
            jobs=jobs,
            **where,
        )
    for one in (one for one in row.alternatives if one.nodes):
        label, nodes = one.alternative.key.label, len(expand(one.nodes))
        said = (
            f"{name} runs {count(nodes, 'node')} on {label}: {one.node_seconds / 3600:.1f} node-hours so far"
        )
        log("NOTICE", "alternative", said, alternative=label, nodes=nodes, **where)


def _announce_summary(report: Report, waiting: int) -> None:
    spending, saved = report.spending, sum(row.saved for row in report.rows)
    figures = {"waiting": waiting, "saved": saved, "spent": spending.spent, "committed": spending.committed}
    money = f"an estimated ${spending.spent:,.2f} spent on alternatives this month"
    if spending.per_month is not None:
        figures["budget"] = spending.per_month
        money += f" and ${spending.committed:,.2f} committed, of a budget of ${spending.per_month:,.2f}"
    jobs = f"{count(waiting, 'job waits', 'jobs wait')} for capacity, {count(saved, 'job')} saved so far"
    said = f"{report.cluster}: {jobs}, {money}"
    log("INFO", "summary", said, cluster=report.cluster, **figures)
    if spending.nearly_used or spending.unknown:
        log(
            "WARNING",
            "budget",
            f"{report.cluster} has {'lost its record of spending' if spending.unknown else 'nearly used its budget'}:"
            f" {money}",
            cluster=report.cluster,
        )


def _announce_accounts(report: Report) -> None:
    for account, share in report.spending.accounts.items():
        figures = {"spent": share.spent, "committed": share.committed}
        said = f"{report.cluster}: account {account} has spent an estimated {dollars(share.spent)} this month"
        if share.per_month is not None:
            said += f", of a budget of {dollars(share.per_month)}"
        log(
            "WARNING" if share.holds_jobs_back else "INFO",
            "account",
            said,
            cluster=report.cluster,
            account=account,
            **figures,
        )


def announce_pools(states: Iterable[PoolState], now: float) -> None:
    for pool, state, since, seen_by, *_ in states:
        if since:
            said = f"{pool} has been {state} since {when(since)}, as seen by {seen_by}"
            figures = {"minutes": round(max(0, now - since) / 60, 1), "pools": 1}
            log("NOTICE", "pool", said, pool=pool, state=state, since=iso(since), seen_by=seen_by, **figures)
