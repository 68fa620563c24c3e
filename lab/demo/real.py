"""The story's stage, as two real Slurm clusters."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from capacity_circuit.classify import Diagnosis
from capacity_circuit.entries import read_event
from capacity_circuit.events import Event
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Circuit
from circuit_agent.config import load
from circuit_agent.daemon.build import build_agent
from circuit_agent.daemon.database import open_database
from lab.compute import Compute, Shape
from lab.demo import functions
from lab.demo.functions import DirectLink, Functions
from lab.demo.story import AWAY, FIRST, HOME, PREFIX, SECOND, Stage, T
from lab.layout import Layout
from lab.processes import Process
from lab.product import Product
from lab.slurm import Cluster
from lab.tools import emulator_jars
from lab.wait import until

PROJECTS = {FIRST: "lab-project", SECOND: "physics-project"}
ON_DEMAND = "us-central1-f"
SETTINGS = f"""[budget]
per_month = 500
[[nodesets.a.alternatives]]
zones = ["{AWAY}"]
[[nodesets.a.alternatives]]
zones = ["{ON_DEMAND}"]
spot = false
"""


class Srun:
    def __init__(self, process: Process) -> None:
        self.process = process

    def terminal(self) -> list[str]:
        return [line.partition(PREFIX)[2] for line in self.process.output().splitlines() if PREFIX in line]

    def succeeded(self) -> bool:
        return self.process.popen.poll() == 0


class RealStage:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.computes = {name: stack.enter_context(Compute(delay=2)) for name in PROJECTS}
        self.clusters = {
            name: stack.enter_context(
                Cluster(Layout(name, project, {"a": 8}, spot=("a",), placement=False), self.computes[name])
            )
            for name, project in PROJECTS.items()
        }
        self.products: dict[str, Product] = {}
        self.cloud = ""
        self._circuits: Callable[[], Mapping[CircuitKey, Circuit]] = dict

    def _install(self, name: str, cloud_section: str, env: Mapping[str, str]) -> Product:
        cluster, compute = self.clusters[name], self.computes[name]
        config = cluster.toolkit_config(f'bin_dir = "{cluster.box.bin}"\n{cloud_section}{SETTINGS}')
        product = self.products[name] = Product(
            cluster.box, config, {**env, "CAPACITY_CIRCUIT_GOOGLE_ENDPOINT": compute.url}
        )
        product.ok("hook", "install")
        subprocess.run(
            [sys.executable, "-m", "lab.first_read", product.config], env=os.environ | product.env, check=True
        )
        return product

    def connect_to_emulators(self) -> None:
        from lab.cloud import Deployment, Emulators

        emulators = self.stack.enter_context(Emulators())
        cloud = self.stack.enter_context(Deployment(emulators, self.computes[FIRST], PROJECTS))
        self.cloud, self._circuits = "on Google's emulators of Pub/Sub and Firestore", cloud.store.circuits
        self.computes[FIRST].sinks.append(cloud.publish)
        for name in PROJECTS:
            self.stack.enter_context(self._install(name, cloud.config(name), cloud.env).agent())
        until(lambda: len(cloud.store.reports()) == len(PROJECTS), "the agents to report")

    def connect_in_process(self) -> None:
        cloud = Functions(PROJECTS, time.time, self._read_operation)
        self.cloud, self._circuits = (
            f"{functions.WHERE}, since Google's emulators are not installed",
            lambda: cloud.circuits,
        )
        self.computes[FIRST].sinks.append(cloud.audit_entry)
        for name in PROJECTS:
            product = self._install(name, '[cloud]\nproject = "ops"\ntopic = "none"\n', {})
            self.stack.enter_context(_agent_in_a_thread(product, DirectLink(cloud)))

    def _read_operation(self, event: Event) -> Diagnosis:
        path = f"/projects/{event.project}/zones/{event.zone}/operations/{event.operation}"
        return read_event(self.computes[FIRST].routes[path]).diagnosis

    def circuits(self) -> Mapping[CircuitKey, Circuit]:
        return self._circuits()

    def now(self) -> float:
        return time.time()

    def until(self, condition: Callable[[], T], what: str) -> T:
        return until(condition, what, 240, every=0.25)

    def run_out(self, zone: str) -> None:
        for compute in self.computes.values():
            compute.run_out(zone, of=_is_spot)

    def set_on_demand(self, *, available: bool) -> None:
        if available:
            self.computes[FIRST].restock(ON_DEMAND)
        else:
            self.computes[FIRST].run_out(ON_DEMAND)

    def srun(self, cluster: str) -> Srun:
        return Srun(
            self.stack.enter_context(self.clusters[cluster].spawn("srun", "--time=10", "sleep", "15"))
        )

    def launches(self, cluster: str, *, failed: bool) -> list[str]:
        return [launch.zone for launch in self.computes[cluster].launches if launch.failed == failed]

    def knows_of_the_stockout(self, cluster: str) -> bool:
        return bool(self.products[cluster].nodeset("a")["zone"] == HOME)

    def command(self, cluster: str, name: str) -> str:
        return self.products[cluster].in_process(name)


def _is_spot(shape: Shape) -> bool:
    return shape.spot


@contextmanager
def _agent_in_a_thread(product: Product, link: DirectLink) -> Iterator[None]:
    config, stopped = load(product.config), threading.Event()
    agent = build_agent(config, open_database(config.state_dir), link)
    agent.scheduler.start(time.time())
    agent.run_pass()

    def run() -> None:
        while not stopped.wait(0.5):
            link.exchange()
            agent.run_pass()

    (thread := threading.Thread(target=run, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        agent.scheduler.close()


@contextmanager
def real_stage() -> Iterator[Stage]:
    with ExitStack() as stack:
        stage = RealStage(stack)
        if emulator_jars():
            stage.connect_to_emulators()
        else:
            stage.connect_in_process()
        yield stage
