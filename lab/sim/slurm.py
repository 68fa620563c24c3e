"""Slurm 24.11, as far as the agent can tell. A test runs the same commands on this and on the real one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from capacity_circuit.hostlist import expand, ordered
from capacity_circuit.loglines import Line
from circuit_agent.base.commands import CommandFailed
from circuit_agent.slurm.snapshot import Group, Job, Nodes, Partition, Reservation, Settings, Snapshot, union

REQUEUE_DELAY, SUSPEND_TIME, SUSPEND_TIMEOUT, RESUME_TIMEOUT = 121, 60, 120, 300


@dataclass
class Node:
    down: bool = False
    flags: set[str] = field(default_factory=lambda: {"powered_down"})
    reason: str = ""
    reason_time: float = 0
    job: str = ""
    since: float = 0  # When it went idle, or began to power up or down.
    asked_by: str = ""  # Who asked for the power-down that is pending.

    @property
    def state(self) -> frozenset[str]:
        return frozenset({"down" if self.down else "allocated" if self.job else "idle", "cloud", *self.flags})


class SimulatedSlurm:
    def __init__(
        self,
        partitions: Mapping[str, Nodes],
        clock: Callable[[], float],
        *,
        accounting: bool,
        exclusive: bool = False,
    ) -> None:
        """With accounting, a node that is in service loses its reason."""
        self.partitions, self.clock, self.accounting = partitions, clock, accounting
        self.exclusive = exclusive
        self.settings = Settings(
            partitions=dict.fromkeys(
                partitions, Partition(exclusive=exclusive, resume_timeout=RESUME_TIMEOUT)
            )
        )
        self.nodes = {name: Node() for name in sorted(frozenset().union(*partitions.values()))}
        self.jobs: dict[str, Job] = {}
        self.reservations: dict[str, Reservation] = {}
        self.run_times: dict[str, float] = {}  # By job.
        self.priorities: dict[str, int] = {}
        self.on_requeue: Callable[[Job], None] = lambda job: None
        self.on_allocate: Callable[[Job], None] = lambda job: None
        self._made: dict[str, float] = {}  # By reservation.
        self.log: list[Line] = []
        self.recalled: set[str] = (
            set()
        )  # Nodes whose latest call came while they were powering up. It names no job.
        self.on_resume: Callable[[list[str]], None] = lambda nodes: None
        self.on_suspend: Callable[[str], None] = lambda node: None
        self.on_start: Callable[[Job], None] = lambda job: None
        self.on_kill: Callable[[Job, str, str], None] = lambda job, node, by: None
        self.on_undrain: Callable[[str, str], None] = lambda node, by: None

    def say(self, message: str) -> None:
        self.log.append(Line(self.clock(), message))

    def comment(self, job: str, text: str) -> None:
        self.jobs[job] = self.jobs[job]._replace(comment=text)
        self.say(f"_update_job: setting admin_comment to {text} for JobId={job}")

    def in_order(self) -> list[Job]:
        return sorted(self.jobs.values(), key=lambda job: -self.priorities.get(job.id, 0))

    def snapshot(self) -> Snapshot:
        alike = defaultdict(list)
        for name, node in self.nodes.items():
            alike[node.state, node.reason, node.reason_time].append(name)
        groups = [Group(frozenset(names), *key, "root", ",".join(names)) for key, names in alike.items()]
        return Snapshot(
            self.clock(),
            groups,
            self.partitions,
            self.in_order(),
            dict(self.reservations),
            self.settings,
        )

    def scontrol(self, by: str, verb: str, *terms: str) -> None:
        values = {key: value for key, _, value in (term.partition("=") for term in terms)}
        if verb == "notify":
            self.say(f"(to its owner) {' '.join(terms)}")
        elif verb == "requeue":
            self._requeue_jobs(terms[-1].split(","))
        elif "nodename" in values:
            reason = values.get("reason", "").removeprefix('"').removesuffix('"')
            refused = [
                name
                for name in ordered(expand(values["nodename"]))
                if not self._update(name, values.get("state", ""), reason, by)
            ]
            if refused:
                raise CommandFailed("Invalid node state specified")
        elif "jobid" in values:
            self._update_jobs(values)
        elif "reservationname" in values:
            self._reserve(verb, values)
        else:
            raise NotImplementedError((verb, *terms))

    def _update(self, name: str, state: str, reason: str, by: str) -> bool:
        node = self.nodes[name]
        if reason:
            node.reason, node.reason_time = reason, self.clock() // 1
            self.say(f"update_node: node {name} reason set to: {reason}")
        if state == "resume":
            return self._resume(name, by)
        if state in ("down", "power_down_force") or (
            state == "drain" and node.flags & {"powering_up", "powered_down"}
        ):
            self.requeue(name, by)
        if state == "down":
            node.down = True
        elif state == "drain":
            node.flags.add("drain")
        elif state.startswith("power_down") and "powering_down" not in node.flags:
            node.flags = node.flags - ({"powering_up"} if node.down or state.endswith("force") else set()) | {
                "power_down"
            }
            node.asked_by = by
        elif state == "power_up" and node.flags & {"powered_down", "powering_up"}:
            node.flags |= {"power_up", "powered_down"}
        if reason and self.accounting and not node.down and "drain" not in node.flags:
            node.reason = ""
        return True

    def _resume(self, name: str, by: str) -> bool:
        node = self.nodes[name]
        if not node.down and not node.flags & {"drain", "powering_down"}:
            return False
        if node.down or "drain" in node.flags:
            node.flags.add("not_responding")  # Until Slurm has pinged it.
        self._undrain(name, by)
        if "powering_down" in node.flags:
            node.flags = node.flags - {"powering_down", "invalid_reg"} | {"powered_down"}
        node.down = False
        node.reason = "" if self.accounting else node.reason
        self.say(f"update_node: node {name} state set to IDLE")
        return True

    def _undrain(self, name: str, by: str) -> None:
        if "drain" in self.nodes[name].flags:
            self.nodes[name].flags.discard("drain")
            self.on_undrain(name, by)

    def _update_jobs(self, values: dict[str, str]) -> None:
        ids = [name for name in values["jobid"].split(",") if name in self.jobs]
        if "starttime" in values:
            time = values["starttime"]
            delay = int(time.partition("+")[2] or 0)
            self._start_times(ids, int(time[3:]) if time.startswith("uts") else self.clock() // 1 + delay)
        for job in [self.jobs[name] for name in ids]:
            if "admincomment" in values:
                self.comment(job.id, values["admincomment"])
            elif "requeue" in values:
                self.jobs[job.id] = job._replace(requeues=values["requeue"] == "1")
            elif "excnodelist" in values and job.state == "PENDING":
                self.jobs[job.id] = job._replace(needs=job.needs._replace(avoided=values["excnodelist"]))

    def _requeue_jobs(self, ids: Iterable[str]) -> None:
        """As `scontrol requeue incomplete` does."""
        jobs = [self.jobs[name] for name in ids if self.jobs[name].state in ("CONFIGURING", "RUNNING")]
        for job in jobs:
            if job.requeues:
                self.on_requeue(job)
                self._back_to_the_queue(job)
                self.say(f"Requeuing JobId={job.id}")
        if not all(job.requeues for job in jobs):
            raise CommandFailed("Requested operation is presently disabled")

    def requeue(self, name: str, by: str) -> None:
        """For a node's failure. A job that Slurm ends is submitted again by its owner, and here it keeps its number."""
        if job := self.jobs.get(self.nodes[name].job):
            self.on_kill(job, name, by)
            self._back_to_the_queue(job)
            self.say(
                f"{'requeue job' if job.requeues else 'Killing'} JobId={job.id} due to failure of node {name}"
            )

    def _back_to_the_queue(self, job: Job) -> None:
        self._free(job)
        now = self.clock() // 1
        self.jobs[job.id] = job._replace(
            state="PENDING",
            restarts=job.restarts + 1,
            submitted=now,
            eligible=now + REQUEUE_DELAY,
            nodes="",
            reason=job.reason if job.held else "BeginTime",
        )

    def _free(self, job: Job) -> None:
        for name in expand(job.nodes):
            node = self.nodes[name]
            node.job, node.since = "", node.since if "powering_up" in node.flags else self.clock()

    def _start_times(self, ids: Iterable[str], time: float) -> None:
        for job in [self.jobs[one] for one in ids]:
            if job.state != "PENDING":
                raise CommandFailed("Job is no longer pending execution")
            self.jobs[job.id] = job._replace(eligible=time)

    def _reserve(self, verb: str, values: dict[str, str]) -> None:
        name, now = values["reservationname"], self.clock() // 1
        if (name in self.reservations) == (verb == "create"):
            raise CommandFailed("Requested reservation is invalid")
        if verb == "create":
            self._made[name] = now
            self.reservations[name] = Reservation(frozenset(), end=int(values["endtime"].removeprefix("uts")))
        found = self.reservations.pop(name)
        if lease := (values.get("flags") or values.get("flags+", "")).partition("purge_comp=")[2]:
            parts = map(int, lease.replace("-", ":").split(":"))
            found = found._replace(
                purge=sum(part * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
            )
        if verb != "delete":
            hostlist, comment = values.get("nodes", found.hostlist), values.get("comment", found.comment)
            self.reservations[name] = found._replace(
                nodes=expand(hostlist), hostlist=hostlist, comment=comment
            )

    def booted(self, name: str) -> None:
        node = self.nodes[name]
        if "powering_up" in node.flags:
            node.flags -= {"powering_up", "not_responding", "powered_down"}
            node.since = self.clock()
            self.say(f"Node {name} now responding")

    def refuse(self, name: str) -> None:
        """Its VM has registered with too little memory."""
        node = self.nodes[name]
        if "powering_up" in node.flags:
            self.booted(name)
            self.requeue(name, "slurm")
            if "drain" not in node.flags:
                node.reason, node.reason_time = "Low RealMemory", self.clock() // 1
            node.flags |= {"drain", "invalid_reg"}
            self.say(f"drain_nodes: node {name} state set to DRAIN")

    def tick(self) -> None:
        now = self.clock()
        for name, one in list(self.reservations.items()):
            if one.purge and one.purge < now - self._made[name] - 30:
                del self.reservations[name]
        for job in self.in_order():
            self._advance(job, now)
        waking = [name for name, node in self.nodes.items() if self._power(name, node, now)]
        if waking:
            self.on_resume(waking)

    def usable(self, job: Job) -> Nodes:
        """The nodes that the job could have, were it not for the agent's reservations."""
        theirs = union(one.nodes for one in self.reservations.values() if not one.purge)
        nodes = self.partitions[job.partitions]
        return nodes & theirs if job.needs.reservations else nodes - theirs

    def excluded_for(self, job: Job) -> Nodes:
        its_own = self.reservations.get(job.needs.reservations)
        if its_own and its_own.flags & {"OVERLAP", "MAINT"}:
            return expand(job.needs.avoided)
        return union(one.nodes for one in self.reservations.values() if one.purge) | expand(job.needs.avoided)

    def available(self, nodes: Nodes) -> list[str]:
        """In the order in which Slurm would choose them."""
        busy = {"drain", "power_down", "powering_down"}
        free = [
            name
            for name, node in self.nodes.items()
            if name in nodes and not (node.down or node.job or node.flags & busy)
        ]
        return sorted(
            free,
            key=lambda name: (
                "powered_down" in self.nodes[name].flags,
                "powering_up" in self.nodes[name].flags,
            ),
        )

    def _advance(self, job: Job, now: float) -> None:
        if job.state == "PENDING" and 0 < job.eligible <= now and not job.held:
            chosen = self.available(self.usable(job) - self.excluded_for(job))[: job.size]
            if len(chosen) == job.size:
                self.on_allocate(job)
                self.jobs[job.id] = job._replace(
                    state="CONFIGURING", nodes=",".join(chosen), started=now // 1, reason="None"
                )
                for name in chosen:
                    self.nodes[name].job = job.id
                    self.nodes[name].flags |= {"power_down"} if self.exclusive else set()
                    self.nodes[name].asked_by = "slurm"
        elif job.state == "CONFIGURING" and not any(
            self.nodes[name].flags & {"powered_down", "powering_up"} for name in expand(job.nodes)
        ):
            self.jobs[job.id] = job._replace(
                state="RUNNING", started=now // 1, ended=now // 1 + self.run_times[job.id]
            )
            self.on_start(job)
        elif job.state == "RUNNING" and now >= job.ended:
            self._free(job)
            self.jobs[job.id] = job._replace(state="COMPLETED")
        elif job.state == "COMPLETED" and now - job.ended > 300:
            del self.jobs[job.id]

    def _power(self, name: str, node: Node, now: float) -> bool:
        """Slurm's power-saving thread. Returns whether the node is to be launched."""
        if not node.flags & {"powered_down", "powering_up", "powering_down"} and not node.down:
            node.flags.discard("not_responding")
        flags = node.flags
        if "powered_down" in flags and "powering_down" not in flags and ("power_up" in flags or node.job):
            self.recalled = self.recalled | {name} if "powering_up" in flags else self.recalled - {name}
            node.flags = flags - {"powered_down", "power_up"} | {"powering_up", "not_responding"}
            node.since = now
            return True
        if "powering_up" in flags and now - node.since > RESUME_TIMEOUT:
            self.say(
                f"node {name} not resumed by ResumeTimeout({RESUME_TIMEOUT}), setting DOWN and POWERED_DOWN"
            )
            self._undrain(name, "slurm")
            self.requeue(name, "slurm")
            node.down, node.flags = True, {"powered_down"}
            node.reason, node.reason_time = "ResumeTimeout reached", now // 1
            self.on_suspend(name)
            return False
        idle = (
            not flags & {"powered_down", "powering_down", "drain"}
            and not node.down
            and now - node.since > SUSPEND_TIME
        )
        if not node.job and not flags & {"powering_up", "powering_down"} and ("power_down" in flags or idle):
            self._undrain(name, node.asked_by if "power_down" in flags else "slurm")
            node.down, node.since = False, now
            node.flags = flags - {"power_down", "powered_down", "not_responding"} | {"powering_down"}
            self.on_suspend(name)
        elif "powering_down" in flags and now - node.since > SUSPEND_TIMEOUT:
            node.flags = flags - {"powering_down", "invalid_reg"} | {"powered_down"}
        return False
