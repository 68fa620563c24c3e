"""Slurm 24.11, as far as the agent can tell. A test runs the same commands on this and on the real one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from capacity_circuit.hostlist import expand, ordered
from capacity_circuit.loglines import Line
from circuit_agent.base.commands import CommandFailed
from circuit_agent.slurm.snapshot import Group, Job, Nodes, Reservation, Settings, Snapshot

REQUEUE_DELAY, SUSPEND_TIME, SUSPEND_TIMEOUT, RESUME_TIMEOUT = 121, 60, 120, 300
_YEAR = 365 * 86400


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
        self, partitions: Mapping[str, Nodes], clock: Callable[[], float], *, accounting: bool
    ) -> None:
        """With accounting, a node that is in service loses its reason."""
        self.partitions, self.clock, self.accounting = partitions, clock, accounting
        self.nodes = {name: Node() for name in sorted(frozenset().union(*partitions.values()))}
        self.jobs: dict[str, Job] = {}
        self.reservations: dict[str, Reservation] = {}
        self.log: list[Line] = []
        self.on_resume: Callable[[list[str]], None] = lambda nodes: None
        self.on_kill: Callable[[Job, str], None] = lambda job, by: None
        self.on_undrain: Callable[[str, str], None] = lambda node, by: None

    def say(self, message: str) -> None:
        last = self.log[-1].time if self.log else 0
        self.log.append(Line(max(self.clock(), last + 1e-4), message))

    def snapshot(self) -> Snapshot:
        alike = defaultdict(list)
        for name, node in self.nodes.items():
            alike[node.state, node.reason, node.reason_time].append(name)
        groups = [Group(frozenset(names), *key, "root", ",".join(names)) for key, names in alike.items()]
        return Snapshot(
            self.clock(),
            groups,
            self.partitions,
            list(self.jobs.values()),
            dict(self.reservations),
            Settings(),
        )

    def scontrol(self, by: str, verb: str, *terms: str) -> None:
        values = {key: value for key, _, value in (term.partition("=") for term in terms)}
        if "nodename" in values:
            reason = values.get("reason", "").removeprefix('"').removesuffix('"')
            refused = [
                name
                for name in ordered(expand(values["nodename"]))
                if not self._update(name, values.get("state", ""), reason, by)
            ]
            if refused:
                raise CommandFailed("Invalid node state specified")
        elif "jobid" in values:
            self._start_times(
                values["jobid"].split(","),
                self.clock() // 1 + int(values["starttime"].partition("+")[2] or 0),
            )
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
            self._requeue(name, by)
        if state == "down":
            node.down = True
        elif state == "drain":
            node.flags.add("drain")
        elif state.startswith("power_down") and "powering_down" not in node.flags:
            node.flags = node.flags - ({"powering_up"} if node.down else set()) | {"power_down"}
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
            node.flags = node.flags - {"powering_down"} | {"powered_down"}
        node.down = False
        node.reason = "" if self.accounting else node.reason
        self.say(f"update_node: node {name} state set to IDLE")
        return True

    def _undrain(self, name: str, by: str) -> None:
        if "drain" in self.nodes[name].flags:
            self.nodes[name].flags.discard("drain")
            self.on_undrain(name, by)

    def _requeue(self, name: str, by: str) -> None:
        if job := self.jobs.get(self.nodes[name].job):
            self.on_kill(job, by)
            self._free(job)
            now = self.clock() // 1
            self.jobs[job.id] = job._replace(
                state="PENDING",
                restarts=job.restarts + 1,
                submitted=now,
                eligible=now + REQUEUE_DELAY,
                nodes="",
                reason="BeginTime",
            )
            self.say(f"requeue job JobId={job.id} due to failure of node {name}")

    def _free(self, job: Job) -> None:
        for name in expand(job.nodes):
            self.nodes[name].job, self.nodes[name].since = "", self.clock()

    def _start_times(self, ids: Iterable[str], time: float) -> None:
        for job in [self.jobs[one] for one in ids]:
            if job.state != "PENDING":
                raise CommandFailed("Job is no longer pending execution")
            self.jobs[job.id] = job._replace(eligible=time)

    def _reserve(self, verb: str, values: dict[str, str]) -> None:
        name, now = values["reservationname"], self.clock() // 1
        if (name in self.reservations) == (verb == "create"):
            raise CommandFailed("Requested reservation is invalid")
        found = self.reservations.pop(name, Reservation(frozenset(), now, 0, now + _YEAR))
        if lease := (values.get("flags") or values.get("flags+", "")).partition("purge_comp=")[2]:
            parts = map(int, lease.replace("-", ":").split(":"))
            found = found._replace(
                purge=sum(part * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
            )
        if verb != "delete":
            nodes = expand(values["nodes"]) if "nodes" in values else found.nodes
            self.reservations[name] = found._replace(
                nodes=nodes, comment=values.get("comment", found.comment)
            )

    def booted(self, name: str) -> None:
        node = self.nodes[name]
        if "powering_up" in node.flags:
            node.flags -= {"powering_up", "not_responding", "powered_down"}
            node.since = self.clock()
            self.say(f"Node {name} now responding")

    def tick(self) -> None:
        now = self.clock()
        self.reservations = {
            name: one for name, one in self.reservations.items() if not 0 < one.purge < now - one.start - 30
        }
        for job in list(self.jobs.values()):
            self._advance(job, now)
        waking = [name for name, node in self.nodes.items() if self._power(name, node, now)]
        if waking:
            self.on_resume(waking)

    def _advance(self, job: Job, now: float) -> None:
        if job.state == "PENDING" and 0 < job.eligible <= now:
            reserved = frozenset().union(*(one.nodes for one in self.reservations.values()))
            busy = {"drain", "power_down", "powering_down"}
            free = [
                name for name, node in self.nodes.items() if not (node.down or node.job or node.flags & busy)
            ]
            free = [name for name in free if name in self.partitions[job.partitions] and name not in reserved]
            chosen = sorted(free, key=lambda name: "powered_down" in self.nodes[name].flags)[: job.size]
            if len(chosen) == job.size:
                self.jobs[job.id] = job._replace(
                    state="CONFIGURING", nodes=",".join(chosen), started=now // 1, reason="None"
                )
                for name in chosen:
                    self.nodes[name].job = job.id
        elif job.state == "CONFIGURING" and not any(
            self.nodes[name].flags & {"powered_down", "powering_up"} for name in expand(job.nodes)
        ):
            self.jobs[job.id] = job._replace(state="RUNNING", started=now // 1, ended=now // 1 + 40)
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
            node.flags = flags - {"powered_down", "power_up"} | {"powering_up", "not_responding"}
            node.since = now
            return True
        if "powering_up" in flags and now - node.since > RESUME_TIMEOUT:
            self.say(
                f"node {name} not resumed by ResumeTimeout({RESUME_TIMEOUT}), setting DOWN and POWERED_DOWN"
            )
            self._undrain(name, "slurm")
            self._requeue(name, "slurm")
            node.down, node.flags = True, {"powered_down"}
            node.reason, node.reason_time = "ResumeTimeout reached", now // 1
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
        elif "powering_down" in flags and now - node.since > SUSPEND_TIMEOUT:
            node.flags = flags - {"powering_down"} | {"powered_down"}
        return False
