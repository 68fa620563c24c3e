"""How many of a nodeset's nodes users' jobs may launch at a time."""

from circuit_agent.slurm.demand import Want
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.snapshot import names

NEXT_TIER = 30  # Seconds. A job that was requeued this recently has yet to try its next nodeset.


def allowance(facts: Facts, *, waits_its_turn: bool = False) -> int | None:
    """None is any number. A nodeset waits its turn behind another under the same quota."""
    allowed = facts.decision.allowance
    if _last_resort(facts):
        allowed = 1
    elif facts.decision.probing and (waits_its_turn or not _job_may_probe(facts)):
        allowed = 0
    return allowed and max(allowed, min((want.size for want in admissible(facts)), default=0))


def admissible(facts: Facts) -> list[Want]:
    return [
        want for want in facts.waiting if want.eligible <= facts.situation.now and not facts.refused(want)
    ]


def lets_job_probe(facts: Facts) -> bool:
    return bool(facts.decision.probing and allowance(facts) and admissible(facts))


def probe_proves_nothing(facts: Facts) -> bool:
    """One VM cannot show that there is room for several: in a placement group, or at a limit, whose room it uses up."""
    if not facts.waiting or any(want.size == 1 for want in facts.waiting):
        return False
    return bool(facts.decision.outage and facts.decision.outage.at_limit) or facts.only_groups_are_short


def _last_resort(facts: Facts) -> bool:
    """Another's evidence never takes the last nodeset of a partition, or of a job that waits."""
    if not facts.decision.borrowed:
        return False
    only_dead_ends = facts.partitions <= facts.situation.dead_ends
    return only_dead_ends or any(map(facts.situation.has_nowhere_to_go, facts.waiting))


def _job_may_probe(facts: Facts) -> bool:
    situation = facts.situation
    if not situation.site.jobless_probes:
        return not _job_on_its_way(facts)
    bounced = [bounce.times.get(facts.name, 0) for _, bounce in situation.bounced.values()]
    rested = situation.now - max(bounced, default=0) >= situation.snapshot.settings.requeue_delay
    return (probe_proves_nothing(facts) or facts.only_for_jobs) and bool(admissible(facts)) and rested


def _job_on_its_way(facts: Facts) -> bool:
    """Whether a bounced job is working down the tiers, and so must not be offered the first again."""
    return any(
        (job.queued and facts.situation.now - job.submitted < NEXT_TIER)
        or (job.booting and facts.nodes.isdisjoint(names(job.nodes)))
        for want in facts.situation.demand.by_nodeset[facts.name]
        for job in (*want.waiting, *want.just_started)
        if job.restarts
    )
