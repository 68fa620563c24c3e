"""Whether a job may be given an alternative: by its owner's word, what it asks for, and the administrator's."""

import re

from capacity_circuit.offering import OWN, Offering, OfferingKey
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.launches.menu import Obstacle
from circuit_agent.slurm.matching import has_features
from circuit_agent.slurm.snapshot import Needs, Wish


def objection(
    needs: Needs, alternative: Offering, own: Offering, features: frozenset[str]
) -> Obstacle | None:
    """`features` are those that Slurm has for the nodeset's nodes."""
    if of_owner := owners_objection(needs, alternative.key):
        return of_owner
    if not _admits(alternative.accounts, needs.account):
        return Obstacle(Bar.NOT_LISTED, "account")
    if not _admits(alternative.qos, needs.qos):
        return Obstacle(Bar.NOT_LISTED, "QOS")
    kept = frozenset(feature for feature in features if _holds(feature, alternative, own))
    if kept != features and not has_features(needs.features, kept, in_doubt=False):
        return Obstacle(Bar.FEATURE)
    return None


def owners_objection(needs: Needs, key: OfferingKey) -> Obstacle | None:
    """It holds for a VM whose alternative has since been edited away, too."""
    if needs.wish is Wish.NONE and key != OWN:
        return Obstacle(Bar.OWNER, "no alternative")
    if needs.wish is Wish.ZONES and key.may_cost_more:
        return Obstacle(Bar.OWNER, "only other zones")
    return None


def _admits(listed: tuple[str, ...], name: str) -> bool:
    return not listed or name.lower() in map(str.lower, listed)


def _holds(feature: str, alternative: Offering, own: Offering) -> bool:
    """A feature is only a word, so whatever it could mean has to be unchanged."""
    word = _spelling(feature)
    if word in map(_spelling, alternative.features):
        return True
    if "machine_type" in alternative.differs_in and not _holds_on_machine(word, alternative, own):
        return False
    meanings = {
        "zones": "|".join(["zone", *own.zones]),
        "spot": "spot|preempt|demand",
        "flex_start": "spot|preempt|demand",
        "reservation": "reserv",
        "placement": "placement|compact",
    }
    return not any(re.search(meanings[key], word) for key in alternative.differs_in & meanings.keys())


def _holds_on_machine(word: str, alternative: Offering, own: Offering) -> bool:
    """Another size of the family has the same CPU and GPU. Of any other machine, only its GPU's name is known to hold."""
    machine = alternative.machine
    if machine is None:
        return False
    if machine.like_own:
        return own.machine_type.replace("-", "") not in word.replace("-", "")
    return bool(machine.gpus) and (word == "gpu" or f"-{word}-" in f"-{machine.gpu_type}-")


def _spelling(feature: str) -> str:
    return feature.lower().replace("_", "-")
