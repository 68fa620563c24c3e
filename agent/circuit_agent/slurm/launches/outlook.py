"""What a nodeset as a whole can give its jobs, which is what failover has to know."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.offering import OWN, Offering, OfferingKey
from circuit_agent.slurm.launches.menu import Menu, Need
from circuit_agent.slurm.launches.obstacles import obstacle


class Outlook(NamedTuple):
    decision: Decision
    offering: Offering  # The one that gives it.


def outlook(menu: Menu, needs: Sequence[Need], booting: Counter[OfferingKey]) -> Outlook:
    """The best among the offerings that any of the needs may use."""
    outlooks = [
        Outlook(_within_room(offering, menu, booting[offering.key]), offering)
        for offering in usable(menu, needs)
        if offering.key == OWN or not _never_registers(menu.decisions[offering.name])
    ]
    return max(outlooks, key=_merit, default=Outlook(Decision(Phase.BLOCKED, 0), menu.offerings[0]))


def usable(menu: Menu, needs: Sequence[Need]) -> list[Offering]:
    return [
        offering for offering in menu.offerings if any(not obstacle(offering, need, menu) for need in needs)
    ]


def _never_registers(decision: Decision) -> bool:
    return bool(decision.outage and decision.outage.silent)


def _within_room(offering: Offering, menu: Menu, booting: int) -> Decision:
    """Its decision, with `max_nodes` as a limit on its launches."""
    decision, room = menu.decisions[offering.name], menu.room(offering)
    if room == inf:
        return decision
    limited = replace(decision, refused=int(min(decision.refused or inf, room + 1)))
    if decision.out:
        return limited
    # Failover takes the nodes that are booting off an allowance, and `room` has them taken off already.
    return replace(
        limited, phase=Phase.RECOVERING, allowance=int(min(decision.allowance or inf, room + booting))
    )


def _merit(outlook: Outlook) -> tuple[float, bool, bool]:
    """Of those that are due a probe, one that only a job can try counts."""
    decision = outlook.decision
    vms = 0 if decision.out else decision.allowance or inf
    return vms, decision.probing, outlook.offering.only_for_jobs == decision.probing
