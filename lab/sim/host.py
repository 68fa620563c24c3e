"""Where the real agent runs in the simulation. To the agent, this is both Slurm's client and the link to the cloud."""

import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import cast

import apsw

from capacity_circuit.model import Nodeset
from capacity_circuit.report import Report
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.commands import CommandFailed
from circuit_agent.base.merge import Json
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.daemon.agent import Agent
from circuit_agent.daemon.database import Database
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.discovery import MarketNotes
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.client import Client, LogNews
from circuit_agent.slurm.ledger import recovery
from circuit_agent.slurm.ledger.books import Books
from circuit_agent.slurm.ledger.file import StoredLedger
from circuit_agent.slurm.ledger.launch import Stage
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.scheduler import Slurm
from circuit_agent.slurm.snapshot import Settings, Snapshot
from lab.sim.cloud import Cloud
from lab.sim.cluster import Cluster
from lab.sim.compute import Launch
from lab.sim.promises import AGENT
from lab.sim.scenario import TROUBLE
from lab.sim.toolkit import TOOLKIT


class Crash(BaseException):
    pass


class Host:
    def __init__(self, cluster: Cluster, cloud: Cloud) -> None:
        self.cluster, self.cloud = cluster, cloud
        self.fate, self.slurm, self.referee = cluster.fate, cluster.slurm, cluster.referee
        self.following, self.cut_off = cluster.scenario.has_logs, cluster.scenario.cut_off
        self.store, self.agent = SqliteStore(), cast(Agent | None, None)
        self.ledger_file, self.books_file = apsw.Connection(":memory:"), apsw.Connection(":memory:")
        if cluster.scenario.budget:
            luck = random.Random(f"ledger {cluster.scenario.first_sync}")
            self.fate.after(luck.uniform(0, 2 * TROUBLE), self._lose_the_ledger)
        self.shared: CloudKnowledge | None = None
        self.problem = ""
        self.commands: list[tuple[str, ...]] = []  # Those of the current pass.
        self.on_command: Callable[[tuple[str, ...]], None] = lambda argv: None
        self.position = self.resume_from = Position()
        self._due, self._launch_lines = 0.0, 0
        self._start_agent()

    # Slurm's client

    def settings(self, now: float) -> Settings:
        return self.slurm.settings

    def read(self, now: float) -> Snapshot:
        self.referee.unseen.clear()
        return self.slurm.snapshot()

    def news(self) -> LogNews:
        if not self.following:
            return LogNews()
        lines, launches = (
            self.slurm.log[self.position.offset :],
            self.cluster.toolkit.log[self._launch_lines :],
        )
        self.position, self._launch_lines = Position(1, len(self.slurm.log)), len(self.cluster.toolkit.log)
        return LogNews("\n".join(line.message for line in lines), lines, launches)

    def forget_settings(self) -> None:
        pass

    def run(self, *argv: str) -> str:
        self.on_command(argv)
        if self.fate.chance(0.02, "commands refused"):
            raise CommandFailed("Socket timed out")
        one_node = argv[-1].startswith("state=") and "[" not in argv[2]
        if one_node and self.following and self.fate.chance(0.05, "races"):
            self.cluster.drain(argv[2].removeprefix("nodename="), 20)
        if "state=down" in argv:
            self.referee.delivered(argv)
        self.referee.command(argv)
        self.commands.append(argv)
        self.slurm.scontrol(TOOLKIT if "state=down" in argv else AGENT, *argv[1:])
        if self.fate.chance(0.02, "crashes"):
            raise Crash
        return ""

    # The link

    def start(self) -> None:
        """The world moves the messages."""

    exchange = stop = start

    def follow(self, pools: object) -> None:
        """It is given every circuit."""

    def send(self, report: Report) -> None:
        if not self.cut_off:
            self.cloud.report(report)

    # The agent

    def _start_agent(self) -> None:
        ledger = StoredLedger(self.ledger_file, Books(self.books_file))
        recovery.reconcile(ledger, ledger.books, self.cluster.clock())
        database = Database(self.store, ledger=ledger)
        self.agent = Agent(self.cluster.config, self._scheduler(database), database, self.cluster.clock, self)
        self._due, self._launch_lines, self.shared, self.position = 0, 0, None, self.resume_from

    def _scheduler(self, database: Database) -> Slurm:
        scheduler = Slurm(self.cluster.config, database, "agent", database.ledger, cast(Client, self))
        if self.cluster.hook:
            scheduler.launcher.list_holders = self.cluster.hook.write_holders
            self.cluster.hook.dispatcher = scheduler.take_launches(self.cluster.clock())
        scheduler.home_probe.send = self._make_and_delete
        # So that the agent has nothing to ask the real Google.
        database.remember(MarketNotes(Market(zero_quotas={"us-central1": []}, read_at=time.time())))
        self.referee.configured(self.cluster.config)
        return scheduler

    def _make_and_delete(self, nodeset_name: str, insert: BulkInsert, request_id: str) -> Future[Json]:
        answer, compute, own = (
            Future[Json](),
            self.cluster.compute,
            self.cluster.config.nodesets[nodeset_name],
        )

        def answered(launch: Launch) -> None:
            compute.delete(insert.nodes[0])
            code, _, message = launch.error.partition(": ")
            answer.set_result(
                {"errors": [{"code": code, "message": message}]} if code else {"zone": launch.zone}
            )

        nodeset = Nodeset(
            name=nodeset_name, zones=(insert.place.rpartition("/")[2],), machine_type=own.machine_type
        )
        compute.launch(Launch(self.cluster.scenario, nodeset, insert.nodes, 1, jobs=[""]), answered)
        return answer

    def _lose_the_ledger(self) -> None:
        """Only the ledger knows that a job has been lent a requeue, so this waits until none has."""
        ledger = self.agent.database.ledger if self.agent else None
        if ledger is None or any(denial.lent_requeue for denial in ledger.denials.values()):
            self.fate.after(10, self._lose_the_ledger)
            return
        self.fate.tally["ledgers lost"] += 1
        self.fate.tally["ledgers lost with money in them"] += bool(ledger.summary.spent)
        self.fate.tally["ledgers lost while a node waited"] += bool(ledger.at(Stage.WANTED, Stage.ASKED))
        self.referee.order.ledger_lost()
        for launch in self.cluster.compute.under_way:
            if launch.cluster is self.cluster.scenario:
                launch.unheard = lambda: True
        self.die()
        self.ledger_file = apsw.Connection(":memory:")
        self.fate.after(5, self._start_agent)

    def die(self) -> None:
        if self.cluster.hook:
            self.cluster.hook.dispatcher = None
        self.agent = None

    def step(self) -> None:
        if not self.cut_off and (self.shared is None or self.shared.circuits is not self.cloud.circuits):
            self.shared = CloudKnowledge(self.cloud.circuits)
        if self.agent and self.agent.config is not self.cluster.config:
            self.agent.configure(self.cluster.config, self._scheduler(self.agent.database), self)
            self._due = 0
        if not self.agent:
            self.referee.interrupted()
        elif (self.agent.has_news() or self.fate.now >= self._due) and self._run_pass(self.agent):
            first = set(self.commands)
            again = first and self.fate.draw.random() < 0.3 and self._run_pass(self.agent)
            if repeated := again and first.intersection(self.commands):
                raise self.referee.broken(6, f"it ran {' '.join(min(repeated))[:150]} twice")

    def _run_pass(self, agent: Agent) -> bool:
        """Whether it ran to its end with no command refused."""
        self.commands = []
        try:
            self._due = self.fate.now + agent.run_pass()
        except Crash:
            self.die()
            self.fate.after(300 if self.fate.chance(0.1, "long crashes") else 5, self._start_agent)
            return False
        if bugs := [text for text in agent.problems if "a bug" in text]:
            raise self.referee.broken(0, bugs[0])
        if agent.problems:
            self.referee.refused()
        else:
            self.referee.passed(alone=self.cut_off)
        return not agent.problems

    def unsettled(self) -> str:
        changing = any("reservationname" not in " ".join(argv[2:4]) for argv in self.commands)
        return f"{self.cluster.scenario.name}: the agent is still making changes" if changing else ""
