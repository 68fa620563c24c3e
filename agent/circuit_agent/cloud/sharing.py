"""What the cloud has told the agent, and the decisions that follow from that and its own evidence."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.history import Record, What
from capacity_circuit.keys import OUTSIDE, CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset
from capacity_circuit.offering import drill_name, nodeset_named
from capacity_circuit.policy import JOB_PROBE_WAIT, Circumstances, combined, decide, decide_nodeset
from capacity_circuit.pools import warns
from capacity_circuit.report import Report
from capacity_circuit.tracks import failing, failures, first_answer
from circuit_agent.config import Config


@dataclass(frozen=True)
class CloudKnowledge:
    NAME: ClassVar[str] = "cloud"

    circuits: dict[CircuitKey, Circuit] = field(default_factory=dict)
    demand: dict[CircuitKey, list[str]] = field(default_factory=dict)  # The clusters that want each pool.


class Link(Protocol):
    """The agent's way to the cloud."""

    shared: CloudKnowledge | None
    problem: str

    def follow(self, pools: Collection[CircuitKey]) -> None:
        """Say which pools' circuits to read, beside the cluster's own."""

    def send(self, report: Report) -> None:
        """Leave a report for the next exchange. It does not wait for the network."""

    def exchange(self) -> None:
        """Publish and pull now."""

    def start(self) -> None:
        """Keep exchanging, in the background."""

    def stop(self) -> None: ...


def absorb(
    known: CloudKnowledge, pulled: CloudKnowledge, config: Config, nodesets: Iterable[Nodeset]
) -> CloudKnowledge:
    """Keep what concerns these nodesets, so that it outlasts both a restart and the cloud's absence."""
    keys = {
        key
        for one in nodesets
        for key in (CircuitKey.of_nodeset(config.cluster, one.name), *one.pools.values(), *one.outside)
    }
    circuits = {key: known.circuits.get(key, Circuit()) | pulled.circuits.get(key, Circuit()) for key in keys}
    return CloudKnowledge(circuits, {key: clusters for key, clusters in pulled.demand.items() if key in keys})


def decide_all(
    config: Config,
    nodesets: Iterable[Nodeset],
    own: Mapping[CircuitKey, Circuit],
    shared: CloudKnowledge,
    circumstances: Mapping[str, Circumstances],
    now: float,
) -> dict[str, Decision]:
    nodesets = list(nodesets)
    decisions = {
        nodeset.name: decide_nodeset(
            config.cluster,
            nodeset,
            _circuits(config, nodeset, own, shared),
            now,
            sharers=[name for key in _heeded_pools(config, nodeset) for name in shared.demand.get(key, ())],
            least_wait=JOB_PROBE_WAIT if config.probe == "job" else 0,
            circumstances=circumstances.get(nodeset.name, Circumstances()),
        )
        for nodeset in nodesets
    }
    for nodeset in (
        nodesets
        if any(key.kind == OUTSIDE and one.failure.latest for key, one in shared.circuits.items())
        else ()
    ):
        succeeded = max(one.success.last for one in _circuits(config, nodeset, own, shared).values())
        outside = [shared.circuits.get(key, Circuit()) for key in nodeset.outside]
        if _heeded_pools(config, nodeset) and all(warns(one, succeeded, now) for one in outside):
            decisions[nodeset.name] = replace(decisions[nodeset.name], warned=True)
    for name, decision in decisions.items():
        drill = own.get(CircuitKey.of_nodeset(config.cluster, drill_name(name)))
        if drill and decision.phase is not Phase.OVERRIDDEN and (drilled := decide(drill, now)).out:
            decisions[name] = replace(
                drilled, outage=decision.outage, pools=decision.pools, own_choice_only=True
            )
    return decisions


def answers(
    config: Config,
    nodesets: Iterable[Nodeset],
    own: Mapping[CircuitKey, Circuit],
    shared: CloudKnowledge,
    now: float,
) -> Iterator[tuple[CircuitKey, Circuit]]:
    """A pool's success that answers a nodeset's stockout becomes its own evidence, so that its outage ends."""
    for nodeset in nodesets:
        circuit, *pools = (one.as_of(now) for one in _circuits(config, nodeset, own, shared).values())
        if failing(circuit) and not failing(whole := combined(circuit, pools)):
            time = first_answer(whole, failures(circuit).last) or now
            answer = Evidence(time, Cause.SUCCESS, source="its pool", cluster=config.cluster)
            yield CircuitKey.of_nodeset(config.cluster, nodeset.name), Circuit.of(answer)


def _circuits(
    config: Config, nodeset: Nodeset, own: Mapping[CircuitKey, Circuit], shared: CloudKnowledge
) -> dict[CircuitKey, Circuit]:
    """The nodeset's, and then its pools'."""
    key = CircuitKey.of_nodeset(config.cluster, nodeset.name)
    circuits = {one: own.get(one, Circuit()) for one in (key, *nodeset.pools.values())}
    for one in (key, *_heeded_pools(config, nodeset)):
        circuits[one] |= shared.circuits.get(one, Circuit())
    return circuits


def _heeded_pools(config: Config, nodeset: Nodeset) -> Collection[CircuitKey]:
    return nodeset.pools.values() if config.cloud and config.cloud.shared_evidence else ()


def for_the_cloud(report: Report, own: Mapping[CircuitKey, Circuit], history: Iterable[Record]) -> Report:
    """The report with the agent's own evidence, and the history that does not follow from that."""
    keys = {row.nodeset.name: CircuitKey.of_nodeset(report.cluster, row.nodeset.name) for row in report.rows}
    circuits = {name: own[key] for name, key in keys.items() if key in own}
    records = [
        one
        for one in history
        if one.what != What.OUTAGE
        and nodeset_named(one.key.nodeset_in(report.cluster) or "") in keys
        and one.time <= report.time
    ]
    return report.model_copy(update={"circuits": circuits, "records": records})
