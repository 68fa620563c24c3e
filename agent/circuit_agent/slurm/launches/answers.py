"""Entering in the ledger what the hook says has come of an order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.classify import is_shortage
from capacity_circuit.entries import read_event
from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import OWN, SOMEWHERE, OfferingKey
from capacity_circuit.text import plain
from circuit_agent.base.actions import brief
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import Answer, Outcome
from circuit_agent.slurm.launches.accounting import for_an_old_zone
from circuit_agent.slurm.launches.obstacles import is_mistake
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.ledger.records import Attempt

_TEMPLATE_GONE = re.compile(r"instanceTemplates/\S+ was not found")
_NO_VM = {"code": "NO_VM", "message": "Compute Engine made no VM, and did not say why."}
CLOCKS_AGREE = 3  # Ours and Google's, to within this many seconds.


def record(answer: Answer, ledger: Ledger, picture: Picture, now: float) -> Iterator[str]:
    """Yields lines for resume.log, where the script has none."""
    order, outcome = answer.order, answer.outcome
    attempt = ledger.attempts.get(order.attempt)
    if attempt is None:
        _looked(answer, ledger, picture, now)
        return
    waiting = {node: launch for node, launch in ledger.of(order.nodes) if _waits_for(attempt, launch)}
    if attempt.answered and not waiting:  # After a kill, two scripts can each have some of its nodes.
        return
    if outcome.made.keys() - _there_before(outcome):
        attempt = _in_the_zone_chosen(attempt, min(outcome.made.values()), picture)
    vms = _vms(waiting, attempt, outcome, picture)
    old = _left_over(waiting, outcome)
    zone = min(outcome.made.values(), default=attempt.zone)
    cause = Cause.IGNORED if _only_found(vms, old, attempt) else Cause.SUCCESS
    attempt = replace(attempt, answered=now, cause=cause, zone=zone)
    failed = order.nodes - outcome.made.keys()
    if failed and outcome.cause_awaited:
        attempt = replace(with_errors(attempt, outcome.errors), cause=Cause.UNKNOWN, cause_awaited=True)
    elif failed:
        attempt = _judged(with_errors(attempt, outcome.errors, outcome.status), ledger, picture, now)
        yield _no_vm(attempt, fold(failed))
    elif attempt.also:  # They all had their VMs already, in one of its zones.
        attempt = _in_the_zone_chosen(attempt, zone, picture)
    if outcome.made and attempt.offering != OWN:
        yield f"[{attempt.offering.label}] Made {brief(fold(outcome.made))}"
    ledger.set("attempts", attempt.id, attempt)
    ledger.advance(waiting.keys() - outcome.made.keys(), events.Refused(order.look), now)
    for made, nodes in vms.items():
        ledger.advance(nodes, made, now)
    ledger.advance(old, events.GivenBack(), now)


def explain(name: str, errors: Sequence[Json], ledger: Ledger, picture: Picture, now: float) -> Iterator[str]:
    """The cause of a failure has been looked up. Only now is that attempt evidence."""
    attempt = ledger.attempts.get(name)
    if attempt and attempt.cause_awaited:
        attempt = replace(with_errors(attempt, errors), answered=now, cause_awaited=False)
        ledger.set("attempts", name, _judged(attempt, ledger, picture, now))
        yield _no_vm(attempt, attempt.nodes)


def _no_vm(attempt: Attempt, nodes: str) -> str:
    return plain(f"[{' or '.join(key.label for key in attempt.offerings)}] No VM for {nodes}: {attempt.text}")


def _in_the_zone_chosen(attempt: Attempt, zone: str, picture: Picture) -> Attempt:
    """A regional request that has made a VM says nothing of its other zones."""
    chosen = key_in(zone, attempt.offerings, picture.by_name.get(attempt.nodeset))
    return replace(attempt, offering=chosen or attempt.offering, also=())


def key_in(zone: str, keys: Sequence[OfferingKey], nodeset: Nodeset | None) -> OfferingKey | None:
    """Which of these offerings is in that zone."""
    own_zones = nodeset.zones if nodeset else ()
    return next((key for key in keys if zone == key.zone or (key == OWN and zone in own_zones)), None)


def _only_found(vms: Mapping[events.Made, Sequence[str]], old: Collection[str], attempt: Attempt) -> bool:
    """VMs that were there already say nothing of the offering's capacity."""
    return bool(vms) and all(
        vm.offering != attempt.offering or set(nodes).issubset(old) for vm, nodes in vms.items()
    )


