"""The agent's evidence, its own and the cloud's, and the decisions that follow from it."""

import logging
from collections.abc import Iterable, Sequence

from capacity_circuit.decision import Decision
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit, Nodeset
from capacity_circuit.scope import counts
from capacity_circuit.transitions import transitions
from circuit_agent.base.explain import summary
from circuit_agent.base.reconciler import NodesetEvent
from circuit_agent.cloud import sharing
from circuit_agent.cloud.sharing import CloudKnowledge, Link
from circuit_agent.config import Config
from circuit_agent.daemon.database import Database

log = logging.getLogger(__name__)


class Circuits:
    def __init__(self, config: Config, database: Database, link: Link | None) -> None:
        self.config, self.database, self.link = config, database, link
        self.decisions: dict[str, Decision] = {}  # By nodeset.
        self._nodesets: Sequence[Nodeset] = ()
        self._pulled: CloudKnowledge | None = None

    def add(self, events: Iterable[NodesetEvent], now: float) -> None:
        cluster = self.config.cluster
        for nodeset, event in events:
            # A line from the future would hold the circuit open.
            if counts(event.diagnosis.cause, nodeset) and (event.time or now) <= now + 1:
                key = CircuitKey.of_nodeset(cluster, nodeset.name)
                self.database.add(key, Circuit.of(event.evidence(cluster, now)))

    def decide(self, nodesets: Sequence[Nodeset], now: float) -> None:
        """Decide afresh, and log the transitions."""
        self._nodesets, self._pulled = nodesets, None  # A new nodeset needs what was pulled before it came.
        self._take_from_link()
        for key, answer in sharing.answers(self.config, nodesets, self.database.circuits, self._from_cloud):
            self.database.add(key, answer)
        before, self.decisions = self._by_key(), self._decided(now)
        for key, decision in self._by_key().items():
            for transition in transitions(key, before.get(key, Decision()), decision, now):
                log.info("%s is %s", key.nodeset_in(self.config.cluster) or key, summary(transition.after))

    def has_news(self, now: float) -> bool:
        """Whether the cloud has just said something that changes a decision."""
        return self._take_from_link() and self._decided(now) != self.decisions

    def _by_key(self) -> dict[CircuitKey, Decision]:
        """The decisions of the pools and of the nodesets."""
        pools = {key: pool for one in self.decisions.values() for key, pool in one.pools.items()}
        cluster = self.config.cluster
        return pools | {CircuitKey.of_nodeset(cluster, name): one for name, one in self.decisions.items()}

    @property
    def _from_cloud(self) -> CloudKnowledge:
        return self.database.recall(CloudKnowledge) if self.link else CloudKnowledge()

    def _take_from_link(self) -> bool:
        """Returns whether it had pulled anything new."""
        pulled = self.link.shared if self.link else None
        if pulled is None or pulled is self._pulled or not self._nodesets:
            return False
        self._pulled = pulled
        self.database.remember(sharing.absorb(self._from_cloud, pulled, self.config, self._nodesets))
        return True

    def _decided(self, now: float) -> dict[str, Decision]:
        return sharing.decide_all(self.config, self._nodesets, self.database.circuits, self._from_cloud, now)
