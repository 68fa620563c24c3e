"""The simulated cloud: messages that are dropped, doubled and late, and the circuits that they make."""

from collections import defaultdict
from functools import partial, reduce
from typing import TYPE_CHECKING

from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.report import Report

if TYPE_CHECKING:
    from lab.sim.world import World


class Cloud:
    def __init__(self, world: "World") -> None:
        self.world = world
        self.circuits: dict[CircuitKey, Circuit] = {}
        self._delivered: dict[CircuitKey, list[Circuit]] = defaultdict(list)
        self._sent: dict[CircuitKey, Circuit] = {}

    def publish(self, key: CircuitKey, circuit: Circuit) -> None:
        world = self.world
        copies = 0 if world.chance(0.15, "messages dropped") else 1 + world.chance(0.3, "messages doubled")
        for _ in range(copies):
            delay = world.draw.uniform(0, 200) if world.chance(0.3, "messages delayed") else 1
            world.after(delay, partial(self._deliver, key, circuit))

    def report(self, report: Report) -> None:
        for name, circuit in report.circuits.items():
            key = CircuitKey.of_nodeset(report.cluster, name)
            if self._sent.get(key) != circuit:
                self._sent[key] = circuit
                self.publish(key, circuit)

    def _deliver(self, key: CircuitKey, circuit: Circuit) -> None:
        self.circuits = self.circuits | {key: self.circuits.get(key, Circuit()) | circuit}
        delivered = self._delivered[key]
        if circuit not in delivered:
            delivered.append(circuit)
        otherwise = reduce(Circuit.__or__, self.world.draw.sample(delivered, len(delivered)))
        if self.circuits[key] != otherwise:
            raise self.world.broken(5, f"{key} depends on the order of its messages")
        if len(delivered) > 6:  # The older ones as one, for speed.
            delivered[:-5] = [reduce(Circuit.__or__, delivered[:-5])]
