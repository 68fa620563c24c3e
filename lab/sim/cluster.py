"""One simulated cluster: Slurm, Cluster Toolkit, its users and administrators, and the real agent."""

from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import cast

from capacity_circuit.hostlist import fold
from capacity_circuit.loglines import Line
from capacity_circuit.report import Report
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.commands import CommandFailed
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.config import Config
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import Database
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.scheduler import Slurm
from circuit_agent.slurm.snapshot import Job, Settings, Snapshot
from lab.sim.cloud import Cloud
from lab.sim.fate import Fate
from lab.sim.promises import ADMIN, AGENT, Referee
from lab.sim.slurm import SimulatedSlurm

LEASE = 120


class Crash(BaseException):
    pass


class Cluster:
    """To its agent, this is both Slurm's client and the link to the cloud."""

    following = True

    def __init__(self, name: str, fate: Fate, cloud: Cloud) -> None:
        self.cloud = cloud
        self.name, self.fate, self.draw = name, fate, fate.draw
        tables = {
            key: {"nodes": f"{name}-{key}-[0-2]", "machine_type": "m", "zones": [f"us-central1-{key}"]}
            for key in "ab"
        }
        settings = {
            "lease": LEASE,
            "probe": self.draw.choice(["node", "node", "job"]),
            "cloud": {"project": "p", "topic": "t"},
        }
        self.config = Config.model_validate({"cluster": name, "nodesets": tables, **settings})
        a, b = (nodeset.names for nodeset in self.config.nodesets.values())
        self.skew, self.later = self.draw.choice([0, 0, 0, -150, 150]), self.draw.random() < 0.5
        self.slurm = SimulatedSlurm(
            {"both": a | b, "only-a": a}, self.clock, accounting=self.draw.random() < 0.5
        )
        self.slurm.on_resume = self._resume
        self.referee = Referee(
            self.slurm, LEASE, lambda promise, what: fate.broken(promise, f"{name}: {what}")
        )
        self.store, self.agent = SqliteStore(), cast(Agent | None, None)
        self.shared: CloudKnowledge | None = None
        self.problem = ""
        self.cut_off = False
        self.commands: list[tuple[str, ...]] = []  # Those of the current pass.
        self._failed: dict[str, float] = {}  # By nodeset, while no launch has succeeded since.
        self._due, self._read, self._jobs = 0.0, 0, 0

    def clock(self) -> float:
        return self.fate.now + self.skew

    # Slurm's client

    def settings(self, now: float) -> Settings:
        return Settings()

    def read(self, now: float) -> Snapshot:
        self.referee.unseen.clear()
        return self.slurm.snapshot()

    def lines(self) -> list[Line]:
        lines, self._read = self.slurm.log[self._read :], len(self.slurm.log)
        return lines

    def forget_settings(self) -> None:
        pass

    def run(self, *argv: str) -> str:
        if self.fate.chance(0.03, "commands refused"):
            raise CommandFailed("Socket timed out")
        if argv[-1].startswith("state=") and "[" not in argv[2] and self.fate.chance(0.1, "races"):
            self.drain(argv[2].removeprefix("nodename="))
        self.referee.command(argv)
        self.commands.append(argv)
        self.slurm.scontrol(AGENT, *argv[1:])
        if self.fate.chance(0.03, "crashes"):
            raise Crash
        return ""

    # The link

    def start(self) -> None:
        """The world moves the messages."""

    exchange = start

    def send(self, report: Report) -> None:
        if not self.cut_off:
            self.cloud.report(report)

    # People

    def submit(self, partition: str, size: int) -> None:
        self._jobs += 1
        now = self.clock() // 1
        self.slurm.jobs[str(self._jobs)] = Job(
            str(self._jobs), "PENDING", partition, size, 0, now, now, reason="None"
        )
        self.slurm.say("_slurm_rpc_submit_batch_job")

    def drain(self, node: str) -> None:
        reason = f"fault {self.draw.randrange(10**6)}."
        self.slurm.scontrol(ADMIN, "update", f"nodename={node}", "state=drain", f"reason={reason}")
        self.referee.drained(node, reason)

    def resume(self, node: str) -> None:
        self._update(ADMIN, f"nodename={node}", "state=resume")
        if "drain" not in self.slurm.nodes[node].flags:
            self.referee.withdrawn(node)

    # Cluster Toolkit

    def _update(self, by: str, *terms: str) -> None:
        with suppress(CommandFailed):
            self.slurm.scontrol(by, "update", *terms)

    def _resume(self, nodes: list[str]) -> None:
        for key, some in groupby(nodes, lambda node: node.split("-")[1]):
            self.fate.after(self.draw.uniform(2, 15), partial(self._launch, key, list(some)))

    def _launch(self, key: str, nodes: list[str]) -> None:
        error = self.cloud.launch(self.name, self.config.nodesets[key], nodes)
        if not error:
            self._failed.pop(key, None)
            self.slurm.say(f"created {len(nodes)} instances: nodes={fold(nodes)}")
            for node in nodes:
                self.fate.after(self.draw.uniform(2, 20), partial(self.slurm.booted, node))
            return
        self._failed[key] = self.fate.now
        jobs = sorted({self.slurm.nodes[node].job for node in nodes} - {""})
        hostlist = f"nodename={fold(nodes)}"
        for job in jobs:
            self.slurm.jobs[job] = self.slurm.jobs[job]._replace(
                comment=f"GCP {'Capacity Exhausted' if self.later else 'Error'}: {error}"
            )
        self.slurm.say(f"Marking nodes {fold(nodes)} as DOWN, reason: GCP Error: {error}")
        reason = "Force clear booting state" if self.later else f"GCP Error: {error}"
        self._update("toolkit", hostlist, "state=down", f"reason={reason}")
        if self.later:
            self._update("toolkit", hostlist, "state=power_down")
            for job in jobs:
                self.fate.after(5, partial(self._update, "toolkit", f"jobid={job}", "starttime=now+90"))

    def sync(self) -> None:
        for name, node in self.slurm.nodes.items():
            if "powering_up" in node.flags:
                continue
            if "powering_down" in node.flags or (node.down and "powered_down" in node.flags):
                self._update("toolkit", f"nodename={name}", "state=resume")
                self.referee.withdrawn(name)
            elif "not_responding" in node.flags:
                self._update("toolkit", f"nodename={name}", "state=power_down")

    # The agent

    def start_agent(self) -> None:
        database = Database(self.store)
        scheduler = Slurm(self.config, database, "agent", cast(Client, self))
        self.agent = Agent(self.config, scheduler, database, self.clock, self)
        self._due, self._read, self.shared = 0, 0, None

    def step(self) -> None:
        self.slurm.tick()
        self.referee.step()
        if self.agent and (self.fate.now >= self._due or self.agent.has_news()) and self.run_pass():
            first = set(self.commands)
            again = first and self.draw.random() < 0.3 and self.run_pass()
            if repeated := again and first.intersection(self.commands):
                raise self.fate.broken(6, f"{self.name}: it ran {' '.join(min(repeated))[:150]} twice")

    def run_pass(self) -> bool:
        """Whether it ran to its end with no command refused."""
        self.commands = []
        try:
            self._due = self.fate.now + cast(Agent, self.agent).run_pass()
        except Crash:
            self.agent = None
            return False
        if bugs := [text for text in cast(Agent, self.agent).problems if text.startswith("a bug")]:
            raise self.fate.broken(0, bugs[0])
        if whole := not cast(Agent, self.agent).problems:
            # Another's success could answer the failure, and on a slow clock so could an older one.
            seen = [
                key
                for key, time in self._failed.items()
                if self.fate.now - time < 20 and self.cut_off and self.skew >= 0
            ]
            self.referee.passed([self.config.nodesets[key].names for key in seen])
        return whole
