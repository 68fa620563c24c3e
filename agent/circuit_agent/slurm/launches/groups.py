"""Shortages that are a placement group's, and not its VMs'."""

from capacity_circuit.model import Cause
from capacity_circuit.offering import OfferingKey
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.operations import NO_GROUP
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch


def never_made(launch: Launch, ledger: Ledger) -> bool:
    """Whether its request names a group that the script could not make. Only a new request has another."""
    return any(NO_GROUP in attempt.text for attempt in ledger.tried(launch))


def only_groups_are_short(nodeset: str, ledger: Ledger) -> bool:
    """Whether on some offering, since a group last failed or between its failures, a VM that was in none could be had."""
    group_failed, single_came = set[OfferingKey](), set[OfferingKey]()
    attempts = [
        attempt for attempt in ledger.attempts.values() if attempt.answered and attempt.nodeset == nodeset
    ]
    for attempt in sorted(attempts, key=lambda attempt: attempt.answered):
        if attempt.grouped and attempt.cause is Cause.SUCCESS:
            group_failed, single_came = set(), set()
        elif attempt.grouped and (attempt.cause is Cause.STOCKOUT or NO_GROUP in attempt.text):
            group_failed.update(attempt.offerings)
        elif attempt.cause is Cause.SUCCESS and attempt.offering in group_failed:
            single_came.add(attempt.offering)
        elif not attempt.grouped:
            single_came.difference_update(attempt.offerings)
    return bool(single_came)
