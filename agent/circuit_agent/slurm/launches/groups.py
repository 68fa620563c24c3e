"""Shortages that are a placement group's, and not its VMs'."""

from capacity_circuit.classify import is_shortage
from capacity_circuit.model import Cause
from capacity_circuit.offering import OfferingKey
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.missing import NO_GROUP
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch


def never_made(launch: Launch, ledger: Ledger) -> bool:
    """Whether its request names a group that the script could not make. Only a new request has another."""
    return any(NO_GROUP in attempt.text for attempt in ledger.tried(launch))


def only_groups_are_short(nodeset: str, offering: OfferingKey, ledger: Ledger) -> bool:
    """Whether, between a group's failures, a VM that was in none could be had."""
    attempts = [
        attempt
        for attempt in ledger.attempts.values()
        if attempt.answered and (attempt.nodeset, attempt.offering) == (nodeset, offering)
    ]
    group_failed, single_came = False, False
    for attempt in sorted(attempts, key=lambda attempt: attempt.answered):
        if attempt.grouped:
            group_failed = is_shortage(attempt.text)
            single_came &= group_failed
        else:
            single_came = group_failed and attempt.cause is Cause.SUCCESS
    return single_came
