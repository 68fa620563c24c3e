"""Bringing the ledger up to date from a snapshot and the platform's log, and the evidence that follows. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from capacity_circuit.classify import SUCCESS, is_shortage
from capacity_circuit.events import Event
from capacity_circuit.hostlist import expand
from capacity_circuit.model import Cause, Nodeset
from capacity_circuit.offering import OWN
from capacity_circuit.policy import AHEAD
from circuit_agent.base.reconciler import NodesetEvent, Observation
from circuit_agent.platforms.platform import Platform
from circuit_agent.slurm import exclusions
from circuit_agent.slurm.launches import accounting, budget, events, trials
from circuit_agent.slurm.ledger import UNDER_WAY, Launch, Ledger, Stage
from circuit_agent.slurm.reading import LaunchNews, Reading
from circuit_agent.slurm.snapshot import Nodes, names, union

# In seconds.
NO_VM_FOR = 60  # For this long a failed node is sure to have no VM. Later it may have had another launch.
LOG_LAG = 15  # A line can be dated this long before the read that missed it.
DOWN_WITHIN = 15  # From the line that says that a launch has failed to the node's state.


class Observer:
    def __init__(self, ledger: Ledger, platform: Platform) -> None:
        self.ledger, self.platform = ledger, platform
        self.listening_since: float | None = None  # For the hook.
        self._read_at = 0.0  # After a restart every attempt is evidence again, which does no harm.

    def observe(self, reading: Reading) -> LaunchNews:
        ledger, snapshot, now = self.ledger, reading.snapshot, reading.snapshot.time
        with ledger.lock:
            if ledger.summary.read_at > now + AHEAD:
                ledger.set_back(now)
                self._read_at = now
            hours = accounting.add_hours(ledger, reading)
            self._begin(reading)
            told = list(self._slurms_word(reading))
            evidence = list(accounting.from_attempts(ledger, reading, self._read_at))
            evidence += [one for nodeset, event in told for one in self._take(nodeset, event, reading)]
            evidence += self._registrations(reading)
            failures = [
                (nodeset, event) for nodeset, event in told if event.diagnosis.cause is not Cause.SUCCESS
            ]
            failures += accounting.told_failures(ledger, reading, self._read_at)
            self._endings(reading)
            budget.price_the_unpriced(ledger, reading)
            budget.follow_jobs(ledger, snapshot)
            trials.advance(ledger, reading)
            saved = list(accounting.saved_jobs(ledger, reading))
            news = LaunchNews(
                Observation(evidence, accounting.circumstances(ledger, reading), saved, hours), failures
            )
            excluded = tuple(one.hostlist for one in exclusions.in_place(snapshot).values())
            ledger.note(read_at=now, followed=tuple(one.name for one in reading.nodesets), excluded=excluded)
            ledger.forget_old(now)
            self._read_at = now
            return news

    def _unchanged(self, nodes: Nodes | set[str], now: float) -> dict[str, Launch]:
        """The hook may have written since the snapshot was read, and then it knows better."""
        return {node: launch for node, launch in self.ledger.of(nodes) if launch.since <= now}

    def _start(self, nodes: Nodes | set[str], began: float) -> None:
        """Launches that have begun since the last read."""
        ledger = self.ledger
        excluded = union(map(expand, ledger.summary.excluded)) if nodes else frozenset()
        for despite, some in ((True, excluded & nodes), (False, nodes - excluded)):
            ledger.begin(some, Launch(began, since=began, asked=began, despite_exclusion=despite))

    def _begin(self, reading: Reading) -> None:
        ledger, snapshot, now = self.ledger, reading.snapshot, reading.snapshot.time
        booting = snapshot.booting & reading.managed
        jobs = (
            {node: job for job in snapshot.jobs if job.booting for node in names(job.nodes)}
            if booting
            else {}
        )
        timeouts = {
            one.name: snapshot.resume_timeout(one.names)
            for one in reading.nodesets
            if not one.names.isdisjoint(booting)
        }
        longest, new = max(timeouts.values(), default=0), defaultdict(set)
        for node in booting:
            launch, job = ledger.launches.get(node), jobs.get(node)
            if launch is None or (
                launch.since <= now and _is_over(launch, job.started if job else 0, longest, now)
            ):
                new[min(job.started, now) if job else ledger.summary.read_at].add(node)
                if launch and launch.created and launch.stage is not Stage.GONE:
                    self._vm_ended(launch, now)
        for began, nodes in new.items():
            self._start(nodes, began)
        for node, launch in ledger.of(booting & jobs.keys()):
            if launch.job != jobs[node].id and launch.began <= now:
                # The first job's label and placement group are in the request, and the group goes with that job.
                handed_on = (
                    {"request": "", "carrier": "", "attempts": ()}
                    if launch.job and launch.stage is Stage.WANTED
                    else {}
                )
                ledger.update([node], job=jobs[node].id, job_seen=now, **handed_on)

    def _slurms_word(self, reading: Reading) -> Iterator[NodesetEvent]:
        """Failures and successes, in order, from the platform's log, nodes' reasons and jobs' comments."""
        ledger, snapshot, summary = self.ledger, reading.snapshot, self.ledger.summary
        # After a restart the log is read again, and what was made of it the first time stands.
        lines = [line for line in reading.launch_lines if line.time > summary.read_at - LOG_LAG]
        logged = list(events.from_launch_log(lines, self.platform))
        # A reason that hides the cause may be gone before the job is told it, so it is remembered.
        blank = events.unexplained_failures(snapshot, self.platform)
        awaited = summary.cause_awaited | {
            node: time for node, time in blank if summary.read_at - 1 <= time <= snapshot.time + AHEAD
        }
        explained = ledger.at(Stage.FAILED).union(*(event.nodes for event in logged))
        awaited = {
            node: time
            for node, time in awaited.items()
            if node not in explained and snapshot.time - time < NO_VM_FOR
        }
        commented = list(events.from_job_comments(awaited, snapshot, self.platform))
        ledger.note(
            cause_awaited={
                node: time
                for node, time in awaited.items()
                if not any(node in one.nodes for one in commented)
            }
        )
        for event in sorted(
            [*logged, *events.from_node_reasons(snapshot, self.platform), *commented],
            key=lambda one: one.time or 0,
        ):
            for nodeset in reading.nodesets if (event.time or 0) <= snapshot.time + AHEAD else ():
                nodes = nodeset.names.intersection(event.nodes)
                if event.registration:
                    # If nobody returns it, as with `observe_only`, a node whose launch has failed goes on to time out.
                    nodes -= ledger.at(Stage.FAILED, Stage.WANTED)
                if nodes:
                    yield nodeset, event._replace(nodes=tuple(nodes))

    def _take(self, nodeset: Nodeset, event: Event, reading: Reading) -> Iterator[NodesetEvent]:
        """Apply one of those. Yields it as evidence, unless the hook has reported the same already."""
        ledger, now, time = self.ledger, reading.snapshot.time, event.time or reading.snapshot.time
        finished = {
            node for node, one in ledger.of(event.nodes) if one.stage is Stage.GONE and one.since < time
        }
        self._start(
            finished.union(node for node in event.nodes if node not in ledger.launches),
            min(time, ledger.summary.read_at),
        )
        launches = self._unchanged(frozenset(event.nodes), now)
        pending = {
            node
            for node, one in launches.items()
            if one.stage in (Stage.WANTED, Stage.ASKED) and one.began <= time + 1
        }
        news = {
            node: one
            for node, one in launches.items()
            if not one.hooked
            or (node in pending and one.stage is Stage.ASKED)
            or (event.registration and one.stage is not Stage.GONE)
        }
        # A script that found no agent has launched the own choice by itself.
        alone = (node for node in pending if launches[node].stage is Stage.WANTED and launches[node].unsure)
        news |= {node: replace(launches[node], offering=OWN) for node in alone}
        if event.diagnosis.cause is Cause.SUCCESS:
            ledger.update(
                [node for node in pending if not launches[node].hooked],
                stage=Stage.CREATED,
                since=now,
                created=time,
            )
            news = {node: one for node, one in news.items() if not one.hooked}
        elif not event.registration and not self.platform.may_leave_vm.match(event.diagnosis.text):
            # The node's state can show the failure before anything says that it was one.
            ended = {node for node, one in launches.items() if one.stage is Stage.ENDING and not one.created}
            ledger.update(pending | ended, stage=Stage.FAILED, since=min(time, now), spare=False)
        if event.diagnosis.cause is Cause.SUCCESS or is_shortage(event.diagnosis.text):
            self._note_unhooked(nodeset, [one for node, one in news.items() if node in pending])
        yield from accounting.by_offering(nodeset, event, news, ledger, reading)

    def _note_unhooked(self, nodeset: Nodeset, launches: list[Launch]) -> None:
        """These have had an outcome that the hook did not report, because it is missing or broken."""
        since, summary = self.listening_since, self.ledger.summary
        missed = since is not None and any(one.began > since for one in launches)
        if missed and not nodeset.flex_start and nodeset.name not in summary.unhooked:
            self.ledger.note(unhooked=(*summary.unhooked, nodeset.name))

    def _registrations(self, reading: Reading) -> Iterator[NodesetEvent]:
        ledger, now = self.ledger, reading.snapshot.time
        new = (reading.snapshot.warm & reading.managed) - ledger.at(Stage.UP)
        new = new and new - reading.snapshot.having("invalid_reg")
        for nodeset in reading.nodesets if new else ():
            nodes = nodeset.names & new
            # One that was ENDING is a VM that has come back, as after a drain that was to power it down.
            going_on = ledger.at(*UNDER_WAY) | {
                node for node, one in ledger.of(nodes & ledger.at(Stage.ENDING)) if one.created
            }
            self._start(
                {
                    node
                    for node in nodes - going_on
                    if node not in ledger.launches or ledger.launches[node].since <= now
                },
                ledger.summary.read_at,
            )
            self._keep(nodes)
            launches = {node: one for node, one in ledger.of(nodes) if one.began <= now}
            self._note_unhooked(
                nodeset, [one for one in launches.values() if one.stage is Stage.ASKED and not one.hooked]
            )
            ledger.update([node for node, one in launches.items() if not one.created], created=now)
            if took := [
                now - (one.created if one.offering.flex_start else one.asked)
                for one in launches.values()
                if one.hooked and one.stage is Stage.CREATED
            ]:
                known = ledger.summary.boot_seconds
                ledger.note(boot_seconds=known | {nodeset.name: max(*took, 0.9 * known.get(nodeset.name, 0))})
            proven = {one.offering.circuit_name(nodeset.name) for one in launches.values()}
            ledger.note(
                set_aside={name: one for name, one in ledger.summary.set_aside.items() if name not in proven}
            )
            ledger.update(launches, stage=Stage.UP, since=now, carrier="", owed=False)
            if nodeset.name in ledger.summary.followed:
                event = Event(now, SUCCESS, "node state", registration=True)
                booted = {node: one for node, one in launches.items() if one.stage is not Stage.ENDING}
                yield from accounting.by_offering(nodeset, event, booted, ledger, reading)

    def _keep(self, registered: Nodes) -> None:
        """A VM that was to be given back, and registered first, stays."""
        for node, one in list(self.ledger.of(registered)):
            # Or else its script deleted it, lost the agent, and launched the own choice.
            if one.given_back and one.unsure and one.carrier:
                self.ledger.update([node], given_back=False, offering=OWN, zone="", extra=0, run_for=0)
            elif one.given_back:
                self.ledger.update([node], given_back=False)

    def _endings(self, reading: Reading) -> None:
        ledger, snapshot, now = self.ledger, reading.snapshot, reading.snapshot.time
        live = ledger.at(*(stage for stage in Stage if stage is not Stage.GONE))
        # For the second after it is returned, a failed node has no flag that says it lacks a VM.
        cold = snapshot.having("powered_down", "powering_down") - snapshot.booting
        stopped = self._unchanged(
            (ledger.at(*UNDER_WAY) - snapshot.booting - snapshot.warm) | (ledger.at(Stage.UP) & cold), now
        )
        no_vm = {node for node, one in stopped.items() if one.stage is Stage.WANTED and not one.may_have_vm}
        ledger.update(no_vm, stage=Stage.FAILED, since=now)
        ledger.update(stopped.keys() - no_vm, stage=Stage.ENDING, since=now)
        for node, one in stopped.items():
            if one.stage is Stage.ASKED:  # Google may yet make its VM.
                ledger.update([node], leftover=one.offering)
        failed = self._unchanged(ledger.at(Stage.FAILED), now)
        # A node that is still DOWN cannot have had another launch, however long ago this one failed.
        ledger.update(failed.keys() & snapshot.down, since=now)
        ledger.update(
            [node for node, one in failed.items() if one.owed and node not in snapshot.booting], owed=False
        )
        long_ago = [node for node, one in ledger.of(failed) if now - one.since >= NO_VM_FOR and not one.owed]
        ledger.update(long_ago, stage=Stage.ENDING, since=now)
        ledger.update([node for node in long_ago if not failed[node].given_back], offering=OWN)
        free = (
            self._unchanged((live & snapshot.having("powered_down")) - snapshot.booting - snapshot.down, now)
            if live
            else {}
        )
        gone = {
            node: one for node, one in free.items() if node in snapshot.ready or one.stage is not Stage.FAILED
        }
        gone |= self._unchanged(live - snapshot.nodes, now)
        for launch in gone.values():
            if launch.created:
                self._vm_ended(launch, now)
        ledger.update(gone, stage=Stage.GONE, since=now, spare=False, owed=False)
        # A VM is spare until it fails or is powered down, or a job or a person takes it.
        spare = (
            (snapshot.booting | (snapshot.warm - snapshot.static)) - snapshot.busy - snapshot.withdrawn
            if ledger.spare
            else frozenset()
        )
        ledger.update(self._unchanged(ledger.spare - spare, now), spare=False)

    def _vm_ended(self, launch: Launch, now: float) -> None:
        """That makes room under a quota. A probe's VM that was made since the last failure makes none."""
        if not (
            launch.probe
            and not launch.job
            and launch.began >= max(self.ledger.summary.failed_at.values(), default=0)
        ):
            self.ledger.note(vm_ended=now)


def _is_over(launch: Launch, allocated: float, timeout: float, now: float) -> bool:
    """Whether a node that is powering up does so for a later launch than this."""
    if launch.stage is Stage.FAILED:
        return not launch.owed and (now - launch.since > DOWN_WITHIN or allocated > launch.since + 1)
    if launch.stage in UNDER_WAY:
        return launch.hooked and now > launch.timer + timeout + DOWN_WITHIN
    return True
