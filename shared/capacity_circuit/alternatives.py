"""Other ways to make a nodeset's VMs. Each has a circuit of its own, and is decided as a nodeset is."""

from collections.abc import Iterable

from pydantic import BaseModel

from capacity_circuit.model import Name, Nodeset, Text


class Machine(BaseModel, frozen=True):
    """A machine type, as its slurmd would report it."""

    cpus: int
    memory: int  # MiB
    gpus: int = 0
    gpu_type: Text = ""


class Alternative(Nodeset):
    """One zone of an alternative in the config. It has no nodes of its own."""

    name: Text  # Says what differs, so that evidence stays with it when the config is reordered.
    of: Name  # The nodeset.
    number: int = 1  # Its place in the config. Its zones share one `max_nodes`.
    differs_in: frozenset[Text] = frozenset()  # The config's keys.
    after: int = 0
    max_nodes: int | None = None
    machine: Machine | None = None  # If its type differs.
    fault: Text = ""  # Why it is never launched.

    @property
    def label(self) -> str:
        return self.name.removeprefix(f"{self.of} on ")

    @property
    def dearer(self) -> bool:
        """Or may be: prices are not known here."""
        return self.differs_in != {"zones"}


def drill_name(nodeset: str) -> str:
    """Of the circuit that holds an override of only the nodeset's own choice."""
    return f"{nodeset} on its own choice"


def nodeset_named(circuit_name: str) -> str:
    return circuit_name.partition(" ")[0]


def apart(all_of_them: Iterable[Nodeset]) -> tuple[list[Nodeset], dict[str, list[Alternative]]]:
    """The nodesets, and by name their alternatives."""
    nodesets, alternatives = [], dict[str, list[Alternative]]()
    for one in all_of_them:
        if isinstance(one, Alternative):
            alternatives.setdefault(one.of, []).append(one)
        else:
            nodesets.append(one)
    return nodesets, alternatives
