"""Slurm as the pass and the commands see it: reading it, and which reconcilers it has.

What a plain pass does not need is imported where it is used, since imports are most of `agent --once`.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from capacity_circuit.decision import Decision
from capacity_circuit.history import Tally, What
from capacity_circuit.loglines import Line
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import Offering, apart
from capacity_circuit.report import Row
from circuit_agent.base.actions import Action
from circuit_agent.base.boundary import boundary
from circuit_agent.base.fault import Fault
from circuit_agent.base.notes import Notes
from circuit_agent.base.reconciler import Reconciler
from circuit_agent.config import Config
from circuit_agent.platforms import PLATFORMS
from circuit_agent.platforms.toolkit.config_yaml import log_folder
from circuit_agent.platforms.toolkit.discovery import MarketNotes
from circuit_agent.platforms.toolkit.hook.installing import socket_path
from circuit_agent.slurm import exclusions, restrictions
from circuit_agent.slurm.actions import Retire
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.comment_text import edits, record_of
from circuit_agent.slurm.drain_watch import DrainWatch
from circuit_agent.slurm.failover.reconciler import Failover
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.job_comments import JobComments
from circuit_agent.slurm.launches import home
from circuit_agent.slurm.launches.dispatch import Dispatcher
from circuit_agent.slurm.launches.home_probe import HomeProbe
from circuit_agent.slurm.launches.observe import Observer
from circuit_agent.slurm.launches.observe.sources import from_launch_log
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.launches.reconciler import Launcher
from circuit_agent.slurm.launches.server import Server, write_holders
from circuit_agent.slurm.launches.unfit import UnfitVms
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.patience import Patience
from circuit_agent.slurm.power import IdlePower
from circuit_agent.slurm.preemptions import Preemptions, follow, in_snapshot
from circuit_agent.slurm.reading import LaunchNews, Reading
from circuit_agent.slurm.reasons import DrainReasons, ReasonHistory, ReasonRules
from circuit_agent.slurm.restrictions import Restrictions
from circuit_agent.slurm.snapshot import NO_NODES, Snapshot, union
from circuit_agent.slurm.words import unknown_words

# Lines of slurmctld's that are worth a pass. Anyone can forge one, so they lead only to a read.
_TROUBLE = re.compile(
    r"reason set to|state set to (DRAIN|DOWN|FAIL)|requeue job|not resumed by|admin_comment"
)
_RECONFIGURED = re.compile(r"Running as primary|[Rr]econfigur|update_part")
# These are, only while a circuit is not closed, or an alternative has VMs.
_PROGRESS = re.compile(
    r"now responding|_slurm_rpc_(submit_batch|allocate)|setting begin|Allocate JobId|Started JobId"
)
_MAX_LINES = 100_000
_MOST_UNFOLDED = 50_000  # Tasks. More would slow the pass, so bounced ones then keep their delay.


class Slurm:
    def __init__(
        self, config: Config, notes: Notes, owner: str, ledger: Ledger, client: Client | None = None
    ) -> None:
        self.config, self.notes, self.platform = config, notes, PLATFORMS[config.platform]
        self.client = client or Client(
            config.bin_dir,
            self.platform.launch_log and str(log_folder(config.toolkit_config) / self.platform.launch_log),
        )
        self.aftermath = f"any exclusion lapses within its lease of {config.lease} s"
        self._nodesets: Sequence[Nodeset] = ()
        self._managed, self._offerings = NO_NODES, dict[str, list[Offering]]()
        self._with_offerings: Sequence[Nodeset] = ()
        self.ledger, self._observer = ledger, Observer(ledger, self.platform, config.budget)
        self._server: Server | None = None
        self._problems: list[str] = []  # Of the last read.
        self._pictured: tuple[Reading, Picture] | None = None
        self._lines, self._launch_lines = deque[Line](maxlen=_MAX_LINES), deque[Line](maxlen=_MAX_LINES)
        self.client.resume_from = notes.recall(Position)

        run, rules = self.client.run, ReasonRules(self.platform, config.reasons.format)
        self._reasons = DrainReasons(notes, run, rules, restore=config.reasons.restore)
        self._watch = DrainWatch(notes, run, self.platform, lambda: frozenset(self._reasons.standing))
        site = Site(self.platform, config.lease, config.probe == "node", owner)
        self._failover = Failover(notes, run, site, ledger, self._picture)
        self.launcher = Launcher(notes, run, ledger, self._picture, observing=config.observe_only)
        self.launcher.list_holders = partial(write_holders, config.state_dir)
        self.reconcilers: list[Reconciler[Reading]] = [
            self._failover,
            self.launcher,
            UnfitVms(notes, run, ledger),
            self._watch,
            self._reasons,
        ]
        self.home_probe = HomeProbe(notes, run, ledger, config, self._picture)
        self.reconcilers.append(self.home_probe)
        if config.power:
            self.reconcilers.append(IdlePower(notes, self._configure, config.power.seconds))
        if config.topology:
            from circuit_agent.slurm.topology.reconciler import TopologyFile

            self.reconcilers.append(TopologyFile(notes, run, config, config.topology))
        self.reconcilers += [JobComments(notes, run, self._picture), Patience(notes, run, self._picture)]

    def start(self, now: float) -> None:
        if self.config.toolkit_config and not self.config.observe_only:
            self._server = Server(socket_path(self.config.state_dir))
            if not self._server.problem:
                self.launcher.published = partial(self._server.serve, self.take_launches(now))

    def take_launches(self, now: float) -> Dispatcher:
        self.launcher.dispatcher, self._observer.hook_watch.listening_since = (
            Dispatcher(self.ledger, now),
            now,
        )
        return self.launcher.dispatcher

    @property
    def problem(self) -> str:
        of_server = self._server.problem if self._server else ""
        return "; ".join(filter(None, [*self._problems, of_server]))

    def _picture(self, reading: Reading, decisions: Mapping[str, Decision], now: float) -> Picture:
        """It is made when the first reconciler plans, since by then all have observed and the circuits are decided."""
        if self._pictured is None or self._pictured[0] is not reading:
            # A person has taken these nodes out of service, though their state may not show it.
            snapshot = reading.snapshot.claimed_too(self._watch.contested.union(self._reasons.standing))
            snapshot, restricted = restrictions.without_ours(snapshot, self.notes.recall(Restrictions))
            picture = Picture(
                snapshot,
                reading.nodesets,
                reading.offerings,
                decisions,
                budget=self.config.budget,
                preemptions=reading.preemptions,
                after_preemptions=self.config.alternatives.after_preemptions,
                ledger=reading.ledger,
                listening=reading.listening,
                coming_back=self._failover.coming_back(snapshot),
                decided_at=now,
                restricted=restricted,
                redeployed_at=_written_at(self.config.toolkit_config),
            )
            self._pictured = reading, picture
        return self._pictured[1]

    def _configure(self, *argv: str) -> str:
        """Run a command that may change Slurm's settings."""
        self.client.forget_settings()
        return self.client.run(*argv)

    def read(self, nodesets: Sequence[Nodeset], now: float) -> Reading:
        if dispatcher := self.launcher.dispatcher:
            dispatcher.news = False
        self.client.settings(now)  # They say where the logs are.
        self.has_news()  # Logs first, so that the snapshot is never older than a line.
        snapshot = self.client.read(now)
        if self._needs_each_task(now) and 0 < _folded_tasks(snapshot) <= _MOST_UNFOLDED:
            snapshot = self.client.read(now, unfold_arrays=True)
        self._problems = [unknown_words(snapshot.unknown_values)]
        if nodesets != self._with_offerings:
            self._with_offerings, (self._nodesets, others) = nodesets, apart(nodesets)
            self._managed = union(one.names for one in self._nodesets)
            self._offerings = {
                one.name: [Offering.own_choice(one), *others.get(one.name, ())] for one in self._nodesets
            }
        lines, launch_lines = list(self._lines), list(self._launch_lines)
        self._lines.clear()
        self._launch_lines.clear()
        self.notes.remember(self.client.position)
        snapshot, following = snapshot.knowing(self._nodesets), self.client.following
        return self._with_launches(
            Reading(
                snapshot,
                lines,
                self._nodesets,
                self._managed,
                launch_lines,
                following,
                self._offerings,
                bool(dispatcher),
            )
        )

    def _needs_each_task(self, now: float) -> bool:
        """Whether an array's task may have to be moved, or have a requeue taken back."""
        with self.ledger.lock:
            lent = any(denial.lent_requeue and "_" in job for job, denial in self.ledger.denials.items())
        return lent or self._failover.expects_bounces(now)

    def _with_launches(self, reading: Reading) -> Reading:
        """A fault in following launches must not stop the pass, which has leases and timers to renew."""
        news, circuits = LaunchNews(), list[str]()
        with boundary("following launches", self._problems.append):
            news = self._observer.observe(reading)
        ledger, preemptions = self.ledger.copy(), self.notes.recall(Preemptions)
        with boundary("following preemptions", self._problems.append):
            preemptions, circuits = follow(
                preemptions, reading.snapshot, reading.nodesets, ledger, self.platform
            )
            self.notes.remember(preemptions)
        tallies = [*news.observation.tallies, *(Tally(circuit, What.PREEMPTED) for circuit in circuits)]
        news = replace(news, observation=replace(news.observation, tallies=tallies))
        return replace(reading, ledger=ledger, launches=news, preemptions=preemptions)

    def has_news(self) -> bool:
        news = self.client.news()
        launches = [line for line in news.launches if self.platform.launch_lines.search(line.message)]
        self._lines += news.believed
        self._launch_lines += launches
        if reconfigured := _RECONFIGURED.search(news.text):
            self.client.forget_settings()
        progress = (self._failover.watchful or self.ledger.away) and (launches or _PROGRESS.search(news.text))
        events = from_launch_log(launches, self.platform)
        failed = any(event.diagnosis.cause is not Cause.SUCCESS for event in events)
        hooked = (self.launcher.dispatcher and self.launcher.dispatcher.news) or self.home_probe.has_news()
        return bool(reconfigured or progress or failed or hooked or _TROUBLE.search(news.text))

    def release(self, reading: Reading) -> Sequence[tuple[Reconciler[Reading], Action]]:
        now = reading.snapshot.time
        snapshot, restricted = restrictions.without_ours(reading.snapshot, self.notes.recall(Restrictions))
        jobs = snapshot.jobs
        expensive = {
            node
            for nodeset in reading.nodesets
            for node in home.expensive_vms(nodeset, reading.ledger, snapshot)
        }
        in_service = (snapshot.warm | snapshot.booting) - snapshot.withdrawn - snapshot.having("power_down")
        commands = [
            # Before the exclusions go, which may be all that keeps jobs off them.
            *Retire.of(expensive & in_service),
            *(exclusions.release(name) for name in exclusions.in_place(snapshot)),
            *restrictions.changes(jobs, {}, restricted, self.config.lease, now),
            *edits(jobs, {job.id: record_of(job) for job in jobs}, len(jobs)),
        ]
        # The jobs that wait on nodes come first, since a job from the queue could take the capacity.
        return [
            *((self.launcher, action) for action in self.launcher.leave(snapshot, now)),
            *((self._failover, action) for action in commands),
        ]

    def close(self) -> None:
        self.client.close()
        if self._server:
            self._server.close()

    def why(self, subject: str, rows: Sequence[Row], now: float, *, running: bool) -> list[str]:
        from circuit_agent.slurm.why import why
        from circuit_agent.slurm.why.circuits import Knowledge

        snapshot = self.client.read(now, unfold_arrays=bool(re.fullmatch(r"\d+_\d+", subject)))
        circuits = Knowledge(
            snapshot,
            rows,
            self.config.observe_only,
            self.client.privileged(snapshot.settings),
            running and not self.config.observe_only,
        )
        preempted = self.notes.recall(Preemptions) if rows else in_snapshot(snapshot, self.platform)
        return why(subject, circuits, self.notes.recall(ReasonHistory).by_node, preempted, self.client)

    def examine(self, nodesets: Sequence[Nodeset], now: float) -> Iterator[Fault]:
        from circuit_agent.slurm.doctor import checks

        return checks.examine(self.config, nodesets, self.client, self.notes.recall(MarketNotes).market, now)


def _folded_tasks(snapshot: Snapshot) -> int:
    return sum(job.number for job in snapshot.jobs if job.id.endswith("]"))


def _written_at(path: Path | None) -> float:
    with suppress(OSError):
        return path.stat().st_mtime if path else 0
    return 0
