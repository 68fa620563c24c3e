"""The story's stage, as two simulated clusters with the real agent, hook and functions."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from math import inf
from typing import cast

from capacity_circuit.classify import classify
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from circuit_agent.cli import costs, status
from circuit_agent.config import Budget
from circuit_agent.slurm.ledger.books import costs_in
from lab import shapes
from lab.demo import functions
from lab.demo.functions import Functions
from lab.demo.story import AWAY, FIRST, HOME, PREFIX, SECOND, Stage, T
from lab.sim.cloud import Cloud
from lab.sim.cluster import Cluster
from lab.sim.compute import STOCKOUT, Compute, Launch
from lab.sim.fate import START, Fate
from lab.sim.host import Host
from lab.sim.scenario import Arrival, Scenario, Shortage, calm_cluster, on_demand

ON_DEMAND = "us-central1-f"
PRICES = {"g2-1": 3.67, "g2-1 spot": 1.47}  # About an A100's.


class Srun:
    def __init__(self, cluster: Cluster, job: str) -> None:
        self.slurm, self.job = cluster.slurm, job

    def terminal(self) -> list[str]:
        told = (
            line.message for line in self.slurm.log if line.message.startswith(f"(to its owner) {self.job} ")
        )
        return [message.partition(PREFIX)[2] for message in told]

    def succeeded(self) -> bool:
        job = self.slurm.jobs[self.job]
        return job.state == "COMPLETED" and not job.restarts


class SimulatedStage:
    cloud = functions.WHERE

    def __init__(self, stack: ExitStack) -> None:
        self.fate, self.shortages, self.answered = Fate(0), list[Shortage](), list[Launch]()
        self.fate.hostile = False
        alternatives: list[dict[str, object]] = [{"zones": [AWAY]}, {"zones": [ON_DEMAND], "spot": False}]
        scenarios = [
            replace(calm_cluster(name), cut_off=False, alternatives=alternatives) for name in (FIRST, SECOND)
        ]
        zones = {"a": [HOME], "b": ["us-central1-b"]}
        compute = Compute(Scenario("the demo", zones, self.shortages, 8, 8, 30, 20, scenarios), self.fate)
        compute.watchers.append(self._audit)
        self.functions = Functions(
            dict.fromkeys((FIRST, SECOND), "lab-project"), self.now, lambda _: classify(STOCKOUT)
        )
        self.clusters = {scenario.name: Cluster(scenario, compute, stack) for scenario in scenarios}
        self.hosts: dict[str, Host] = {}
        for name, cluster in self.clusters.items():
            cluster.config = cluster.config.model_copy(
                update={"budget": Budget(per_month=500), "prices": PRICES}
            )
            self.hosts[name] = Host(cluster, cast(Cloud, self.functions))
        self._step()

    def _audit(self, launch: Launch) -> None:
        self.answered.append(launch)
        code = launch.error.partition(":")[0]
        for node in launch.nodes:
            self.functions.audit_entry(shapes.audit_entry(node, self.now(), code, zone=launch.zone))

    def _step(self) -> None:
        self.fate.advance(1)
        for cluster in self.clusters.values():
            if cluster.hook:
                cluster.hook.step()
            cluster.slurm.tick()
            cluster.referee.step()
        for host in self.hosts.values():
            host.step()

    def circuits(self) -> Mapping[CircuitKey, Circuit]:
        return self.functions.circuits

    def now(self) -> float:
        return self.fate.now

    def until(self, condition: Callable[[], T], what: str) -> T:
        for _ in range(900):
            if found := condition():
                return found
            self._step()
        raise TimeoutError(f"waited in vain for {what}")

    def run_out(self, zone: str) -> None:
        self.shortages.append(Shortage(zone, 0, inf, 0))

    def set_on_demand(self, *, available: bool) -> None:
        if available:
            self.shortages.pop()
        else:
            self.run_out(on_demand(ON_DEMAND))

    def srun(self, cluster: str) -> Srun:
        arrival = Arrival(
            self.now() - START, "only-a", 1, 100, "", sort="srun", patience=3600, account="genomics"
        )
        return Srun(self.clusters[cluster], self.clusters[cluster].submit(arrival))

    def launches(self, cluster: str, *, failed: bool) -> list[str]:
        return [
            launch.zone
            for launch in self.answered
            if launch.cluster.name == cluster and bool(launch.error) == failed
        ]

    def knows_of_the_stockout(self, cluster: str) -> bool:
        agent = self.hosts[cluster].agent
        return bool(agent and agent.circuits.decisions["a"].out)

    def command(self, cluster: str, name: str) -> str:
        host = self.hosts[cluster]
        assert host.agent
        with redirect_stdout(io.StringIO()) as printed:
            if name == "status":
                status.show(host.agent.report, self.now())
            else:
                costs.show("account", costs.by_row(costs_in(host.books_file, START), "account"), START, {})
        return printed.getvalue()


@contextmanager
def simulated_stage() -> Iterator[Stage]:
    with ExitStack() as stack:
        yield SimulatedStage(stack)
