"""A nodeset's row in the report. Pure."""

from collections.abc import Iterator

from capacity_circuit.hostlist import fold
from capacity_circuit.model import MAX_TEXT
from capacity_circuit.report import MAX_ATTEMPTS, AlternativeRow, Row, SentAttempt
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.launches.accounting import nodes_away
from circuit_agent.slurm.launches.obstacles import obstacle

UNHOOKED = "its launches do not go through the hook"
OBSERVING = "the agent launches nothing, as with observe_only"


def row(facts: Facts, excluded: int, note: str) -> Row:
    situation = facts.situation
    unhooked = situation.listening and not situation.hooked(facts.name)
    return Row(
        facts.nodeset,
        situation.by_circuit[facts.name],
        sum(want.number for want in facts.waiting) + len(situation.holders.get(facts.name, ())),
        facts.wanted or bool(situation.holders.get(facts.name)),
        0 if situation.site.platform.own_failover else excluded,
        note or _note(facts) or (UNHOOKED if unhooked else ""),
        tuple(_alternatives(facts)),
        _attempts(facts),
        saved=situation.ledger.summary.saved.get(facts.name, 0),
        unhooked=unhooked,
        held_back=situation.held_back[facts.name],
        attempts_until=situation.snapshot.time if facts.name in situation.menus else None,
    )


def _note(facts: Facts) -> str:
    if pattern := facts.situation.site.platform.own_failover:
        down = [
            one for one in facts.situation.snapshot.groups if "down" in one.flags and one.nodes & facts.nodes
        ]
        codes = {match[1] for group in down if (match := pattern.match(group.reason))}
        return f"in the platform's own failover: {', '.join(sorted(codes))}"[:200] if codes else ""
    missing = len(facts.nodeset.names) - len(facts.nodes)
    return f"Slurm does not have {missing} of its nodes" if missing else ""


def _alternatives(facts: Facts) -> Iterator[AlternativeRow]:
    situation = facts.situation
    if menu := situation.menus.get(facts.name):
        away, needs = nodes_away(situation.ledger, facts.nodeset), situation.needs(facts.name)
        if (holders := situation.holders.get(facts.name)) and not facts.waiting:
            needs = [situation.picture.need_of(job, facts.name, situation.ledger) for job in holders[:10]]
        for one in menu.offerings[1:]:
            # If any job could use it, the shortest is empty.
            why = min((str(obstacle(one, need, menu) or "") for need in needs), key=len)
            seconds = situation.ledger.summary.node_seconds.get(one.name, 0)
            queued = (
                [
                    node
                    for node, its in situation.ledger.of(facts.nodes & situation.ledger.away)
                    if its.queued and its.offering == one.key
                ]
                if one.flex_start
                else []
            )
            unused = why if situation.hooked(facts.name) else UNHOOKED if situation.listening else OBSERVING
            yield AlternativeRow(
                one,
                situation.by_circuit[one.name],
                fold(away[one.name]),
                round(seconds),
                unused[:MAX_TEXT],
                round(situation.ledger.summary.dollars.get(one.name, 0), 4),
                fold(queued),
            )


def _attempts(facts: Facts) -> tuple[SentAttempt, ...]:
    """Only where one zone has several offerings do the functions need these."""
    zones = [zone for one in facts.situation.offerings.get(facts.name, ()) for zone in one.zones]
    attempts = facts.situation.ledger.attempts.values() if len(set(zones)) < len(zones) else ()
    latest = sorted((one for one in attempts if one.nodeset == facts.name), key=lambda one: one.began)[
        -MAX_ATTEMPTS:
    ]
    return tuple(SentAttempt(one.offering.circuit_name(facts.name), one.nodes, one.began) for one in latest)
