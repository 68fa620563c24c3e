"""What the resume program has done for one nodeset in one call. It is saved before each step."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from capacity_circuit.hostlist import expand, fold
from circuit_agent.resume.orders import Origin, from_members
from circuit_agent.resume.queries import NodeState

FORMAT = 1
Arguments = list[str]  # Of scontrol.


class Outcome(NamedTuple):
    """Of one run of the Toolkit's resume script."""

    errors: Mapping[str, str]  # By node.
    created: frozenset[str]  # It does not name the VMs of a launch that partly failed.
    held: list[Arguments]  # What it wanted to tell Slurm.


@dataclass
class Try:
    choice: str
    zones: tuple[str, ...]
    run: str  # Of the Toolkit's script, which may serve several requests.
    began: float
    ended: float = 0
    created: bool = False
    error: str = ""
    held: list[Arguments] = field(default_factory=list)

    @property
    def origin(self) -> Origin:
        return Origin(self.choice, self.zones)


class Stage(StrEnum):
    CHOOSING = "choosing"
    TRYING = "trying"
    DELETING = "deleting"
    TELLING = "telling"
    DONE = "done"


@dataclass
class Request:
    """Nodes whose VMs are made together or not at all: a job's, or one that has no job."""

    nodes: list[str]
    jobs: list[str] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)  # Its jobs' other nodes.
    stage: Stage = Stage.CHOOSING
    tries: list[Try] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # They may have a VM, though the launch failed.
    given_back: bool = False  # Whether the deletion of those has begun.
    waits: bool = False  # Whether its jobs have been told that they wait.
    told_at: float = 0  # When Slurm was told that it had failed.
    ended: float = 0

    def take(self, outcome: Outcome, now: float) -> None:
        """End the latest try with its run's outcome."""
        latest, failed = self.tries[-1], [node for node in self.nodes if node in outcome.errors]
        latest.ended, latest.created = now, outcome.created.issuperset(self.nodes)
        if failed:
            latest.error = outcome.errors[failed[0]]
            latest.held = [one for one in outcome.held if self._concerns(one)]
            self.leftovers, self.given_back = [node for node in self.nodes if node not in failed], False

    def _concerns(self, arguments: Arguments) -> bool:
        if hostlist := nodes_named(arguments):
            return not expand(hostlist).isdisjoint(self.nodes)
        return arguments[1].rpartition("=")[2] in self.jobs

    def held_failure(self, nodeset: str) -> Try | None:
        """The one that Slurm would have heard of without us, or else the latest."""
        failed = [one for one in self.tries if one.held]
        return max(failed, key=lambda one: (one.choice == nodeset, one.began), default=None)

    def owed(self, nodeset: str, booting: Collection[str]) -> list[Arguments]:
        """What to tell Slurm, for those of its nodes that are still waiting for a VM."""
        failure = self.held_failure(nodeset)
        reason = "GCP Error: capacity-circuit found no zone in which this launch is allowed"
        held = failure.held if failure else [["update", "nodename=any", "state=down", f"reason={reason}"]]
        nodes = fold(node for node in self.without_vm if node in booting)
        return [
            ["update", f"nodename={nodes}", *one[2:]] if nodes_named(one) else one for one in held if nodes
        ]

    @property
    def without_vm(self) -> list[str]:
        """The VMs of a partial launch are left to boot, as the Toolkit leaves them, unless they were given back."""
        kept = self.leftovers if self.tries and self.tries[-1].held and not self.given_back else ()
        return [node for node in self.nodes if node not in kept]

    @property
    def vms(self) -> list[str]:
        """The nodes that the latest try has given a VM, or may have."""
        return self.leftovers if not self.tries or self.tries[-1].error else self.nodes


def nodes_named(arguments: Arguments) -> str:
    key, _, value = arguments[1].partition("=")
    return value if key.lower() == "nodename" else ""


def sets_delay(arguments: Arguments) -> bool:
    return arguments[-1].lower().startswith("starttime=")


@dataclass
class Record:
    id: str
    nodeset: str
    began: float
    requests: list[Request]
    orphaned: bool = False  # Its program was killed.
    format: int = FORMAT

    @property
    def done(self) -> bool:
        return all(one.stage is Stage.DONE for one in self.requests)

    @property
    def tries(self) -> Iterator[tuple[Request, Try]]:
        return ((request, one) for request in self.requests for one in request.tries)


def latest_requests(records: Iterable[Record]) -> dict[str, Request]:
    """By node."""
    in_order = sorted(records, key=lambda record: record.began)
    return {node: request for record in in_order for request in record.requests for node in request.nodes}


def live_vms(
    states: Iterable[NodeState], records: Iterable[Record], known: Mapping[str, Origin], own: Origin
) -> dict[str, Origin]:
    """The nodes that have a VM, or are being given one. `known` has the origins of those with no record."""
    latest, found = latest_requests(records), {}
    for nodes, flags in states:
        for node in () if "powered_down" in flags else nodes:
            if (request := latest.get(node)) and request.tries:
                if node in request.vms:
                    found[node] = request.tries[-1].origin
            elif "powering_up" not in flags:
                found[node] = known.get(node, own)
    return found


def dumps(record: Record) -> str:
    return json.dumps(asdict(record))


def loads(text: str) -> Record:
    """Raises ValueError, TypeError or LookupError."""
    found = json.loads(text)
    if found["format"] != FORMAT:
        raise ValueError(f"the record has format {found['format']}")
    return from_members(Record, found, requests=[_request(one) for one in found["requests"]])


def _request(found: dict[str, Any]) -> Request:
    tries = [from_members(Try, one, zones=tuple(one["zones"])) for one in found["tries"]]
    return from_members(Request, found, stage=Stage(found["stage"]), tries=tries)
