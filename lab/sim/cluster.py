"""One simulated cluster: Slurm, Cluster Toolkit, and its users and administrators."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from capacity_circuit.hostlist import expand
from circuit_agent.base.commands import CommandFailed
from circuit_agent.config import Config
from circuit_agent.slurm.snapshot import Job, Needs, Nodes, Reservation
from lab.sim.compute import Compute
from lab.sim.hook import Hook
from lab.sim.promises import ADMIN, Referee
from lab.sim.scenario import EXTRA, NEW_ZONE, NODES, OTHER_ZONE, TIME_LIMIT, Arrival, ClusterScenario
from lab.sim.slurm import SimulatedSlurm
from lab.sim.toolkit import Toolkit

LEASE = 200


def _partitions(a: Nodes, b: Nodes, scenario: ClusterScenario) -> dict[str, Nodes]:
    return {"only-a": a, "only-b": b} if scenario.one_nodeset_each else {"both": a | b, "only-a": a}


class Cluster:
    def __init__(self, scenario: ClusterScenario, compute: Compute, cleanup: ExitStack) -> None:
        self.scenario, self.compute, self.fate = scenario, compute, compute.fate
        name, self.skew = scenario.name, scenario.skew
        tables: dict[str, dict[str, Any]] = {
            key: {
                "nodes": f"{name}-{key}-[0-{NODES - 1}]",
                "machine_type": "g2-1",
                "zones": zones,
                "placement": True,
            }
            for key, zones in compute.scenario.zones.items()
        }
        settings = {"lease": LEASE, "probe": scenario.probe, "cloud": {"project": "p", "topic": "t"}}
        if scenario.budget:
            settings |= {
                "budget": {"per_month": scenario.budget, "accounts": scenario.account_budgets},
                "prices": {"g2-1": 1 + EXTRA, "g2-1 spot": 1},
            }
        if scenario.alternatives:
            tables["a"] |= {"spot": True, "alternatives": scenario.alternatives, "accelerators": "gpu:1"}
        if scenario.hooked:
            folder = Path(cleanup.enter_context(TemporaryDirectory()))
            (folder / "config.yaml").write_text(f"{{slurm_cluster_name: {name}, nodeset: {{}}}}")
            os.utime(folder / "config.yaml", (0, 0))
            settings |= {"state_dir": folder, "toolkit_config": folder / "config.yaml"}
        self.config = Config.model_validate({"cluster": name, "nodesets": tables, **settings})
        a, b = (nodeset.names for nodeset in self.config.nodesets.values())
        self.slurm = SimulatedSlurm(
            _partitions(a, b, scenario),
            self.clock,
            accounting=scenario.accounting,
            exclusive=scenario.exclusive,
        )
        self.slurm.on_start = self._started
        if scenario.reservation_flags:
            nodes, flags = expand(f"{name}-a-[0-1]"), frozenset([scenario.reservation_flags])
            self.slurm.reservations["team"] = Reservation(nodes, 1, end=2 * self.clock(), flags=flags)
        self.toolkit = Toolkit(scenario, self.config.nodesets, self.slurm, compute)
        self.referee = Referee(scenario, self.config, self.slurm, compute)
        self.hook = Hook(self.toolkit) if scenario.hooked else None
        if self.hook:
            cleanup.callback(self.hook.kill_all)
            self.hook.on_kill = self.referee.order.script_killed
            self.referee.stepped_aside, self.referee.answer_lost = (
                self.hook.stepped_aside,
                self.hook.answer_lost,
            )
        for time in scenario.preemptions:
            self.fate.after(time, self._preempt)
        for time in scenario.edits:
            self.fate.after(time, self._edit_config)
        if scenario.redeploy is not None:
            self.fate.after(scenario.redeploy, self._redeploy)
        self.waits: dict[str, float] = {}  # By job, from its arrival to its last start.
        self._arrived: dict[str, float] = {}
        for arrival in scenario.arrivals:
            self.fate.after(arrival.time, partial(self.submit, arrival))
        for drain in scenario.drains:
            self.fate.after(drain.time, partial(self.drain, drain.node, drain.lasts))
        if scenario.clock_step:
            self.fate.after(scenario.clock_step[0], partial(self._step_clock, scenario.clock_step[1]))

    def clock(self) -> float:
        return self.fate.now + self.skew

    def _step_clock(self, seconds: float) -> None:
        self.skew += seconds
        self.referee.clock_stepped(seconds)

    def _preempt(self) -> None:
        running = {
            node for job in self.slurm.jobs.values() if job.state == "RUNNING" for node in expand(job.nodes)
        }
        for node in sorted(running & self.config.nodesets["a"].names)[:1]:
            if not (vm := self.compute.vms[node]).dearer and node not in self.referee.drains:
                vm.preempted = True
                self.fate.tally["preemptions"] += 1

    def _edit_config(self) -> None:
        """Neither change may give the alternatives' VMs a second `max_nodes`."""
        old = self.config.nodesets["a"]
        moved = [
            one.model_copy(update={"zones": () if one.zones else (OTHER_ZONE,)}) if one.spot is False else one
            for one in old.alternatives
        ]
        nodesets = self.config.nodesets | {
            "a": old.model_copy(update={"alternatives": tuple(reversed(moved))})
        }
        self.config = self.config.model_copy(update={"nodesets": nodesets})

    def _redeploy(self) -> None:
        """The Toolkit's scripts, and through its config the agent, learn of it at the same moment."""
        moved = type(self.config.nodesets["a"]).model_validate(
            self.config.nodesets["a"].model_dump(exclude_unset=True) | {"zones": [NEW_ZONE]}
        )
        self.config = self.config.model_copy(update={"nodesets": self.config.nodesets | {"a": moved}})
        self.toolkit.nodesets = self.config.nodesets
        self.referee.redeployed(self.config)
        if self.config.toolkit_config:
            os.utime(self.config.toolkit_config, (self.clock(), self.clock()))
        self.fate.tally["redeploys"] += 1

    def _hold(self, job: str, lasts: float) -> None:
        if (found := self.slurm.jobs.get(job)) and found.state in ("PENDING", "CONFIGURING"):
            self.slurm.jobs[job] = found._replace(reason="JobHeldUser")
            self.referee.order.held(job)
            self.fate.tally["holds"] += 1
            self.fate.after(lasts, partial(self._release, job))

    def _release(self, job: str) -> None:
        if found := self.slurm.jobs.get(job):
            self.slurm.jobs[job] = found._replace(reason="None")
            self.slurm.say(f"_update_job: setting begin, as JobId={job} is released")

    def submit(self, arrival: Arrival) -> str:
        job, now = str(len(self._arrived) + 1), self.clock() // 1
        needs = Needs(
            reservations=arrival.reservation,
            time_limit=TIME_LIMIT,
            wish=arrival.wish,
            account=arrival.account,
        )
        self.slurm.jobs[job] = Job(
            job, "PENDING", arrival.partition, arrival.size, 0, now, now, reason="None", needs=needs
        )._replace(batch=arrival.sort != "srun", requeues=arrival.sort == "batch")
        self.referee.submitted(self.slurm.jobs[job])
        self.slurm.run_times[job], self._arrived[job] = arrival.runs_for // 1, self.fate.now
        self.slurm.priorities[job] = arrival.priority
        if arrival.hold:
            self.fate.after(arrival.hold[0], partial(self._hold, job, arrival.hold[1]))
        self.slurm.say("_slurm_rpc_submit_batch_job")
        self.fate.after(arrival.patience, partial(self._lose_patience, job))
        return job

    def _lose_patience(self, job: str) -> None:
        if (
            any(one.run_for and job in one.jobs for one in self.compute.under_way)
            and self.slurm.jobs[job].nodes
        ):
            self.slurm.requeue(min(expand(self.slurm.jobs[job].nodes)), ADMIN)
            self.fate.tally["queued jobs cancelled"] += 1

    def _started(self, job: Job) -> None:
        self.referee.started(job)
        self.waits[job.id] = self.fate.now - self._arrived[job.id]
        for node in expand(job.nodes):
            self.compute.vms[node].used = True

    def drain(self, node: str, lasts: float) -> None:
        reason = f"fault {self.fate.draw.randrange(10**6)}."
        self.slurm.scontrol(ADMIN, "update", f"nodename={node}", "state=drain", f"reason={reason}")
        self.referee.drained(node, reason)
        self.fate.after(lasts, partial(self.resume, node))

    def resume(self, node: str) -> None:
        """If it is still out on an administrator's word."""
        found = self.slurm.nodes[node]
        if {"drain", "invalid_reg"} <= found.flags and "powering_down" not in found.flags:
            self.slurm.scontrol(
                ADMIN, "update", f"nodename={node}", "state=power_down"
            )  # It cannot be resumed.
        elif "drain" in found.flags or (found.down and found.reason.startswith("fault")):
            with suppress(CommandFailed):
                self.slurm.scontrol(ADMIN, "update", f"nodename={node}", "state=resume")
            self.referee.withdrawn(node)
            self.referee.resumed_too_soon.update([node] * ("powering_up" in found.flags))

    def unsettled(self) -> str:
        if len(self._arrived) < len(self.scenario.arrivals):
            return "jobs are still to come"
        if jobs := [job.id for job in self.slurm.jobs.values() if job.state != "COMPLETED"]:
            return f"{self.scenario.name}: job {jobs[0]} has not completed"
        if nodes := [name for name, node in self.slurm.nodes.items() if node.down or "drain" in node.flags]:
            return f"{nodes[0]} is out of service"
        return ""
