"""Telling an offering whose VMs are all of no use from one that has had a bad host."""

from collections.abc import Mapping

from capacity_circuit.events import Event
from capacity_circuit.model import Cause
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch

ENOUGH = 2  # VMs in a row.


def count(event: Event, circuit: str, launches: Mapping[str, Launch], ledger: Ledger) -> Event:
    """The event says whether these VMs registered. Returns it, with the configuration as its cause if enough have not.

    It is noted in the ledger. The same VM may be reported again, so each is kept by its node and its launch's time.
    That cause opens the circuit at once, where an unknown cause has to recur.
    """
    summary = ledger.summary
    if event.diagnosis.cause is Cause.SUCCESS:
        others = {name: useless for name, useless in summary.useless.items() if name != circuit}
        ledger.note(registered_at=summary.registered_at | {circuit: event.time or 0}, useless=others)
    if event.diagnosis.cause is not Cause.UNKNOWN:
        return event
    with_no_good_one = [
        f"{node} {launch.began:.0f}"
        for node, launch in launches.items()
        if launch.created and summary.registered_at.get(circuit, 0) < launch.asked
    ]
    if not with_no_good_one:
        return event
    useless = tuple(sorted({*summary.useless.get(circuit, ()), *with_no_good_one}))[:ENOUGH]
    ledger.note(useless=summary.useless | {circuit: useless})
    if len(useless) < ENOUGH:
        return event
    return event._replace(diagnosis=event.diagnosis._replace(cause=Cause.CONFIGURATION))
