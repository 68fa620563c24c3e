"""Entering in the ledger what the hook says has come of an order. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from capacity_circuit.entries import read_event
from capacity_circuit.hostlist import fold
from capacity_circuit.model import Cause
from capacity_circuit.offering import OWN, Offering, OfferingKey
from capacity_circuit.text import plain
from circuit_agent.base.actions import brief
from circuit_agent.base.merge import Json
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger import Attempt, Launch, Ledger, Stage

_NO_VM = {"code": "NO_VM", "message": "Compute Engine made no VM, and did not say why."}


def record(answer: Json, ledger: Ledger, picture: Picture, now: float) -> Iterator[str]:
    """An answer is the order, with `made` and `errors`. Yields lines for resume.log, where the script has none."""
    attempt, made = ledger.attempts.get(answer["attempt"]), answer["made"]
    if attempt is None:
        _looked(answer, ledger, picture, now)
        return
    its = {
        node: one
        for node, one in ledger.of(answer["nodes"])
        if one.stage is Stage.ASKED and one.attempts[-1:] == (attempt.id,)
    }
    if attempt.answered and not its:  # After a kill, two scripts can each have some of its nodes.
        return
    by_place = defaultdict(list)
    for node in its.keys() & made.keys():
        older = node in answer["found"] or "RESOURCE_ALREADY_EXISTS" in str(answer.get("errors"))
        offerings = picture.offerings.get(attempt.nodeset, ())
        by_place[
            made[node], _made_by(its[node], made[node], offerings) if older else attempt.offering
        ].append(node)
    only_found = by_place and all(offering != attempt.offering for _, offering in by_place)
    attempt = replace(
        attempt,
        answered=now,
        cause=Cause.IGNORED if only_found else Cause.SUCCESS,
        zone=min(made.values(), default=""),
    )
    if failed := answer["nodes"] - made.keys():
        attempt = with_errors(attempt, answer)
        ledger.failed(attempt.offering.circuit_name(attempt.nodeset), attempt.cause, now)
        for one in picture.offerings.get(attempt.nodeset, ())[1:]:
            if one.key == attempt.offering and attempt.cause is Cause.CONFIGURATION:
                ledger.learn(one, f"Google refused it: {attempt.text}", now)
        yield plain(f"[{attempt.offering.label}] No VM for {fold(failed)}: {attempt.text}")
    if made and attempt.offering != OWN:
        yield f"[{attempt.offering.label}] Made {brief(fold(made))}"
    ledger.set("attempts", attempt.id, attempt)
    ledger.update(its, stage=Stage.WANTED, since=now, unsure=False)
    ledger.update(its if answer["look"] else its.keys() & made.keys(), leftover=None)
    for (zone, offering), some in by_place.items():
        ledger.update(some, stage=Stage.CREATED, created=now, zone=zone, offering=offering)
        if offering != attempt.offering:
            ledger.update(some, extra=0)  # The next pass prices it.


def _looked(answer: Json, ledger: Ledger, picture: Picture, now: float) -> None:
    """The order was only to look for VMs, and to delete those that were given back."""
    for node, one in list(ledger.of(ledger.at(Stage.WANTED).intersection(answer["nodes"]))):
        if one.given_back and node not in answer["doomed"]:
            continue
        ledger.update([node], unsure=False, given_back=False, leftover=None, zone="")
        if zone := answer["made"].get(node):
            nodeset = next((each.name for each in picture.nodesets if node in each.names), "")
            offering = _made_by(one, zone, picture.offerings.get(nodeset, ()))
            ledger.update(
                [node], stage=Stage.CREATED, since=now, created=now, zone=zone, offering=offering, extra=0
            )


def _made_by(launch: Launch, zone: str, offerings: Sequence[Offering]) -> OfferingKey:
    """A VM that the hook found, and did not make, can be of an earlier launch, or of one that the script made alone."""
    if launch.leftover and launch.leftover.zone == zone:
        return launch.leftover
    if zone == launch.offering.zone:
        return launch.offering
    own_zones = offerings[0].zones if offerings else ()
    return OWN if zone in own_zones or not own_zones else OfferingKey(zone)


def with_errors(attempt: Attempt, answer: Json) -> Attempt:
    """All of them are judged together, since the first is often only that too few VMs were made."""
    given = answer.get("errors") or [_NO_VM]
    operation = {"operationType": "bulkInsert", "error": {"errors": given}}
    diagnosis = read_event(operation | {"httpErrorStatusCode": answer.get("status")}).diagnosis
    errors = tuple(
        {"code": str(one.get("code")), "message": str(one.get("message", ""))[:1000]} for one in given
    )
    return replace(attempt, cause=diagnosis.cause, text=diagnosis.text, errors=errors)