def _waits_for(attempt: Attempt, launch: Launch) -> bool:
    return launch.stage is Stage.ASKED and launch.attempts[-1:] == (attempt.id,)


def _there_before(outcome: Outcome) -> set[str]:
    """The nodes whose VMs this attempt may not have made."""
    name_taken = any("ALREADY_EXISTS" in str(error.get("code")) for error in outcome.errors)
    return set(outcome.made if name_taken else outcome.found)


def _left_over(waiting: Mapping[str, Launch], outcome: Outcome) -> list[str]:
    """Nodes whose last VM could not be deleted. Slurm ignores a VM that booted before its node was powered up."""
    return [
        node
        for node in outcome.created.keys() & waiting.keys()
        if outcome.created[node] < waiting[node].began - CLOCKS_AGREE
    ]


def _vms(
    waiting: Mapping[str, Launch], attempt: Attempt, outcome: Outcome, picture: Picture
) -> dict[events.Made, list[str]]:
    """The nodes that have a VM, by where it is and what made it."""
    vms, older = defaultdict(list), _there_before(outcome)
    for node in waiting.keys() & outcome.made.keys():
        zone = outcome.made[node]
        offering = _made_by(node, waiting[node], zone, picture) if node in older else attempt.offering
        vms[events.Made(zone, offering)].append(node)
    return vms


def _judged(attempt: Attempt, ledger: Ledger, picture: Picture, now: float) -> Attempt:
    """Notes what a failure says of its offerings. Returns it with the cause that counts."""
    if _template_went_meanwhile(attempt, ledger):
        return replace(attempt, cause=Cause.TRANSIENT)
    if attempt.also and is_mistake(attempt.cause, attempt.text):
        return replace(
            attempt, cause=Cause.IGNORED
        )  # It may be the fault of one zone, so each is asked in turn.
    if not for_an_old_zone(attempt, picture.offerings):
        for key in attempt.offerings:
            ledger.note_outcome(key.circuit_name(attempt.nodeset), attempt.cause, now)
        offering = picture.offering(attempt.nodeset, attempt.offering)
        if offering and offering.key != OWN and attempt.cause is Cause.CONFIGURATION:
            ledger.learn(offering, f"Google refused it: {attempt.text}", now)
    return attempt


def _template_went_meanwhile(attempt: Attempt, ledger: Ledger) -> bool:
    """A redeploy deletes the old template a little before the Toolkit's scripts learn of the new one."""
    if not _TEMPLATE_GONE.search(attempt.text):
        return False
    launches = (launch for _, launch in ledger.of(expand(attempt.nodes)))
    return any(is_shortage(earlier.text) for launch in launches for earlier in ledger.tried(launch))


def _looked(answer: Answer, ledger: Ledger, picture: Picture, now: float) -> None:
    """The order was only to look for VMs, and to delete those that were given back."""
    for node, launch in list(ledger.of(ledger.at(Stage.WANTED).intersection(answer.order.nodes))):
        if launch.given_back and node not in answer.order.doomed:
            continue  # It was given back after the order went out.
        if zone := answer.outcome.made.get(node):
            ledger.advance([node], events.Made(zone, _made_by(node, launch, zone, picture)), now)
        else:
            ledger.advance([node], events.NoneFound(), now)


def _made_by(node: str, launch: Launch, zone: str, picture: Picture) -> OfferingKey:
    """A VM that the hook found, and did not make, can be of an earlier launch, or of one that the script made alone."""
    if launch.leftover and launch.leftover.zone == zone:
        return launch.leftover
    nodeset = picture.nodeset_of(node)
    if launch.leftover and launch.leftover.zone == SOMEWHERE and launch.leftover.may_cost_more:
        return launch.leftover.in_zone(zone)
    if asked_for := key_in(zone, launch.offerings, nodeset):
        return asked_for
    return OfferingKey(zone) if nodeset and nodeset.zones and zone not in nodeset.zones else OWN


def with_errors(attempt: Attempt, errors: Sequence[Json], status: int = 0) -> Attempt:
    """All of them are judged together, since the first is often only that too few VMs were made."""
    given = list(errors) or [_NO_VM]
    operation = {"operationType": "bulkInsert", "error": {"errors": given}, "httpErrorStatusCode": status}
    diagnosis = read_event(operation).diagnosis
    kept = tuple(
        {"code": str(error.get("code")), "message": str(error.get("message", ""))[:1000]} for error in given
    )
    return replace(attempt, cause=diagnosis.cause, text=diagnosis.text, errors=kept)
