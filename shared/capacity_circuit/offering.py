"""An offering is one way to make a nodeset's VMs. Each has a circuit of its own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from pydantic import BaseModel, Field

from capacity_circuit.model import Name, Nodeset, Text


@dataclass(frozen=True)
class OfferingKey:
    """How an offering differs from its nodeset's own choice. No edit of the config changes a VM's key."""

    zone: str = ""  # Every alternative has one.
    machine_type: str = ""
    spot: bool | None = None
    reservation: str | None = None  # Empty is outside the nodeset's.
    flex_start: bool = False
    loose: bool = False  # Without the nodeset's placement group.

    @property
    def may_cost_more(self) -> bool:
        """Any that differs in more than its zone is bought only for a job, and given up afterwards."""
        return self != OfferingKey(self.zone)

    def in_zone(self, zone: str) -> "OfferingKey":
        return replace(self, zone=zone)

    @property
    def label(self) -> str:
        words = [self.zone, self.machine_type, "no-placement" * self.loose]
        if self.flex_start:
            return " ".join(filter(None, [*words, "flex-start"]))
        if self.spot is not None:
            words.append("spot" if self.spot else "on-demand")
        if self.reservation is not None:
            words.append(f"reservation {self.reservation}" if self.reservation else "unreserved")
        return " ".join(filter(None, words)) or "own choice"

    def circuit_name(self, nodeset: str) -> str:
        return nodeset if self == OWN else f"{nodeset} on {self.label}"


OWN = OfferingKey()
SOMEWHERE = "a zone that is not known yet"  # In a key, while Google has a choice of zones.


class Machine(BaseModel, frozen=True):
    """A machine type, as its slurmd would report it."""

    cpus: int
    cores: int = 0
    memory: int  # MiB
    gpus: int = 0
    gpu_type: Text = ""
    like_own: bool = False  # Of the same family as the nodeset's own choice, and with the same model of GPU.


class Offering(Nodeset):
    """A nodeset's own choice, or one zone of an alternative. It has no nodes of its own."""

    name: Text  # Of its circuit.
    of: Name  # The nodeset.
    number: int = 1  # Its table's place in the config. That table's zones share one `max_nodes`.
    differs_in: frozenset[Text] = frozenset()  # The config's keys.
    after: int = 0
    max_nodes: int | None = None
    features: tuple[Text, ...] = ()  # Those of the nodes' features that the administrator says it has too.
    # If either is given, it is only for jobs that have one of those listed.
    accounts: tuple[Text, ...] = ()
    qos: tuple[Text, ...] = ()
    machine: Machine | None = None  # If its type differs.
    fault: Text = ""  # Why it is never launched.
    derived: bool = False  # Nobody listed it.
    # Estimates, in dollars for each VM's hour.
    price: float | None = None
    extra: float | None = None  # Above the own choice.
    # What matters of the nodeset's template, as JSON. It is not sent to the cloud.
    template: str = Field(default="{}", exclude=True, repr=False)

    @classmethod
    def own_choice(cls, nodeset: Nodeset) -> Self:
        members = {name: getattr(nodeset, name) for name in Nodeset.model_fields.keys() - {"nodes"}}
        return cls.model_construct(**members, of=nodeset.name, number=0, extra=0)

    @property
    def only_for_jobs(self) -> bool:
        """Never for a probe, or for a static node, which would keep its VM for ever."""
        return self.key.may_cost_more or bool(self.accounts or self.qos)

    @cached_property
    def key(self) -> OfferingKey:
        if not self.differs_in:
            return OWN
        return OfferingKey(
            self.zones[0],
            self.machine_type if "machine_type" in self.differs_in else "",
            self.spot if "spot" in self.differs_in else None,
            self.reservation.rpartition("/")[2][:63] if "reservation" in self.differs_in else None,
            "flex_start" in self.differs_in,
            "placement" in self.differs_in,
        )


def drill_name(nodeset: str) -> str:
    """Of the circuit that holds an override of only the nodeset's own choice."""
    return f"{nodeset} on its own choice"


def nodeset_named(circuit_name: str) -> str:
    return circuit_name.partition(" ")[0]


def apart(all_of_them: Iterable[Nodeset]) -> tuple[list[Nodeset], dict[str, list[Offering]]]:
    """The nodesets, and by name their alternatives."""
    nodesets, alternatives = [], dict[str, list[Offering]]()
    for one in all_of_them:
        if isinstance(one, Offering):
            alternatives.setdefault(one.of, []).append(one)
        else:
            nodesets.append(one)
    return nodesets, alternatives
