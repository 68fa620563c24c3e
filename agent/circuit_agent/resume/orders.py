"""What the agent tells the resume program."""

import json
from dataclasses import asdict, dataclass, field
from inspect import get_annotations
from typing import Any, NamedTuple, TypeVar

FORMAT = 1
HEARTBEAT = 90  # Seconds. Older orders are those of an agent that hangs.
T = TypeVar("T")


class Origin(NamedTuple):
    """How a VM was made."""

    choice: str
    zones: tuple[str, ...]


@dataclass(frozen=True)
class Choice:
    """A way to make a nodeset's VMs: its own, or one zone of an alternative."""

    name: str  # Of its circuit. The own choice has the nodeset's.
    zones: tuple[str, ...]
    label: str = "own choice"
    changes: dict[str, Any] = field(default_factory=dict)  # To the nodeset in the Toolkit's config.
    dearer: bool = False
    permitted: bool = True  # By the config, just now.
    allowance: int | None = None  # None is unlimited.
    refused: int | None = None  # Launches of this many VMs wait.
    max_nodes: int | None = None
    counted_with: tuple[str, ...] = ()  # The choices whose VMs count towards that, itself among them.

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.zones)


@dataclass(frozen=True)
class NodesetOrders:
    nodes: str
    choices: list[Choice]  # In order, the own choice first.
    time_to_try: float  # Seconds after which a new VM could not boot within ResumeTimeout.
    static: str = ""
    one_zone: bool = False  # Whether all its VMs have to be in one zone, and not only each job's.
    vms: list[tuple[Origin, str]] = field(default_factory=list)  # Nodes that have a VM, or have just had one.
    probes: dict[str, str] = field(default_factory=dict)  # By node, the choice that it is to try.
    # Jobs, as people write them.
    cornered: list[str] = field(default_factory=list)  # They have no other nodeset to go to.
    spared_until: dict[str, float] = field(default_factory=dict)  # They have bounced off this one lately.


@dataclass(frozen=True)
class Orders:
    time: float
    toolkit_config: str
    nodesets: dict[str, NodesetOrders]
    heard: list[str] = field(default_factory=list)  # The runs whose failures these orders allow for.
    format: int = FORMAT


def from_members(kind: type[T], found: dict[str, Any], **converted: object) -> T:
    """Ignores unknown members: a launch can outlast an upgrade, and read what a later release has written."""
    known = {name: value for name, value in found.items() if name in get_annotations(kind)}
    return kind(**known | converted)


def dumps(orders: Orders) -> str:
    return json.dumps(asdict(orders))


def loads(text: str) -> Orders:
    """Raises ValueError, TypeError or LookupError."""
    found = json.loads(text)
    if found["format"] != FORMAT:
        raise ValueError(f"the orders have format {found['format']}")
    return from_members(
        Orders, found, nodesets={name: _nodeset(one) for name, one in found["nodesets"].items()}
    )


def _nodeset(found: dict[str, Any]) -> NodesetOrders:
    choices = [
        from_members(Choice, one, zones=tuple(one["zones"]), counted_with=tuple(one["counted_with"]))
        for one in found["choices"]
    ]
    vms = [(Origin(choice, tuple(zones)), nodes) for (choice, zones), nodes in found["vms"]]
    return from_members(NodesetOrders, found, choices=choices, vms=vms)
