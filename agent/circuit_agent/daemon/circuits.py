"""The agent's evidence, its own and the cloud's, and the decisions that follow from it."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from capacity_circuit.decision import Decision
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset
from capacity_circuit.offering import Offering, nodeset_named
from capacity_circuit.policy import AHEAD, Circumstances
from capacity_circuit.scope import scope
from capacity_circuit.tracks import failures
from capacity_circuit.transitions import transitions
from circuit_agent.base.explain import summary
from circuit_agent.base.reconciler import Observation
from circuit_agent.cloud import sharing
from circuit_agent.cloud.sharing import CloudKnowledge, Link
from circuit_agent.config import Config
from circuit_agent.daemon import overrides
from circuit_agent.daemon.database import Database
from circuit_agent.daemon.turns import in_turn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LastCircumstances:
    """Kept so that `status` decides as the agent does."""

    NAME: ClassVar[str] = "circumstances 1"

    by_nodeset: dict[str, Circumstances] = field(default_factory=dict)


def decide_all(
    config: Config, nodesets: Sequence[Nodeset], database: Database, now: float, wanted: Collection[str] = ()
) -> dict[str, Decision]:
    shared, circumstances = _from_cloud(config, database), database.recall(LastCircumstances).by_nodeset
    decisions = sharing.decide_all(config, nodesets, database.circuits, shared, circumstances, now)
    return in_turn(decisions, nodesets, circumstances, wanted, now)


def _from_cloud(config: Config, database: Database) -> CloudKnowledge:
    return database.recall(CloudKnowledge) if config.cloud else CloudKnowledge()


class Circuits:
    def __init__(self, config: Config, database: Database, link: Link | None) -> None:
        self.config, self.database, self.link = config, database, link
        self.decisions: dict[str, Decision] = {}  # By nodeset.
        self._nodesets: Sequence[Nodeset] = ()
        self._pulled: CloudKnowledge | None = None

    def add(self, observation: Observation, reconfigured: float, now: float) -> None:
        cluster = self.config.cluster
        for nodeset, event in observation.events:
            if (event.time or now) <= now + AHEAD:
                evidence = event.evidence(cluster, now)
                for key in scope(event, cluster, nodeset, first_hand=True):
                    # Whether VMs register is a matter of their image, and not of their pool.
                    its = evidence if key.nodeset_in(cluster) else replace(evidence, registration=False)
                    self.database.add(key, Circuit.of(its))
        if by_nodeset := observation.circumstances.items():
            self.database.remember(
                LastCircumstances({name: replace(one, reconfigured=reconfigured) for name, one in by_nodeset})
            )

    def decide(self, nodesets: Sequence[Nodeset], now: float, wanted: Collection[str] = ()) -> None:
        """Decide afresh, and log the transitions."""
        self._nodesets, self._pulled = nodesets, None  # A new nodeset needs what was pulled before it came.
        self.follow(nodesets)
        self._take_from_link()
        self.database.forget_after(now + AHEAD)
        shared = _from_cloud(self.config, self.database)
        for key, answer in sharing.answers(self.config, nodesets, self.database.circuits, shared, now):
            self.database.add(key, answer)
        for nodeset in nodesets:
            self._forget_old_zone(nodeset, now)
        before, self.decisions = (
            self._by_key(),
            decide_all(self.config, self._nodesets, self.database, now, wanted),
        )
        for key, decision in self._by_key().items():
            for transition in transitions(key, before.get(key, Decision()), decision, now):
                log.info("%s is %s", key.nodeset_in(self.config.cluster) or key, summary(transition.after))

    def _forget_old_zone(self, nodeset: Nodeset, now: float) -> None:
        """A redeploy has moved the nodeset out of the zone in which it failed, so its outage is over."""
        key = CircuitKey.of_nodeset(self.config.cluster, nodeset.name)
        circuit = self.database.circuits.get(key)
        failure = circuit and failures(circuit).latest
        if not (circuit and failure and failure.zone and nodeset.zones) or failure.zone in nodeset.zones:
            return
        circumstances = self.database.recall(LastCircumstances).by_nodeset.get(nodeset.name, Circumstances())
        if circumstances.reconfigured > failure.time >= circuit.closed.last and not overrides.in_force(
            circuit, now
        ):
            closed = Evidence(now, Cause.CLOSED, source="a redeploy", cluster=self.config.cluster)
            self.database.add(key, Circuit.of(closed))

    def follow(self, nodesets: Sequence[Nodeset]) -> None:
        if self.link:
            # Other people's stockouts only change the order of a nodeset's offerings.
            with_choice = {one.of for one in nodesets if isinstance(one, Offering)}
            outside = {
                key for one in nodesets if nodeset_named(one.name) in with_choice for key in one.outside
            }
            self.link.follow({pool for one in nodesets for pool in one.pools.values()} | outside)

    def has_news(self, now: float) -> bool:
        """Whether the cloud has just said something that changes a decision."""
        return (
            self._take_from_link()
            and decide_all(self.config, self._nodesets, self.database, now) != self.decisions
        )

    def _by_key(self) -> dict[CircuitKey, Decision]:
        """The decisions of the pools and of the nodesets."""
        pools = {key: pool for one in self.decisions.values() for key, pool in one.pools.items()}
        cluster = self.config.cluster
        return pools | {CircuitKey.of_nodeset(cluster, name): one for name, one in self.decisions.items()}

    def _take_from_link(self) -> bool:
        """Returns whether it had pulled anything new."""
        pulled = self.link.shared if self.link else None
        if pulled is None or pulled is self._pulled or not self._nodesets:
            return False
        self._pulled = pulled
        known = self.database.recall(CloudKnowledge)
        self.database.remember(sharing.absorb(known, pulled, self.config, self._nodesets))
        return True
