"""A nodeset's row in the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from capacity_circuit.hostlist import fold
from capacity_circuit.model import MAX_TEXT
from capacity_circuit.offering import Offering
from capacity_circuit.report import MAX_ATTEMPTS, AlternativeRow, Row, SentAttempt
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.launches.accounting import nodes_away
from circuit_agent.slurm.launches.menu import Need
from circuit_agent.slurm.launches.obstacles import obstacle
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger.launch import Stage

UNHOOKED = "its launches do not go through the hook"
FOR_NO_JOB = "no job that waits may have it, for reasons that `why JOB` gives"
OBSERVING = "the agent launches nothing, as with observe_only"
ONLY_GROUPS = (
    "single VMs can be had, but not several in a compact placement group; "
    'with "no-placement" in allow, such a job is launched without one'
)


def row(facts: Facts, excluded: int, note: str) -> Row:
    situation = facts.situation
    unhooked = situation.picture.listening and not situation.picture.hooked(facts.name)
    row = Row(
        facts.nodeset,
        situation.picture.decisions[facts.name],
        sum(want.number for want in facts.waiting) + len(situation.holders.get(facts.name, ())),
        facts.wanted or bool(situation.holders.get(facts.name)),
        0 if situation.site.platform.own_failover else excluded,
        note or _note(facts) or (UNHOOKED if unhooked else ""),
        tuple(_alternatives(facts)),
        _attempts(facts),
        saved=situation.ledger.summary.saved.get(facts.name, 0),
        unhooked=unhooked,
        held_back=situation.held_back[facts.name],
        attempts_until=situation.snapshot.time if facts.name in situation.picture.menus else None,
    )
    preemptions = situation.picture.preemptions
    return replace(row, preemptions=preemptions.by_pool(*row.offerings)) if preemptions.recent else row


def _note(facts: Facts) -> str:
    if pattern := facts.situation.site.platform.own_failover:
        groups = facts.situation.snapshot.groups
        down = [group for group in groups if "down" in group.flags and group.nodes & facts.nodes]
        codes = {match[1] for group in down if (match := pattern.match(group.reason))}
        return f"in the platform's own failover: {', '.join(sorted(codes))}"[:200] if codes else ""
    if facts.only_groups_are_short:
        return ONLY_GROUPS
    missing = len(facts.nodeset.names) - len(facts.nodes)
    return f"Slurm does not have {missing} of its nodes" if missing else ""


def _alternatives(facts: Facts) -> Iterator[AlternativeRow]:
    picture, ledger = facts.situation.picture, facts.situation.ledger
    if not (menu := picture.menus.get(facts.name)):
        return
    away, needs = nodes_away(ledger, facts.nodeset), _needs(facts)
    ending = ledger.at(Stage.ENDING)
    queued = {node: launch.offering for node, launch in ledger.of(facts.nodes & ledger.away) if launch.queued}
    for alternative in menu.offerings[1:]:
        ruled_out = menu.ruled_out.get(alternative.key)
        yield AlternativeRow(
            alternative,
            picture.decisions[alternative.name],
            fold([node for node in away[alternative.name] if node not in ending]),
            round(ledger.summary.node_seconds.get(alternative.name, 0)),
            _unused_because(alternative, needs, picture)[:MAX_TEXT],
            round(ledger.summary.dollars.get(alternative.name, 0), 4),
            fold([node for node, key in queued.items() if key == alternative.key]),
            set_aside=picture.hooked(facts.name) and ruled_out is not None and ruled_out.bar is Bar.SET_ASIDE,
            worked_at=ledger.summary.registered_at.get(alternative.name),
        )


def _needs(facts: Facts) -> list[Need]:
    situation = facts.situation
    if (holders := situation.holders.get(facts.name)) and not facts.waiting:
        return [situation.picture.need_of(job, facts.name, situation.ledger) for job in holders[:10]]
    return situation.needs(facts.name)


def _unused_because(alternative: Offering, needs: Sequence[Need], picture: Picture) -> str:
    """Nothing, if any of the jobs could use it."""
    if not picture.hooked(alternative.of):
        return UNHOOKED if picture.listening else OBSERVING
    obstacles = [obstacle(alternative, need, picture.menus[alternative.of]) for need in needs]
    if not all(obstacles):
        return ""
    return str(obstacles[0]) if len(set(obstacles)) == 1 else FOR_NO_JOB


def _attempts(facts: Facts) -> tuple[SentAttempt, ...]:
    """Only where one zone has several offerings do the functions need these."""
    zones = [
        zone for offering in facts.situation.picture.offerings.get(facts.name, ()) for zone in offering.zones
    ]
    if len(set(zones)) == len(zones):
        return ()
    attempts = [
        attempt for attempt in facts.situation.ledger.attempts.values() if attempt.nodeset == facts.name
    ]
    sent = tuple(
        SentAttempt(key.circuit_name(facts.name), attempt.nodes, attempt.began)
        for attempt in sorted(attempts, key=lambda attempt: attempt.began)[-MAX_ATTEMPTS:]
        for key in attempt.offerings
    )
    return sent[-MAX_ATTEMPTS:]
