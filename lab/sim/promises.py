"""The promises, as one cluster's referee sees them. It knows the truth, and nothing of the agent's state."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf

from capacity_circuit.classify import is_shortage
from capacity_circuit.hostlist import expand
from capacity_circuit.model import Nodeset
from circuit_agent.config import Config
from circuit_agent.slurm.snapshot import Job, Wish, union
from lab.sim.compute import QUOTA, Compute, Launch
from lab.sim.fate import Broken
from lab.sim.order import Order
from lab.sim.scenario import EXTRA, PLENTY, ClusterScenario
from lab.sim.slurm import REQUEUE_DELAY, RESUME_TIMEOUT, SimulatedSlurm
from lab.sim.toolkit import JOB_DELAY, PREEMPTION

AGENT, ADMIN = "agent", "admin"
SEEN_WITHIN = 30
OUTLIVES_ITS_JOB = 60
PROBE_WITHIN = 120
UNANSWERED_PROBE_WITHIN = 190
SILENT_PROBE_WITHIN = 700


class Referee:
    def __init__(
        self, scenario: ClusterScenario, config: Config, slurm: SimulatedSlurm, compute: Compute
    ) -> None:
        self.scenario, self.config, self.slurm, self.compute = scenario, config, slurm, compute
        self.fate = compute.fate
        self.bounces, self.acting = 0, False  # Whether there is an agent.
        self.drains: dict[str, str] = {}  # What administrators have asked for, and nobody else has undone.
        self.unseen: set[str] = set()  # Drained since the agent's last read.
        self._owed: dict[
            str, int
        ] = {}  # Drains that the agent undid unknowingly, and its whole passes since.
        self._raced: set[str] = set()
        self._renewed = 0.0
        self._wanted: dict[str, float] = {}  # By partition.
        self._clock_error = abs(scenario.skew)
        # Google's evidence is dated by Google's clock, so promise 9 needs the controller's to agree with it.
        self._out_of_step = bool(scenario.clock_step) and not scenario.cut_off
        # By nodeset: when its last launch failed, when a VM of its pool was last created, and since when a
        # job has been shut out of it with no launch.
        self._failed: dict[str, float] = {}
        self._created: dict[str, float] = {}
        self._shut: dict[str, float] = {}
        # By job and nodeset.
        self._bounced: dict[tuple[str, str], float] = {}
        self._tried_early: set[tuple[str, str]] = set()
        self._refused_size: dict[str, int] = {}
        self.stepped_aside: set[str] = set()  # Nodes that were last launched with no agent to obey.
        self.answer_lost: dict[str, float] = {}
        self.arrived: dict[str, float] = {}  # By job.
        self._as_submitted: dict[str, Job] = {}
        self._interrupted = -inf
        self._jobless: dict[str, float] = {}
        self._spent, self._metered = defaultdict[str, float](float), self.fate.now  # By account.
        self.resumed_too_soon: set[str] = (
            set()
        )  # By an administrator. Slurm then waits for a VM that nobody asked for.
        self._wrongly_answered: dict[str, float] = {}  # By node.
        self._first_failure = inf
        self._taken: dict[str, float] = {}  # By node, when its job was last ended from outside.
        self.order = Order(slurm, compute, self.broken)
        self._redeployed = -inf
        self._startable_since: dict[str, float] = {}  # By job.
        self._seen_in_time: set[str] = set()  # Jobs that the agent had seen before they got their nodes.
        slurm.on_allocate = self._allocated
        compute.on_request.append(self._requested)
        slurm.on_kill, slurm.on_undrain, slurm.on_requeue = self._killed, self._undrained, self._requeued
        compute.watchers.append(self._answered)

    def broken(self, promise: int, what: str) -> Broken:
        return self.fate.broken(promise, f"{self.scenario.name}: {what}")

    def submitted(self, job: Job) -> None:
        self.arrived[job.id], self._as_submitted[job.id] = self.fate.now, job

    def configured(self, config: Config) -> None:
        self.config, self.acting = config, True
        if self.scenario.hooked:
            self.order.disturbed()

    def redeployed(self, config: Config) -> None:
        self.config = config
        self._redeployed = self.fate.now
        self._failed.clear()

    def _requested(self, launch: Launch) -> None:
        """Promise 10."""
        if launch.cluster is not self.scenario:
            return
        self.order.requested([self.slurm.jobs[job] for job in launch.jobs if job])
        # A script that had begun may yet send what it had built.
        # After a step of the clock, the time of the Toolkit's config no longer tells the agent of a redeploy.
        if self.fate.now - self._redeployed < (
            inf if self._redeployed > 0 and self.scenario.clock_step else 20
        ):
            return
        own = self.config.nodesets[launch.nodeset.name]
        if launch.zone in own.zones and not launch.dearer:
            return
        listed = [
            one
            for one in own.alternatives
            if launch.zone in (one.zones or own.zones)
            and launch.dearer == (one.spot is False or one.flex_start)
            and bool(launch.run_for) == one.flex_start
        ]
        if not listed:
            raise self.broken(10, f"{launch.nodes[0]} was launched in a way that is not listed")
        if "" in launch.jobs and any(self.fate.now - self._taken.get(one, -inf) < 10 for one in launch.nodes):
            return  # The agent cannot know yet that the job has gone.
        denied = max(self._first_failure, min(self.arrived.get(job, inf) for job in launch.jobs))
        if listed[0].after and self.fate.now < denied + listed[0].after - 2:
            raise self.broken(10, f"{launch.nodes[0]} was launched on an alternative too soon")
        for job in (self.slurm.jobs[one] for one in launch.jobs if one):
            if (
                job.needs.wish < (Wish.ANY if launch.dearer else Wish.ZONES)
                and job.started < self.slurm.clock() - 10
            ):
                raise self.broken(10, f"{launch.nodes[0]} was launched in a way that job {job.id} refuses")
        if launch.dearer and "" in launch.jobs:
            raise self.broken(10, f"{launch.nodes[0]} was launched at a higher price for no job")
        asked = [
            node for one in self.compute.under_way if one.dearer and not one.run_for for node in one.nodes
        ]
        held = [node for node, vm in self.compute.vms.items() if vm.dearer and not (vm.stopping or vm.ends)]
        if launch.dearer and len(asked + held) > (listed[0].max_nodes or inf):
            raise self.broken(10, f"{', '.join(asked + held)} are more than max_nodes")

    def started(self, job: Job) -> None:
        nodes = expand(job.nodes)
        if not nodes <= self.compute.vms.keys():
            raise self.broken(1, f"job {job.id} has started on a node whose VM was deleted")
        in_a = nodes <= self.config.nodesets["a"].names and nodes.isdisjoint(self.stepped_aside)
        in_a &= self._redeployed < 0  # VMs that were up in the old zone stay in use.
        if self.scenario.alternatives and in_a and len({self.compute.vms[node].zone for node in nodes}) > 1:
            raise self.broken(10, f"job {job.id} has VMs in two zones")
        self._check_consent(job)
        ends = min(self.compute.vms[node].ends or inf for node in nodes)
        if ends < self.fate.now + job.needs.time_limit and not self._was_interrupted(60):
            raise self.broken(1, f"job {job.id} has started on a VM that will end under it")
        if job.requeues and not self._as_submitted[job.id].requeues and not self._was_interrupted(30):
            raise self.broken(11, f"job {job.id} was left so that it could run twice")

    def _check_consent(self, job: Job) -> None:
        """Promise 10. A job that has only just been let go can take a VM that is up before the agent has seen it."""
        more_expensive = any(self.compute.vms[node].dearer for node in expand(job.nodes))
        if more_expensive and job.needs.wish < Wish.ANY and job.id in self._seen_in_time:
            raise self.broken(10, f"job {job.id} has started on a VM that it refuses")

    def _allocated(self, job: Job) -> None:
        self.order.allocated(job)
        since = max(self._startable_since.get(job.id, inf), self.order.undisturbed_since)
        if self.fate.now - since > SEEN_WITHIN and not job.needs.reservations:
            self._seen_in_time.add(job.id)
        else:
            self._seen_in_time.discard(job.id)

    def _was_interrupted(self, within: float) -> bool:
        return self.fate.now - self._interrupted < within

    def _ended(self, job: Job, node: str) -> None:
        """Promise 11. A VM that never registers, or an answer that makes no sense, is not a lack of capacity."""
        nodes, now = expand(job.nodes), self.fate.now
        wrong = any(now - self._wrongly_answered.get(one, -inf) < RESUME_TIMEOUT for one in nodes)
        unobeyed = self._was_interrupted(60) or not nodes.isdisjoint(self.stepped_aside)
        drained = not nodes.isdisjoint({*self.drains, *self.resumed_too_soon})
        if not (wrong or unobeyed or drained or node in self.compute.vms or self.scenario.clock_step):
            raise self.broken(11, f"job {job.id} met the failure of {node}")

    def delivered(self, argv: Sequence[str]) -> None:
        """The agent may set a node DOWN only to pass on a failure that was held back from it."""
        for node in expand(argv[2].removeprefix("nodename=")) - self.unseen:
            if "powering_up" not in self.slurm.nodes[node].flags or not self.scenario.hooked:
                raise self.broken(1, f"{node} was set DOWN, and was not waiting for a VM")

    def _answered(self, launch: Launch) -> None:
        name = launch.nodeset.name
        if launch.error:  # A job that another nodeset has failed has been without its nodes since then.
            self._first_failure = min(self._first_failure, self.fate.now)
        if launch.error and not is_shortage(launch.error):
            self._wrongly_answered |= dict.fromkeys(launch.nodes, self.fate.now)
        self._shut.pop(name, None)
        if launch.cluster is self.scenario and QUOTA in launch.error:
            self._shut.clear()  # Its nodesets share that.
        if (
            launch.cluster is self.scenario
            and is_shortage(launch.error)
            and launch.hooked
            and launch.least > 1
        ):
            self._refused(name, launch.least)  # Its job may wait, and then no bounce shows it.
        if launch.created:
            self._created[name] = self.fate.now
        if launch.cluster is self.scenario and not self.config.nodesets[name].alternatives:
            # The agent hears of a launch through its script, and only a shortage opens a circuit at once.
            heard = is_shortage(launch.error) and not (launch.hooked and launch.unheard())
            heard &= self.compute.vms.keys().isdisjoint(launch.nodes)  # Or a later launch has overtaken it.
            heard &= launch.zone in self.config.nodesets[name].zones
            self._failed[name] = self.fate.now + launch.hooked * 4 if heard else -inf

    def _refused(self, nodeset: str, size: int) -> None:
        self._refused_size[nodeset] = min(size, self._refused_size.get(nodeset, size))

    def _requeued(self, job: Job) -> None:
        """By the agent."""
        if job.state == "RUNNING":
            raise self.broken(1, f"job {job.id} was requeued after it had begun")
        self.bounces += 1
        self.order.requeued(job)
        self.fate.tally["jobs put back in the queue"] += 1
        for name in {node.split("-")[1] for node in expand(job.nodes) if job.size > 1}:
            self._refused(name, job.size)

    def _killed(self, job: Job, node: str, by: str) -> None:
        if by == PREEMPTION:  # A job that is due an on-demand VM has waited for one since then.
            self._first_failure = min(self._first_failure, self.fate.now)
        if by == AGENT:
            raise self.broken(1, f"job {job.id} was killed")
        if by in (ADMIN, PREEMPTION):
            self._taken |= dict.fromkeys(expand(job.nodes), self.fate.now)
        if by in (AGENT, ADMIN, PREEMPTION):
            return
        self.bounces += 1
        if self.acting and self.scenario.hooked:
            self._ended(job, node)
        name, now = node.split("-")[1], self.fate.now
        for its in {one.split("-")[1] for one in expand(job.nodes) if job.size > 1}:
            self._refused(its, job.size)
        last = self._bounced.get((job.id, name), -inf)
        self._bounced[job.id, name] = now
        if (
            now - last < (JOB_DELAY if self.scenario.later_toolkit else REQUEUE_DELAY)
            and not self._out_of_step
        ):
            # The job was let in for an alternative, and the agent died before the launch could be sent there.
            unobeyed = node in self.stepped_aside and bool(self.config.nodesets[name].alternatives)
            had_hope = self._created.get(name, 0) > last or unobeyed
            if not had_hope or (job.id, name) in self._tried_early:
                raise self.broken(9, f"job {job.id} bounced off {name} twice in {now - last:.0f} s")
            self._tried_early.add((job.id, name))
            self.fate.tally["early tries that failed"] += 1

    def _undrained(self, node: str, by: str) -> None:
        if by != AGENT or node not in self.drains:
            self.withdrawn(node)
        elif node in self._raced or node in self.unseen:
            self._owed[node] = 0
        else:
            raise self.broken(2, f"the drain of {node} was cleared")

    def drained(self, node: str, reason: str) -> None:
        self.drains[node] = reason
        self.unseen.add(node)
        if "power_down" in self.slurm.nodes[node].flags:
            self._raced.add(node)

    def withdrawn(self, node: str) -> None:
        self.drains.pop(node, None)
        self._owed.pop(node, None)
        self._raced.discard(node)

    def clock_stepped(self, seconds: float) -> None:
        """Slurm's own delays and timers move with the clock."""
        self._bounced.clear()
        self._shut.clear()
        self._failed.clear()
        self._clock_error += abs(seconds)
        self.order.clock_stepped()

    def interrupted(self) -> None:
        """The agent is dead."""
        self._interrupted = self.fate.now
        self.refused()

    def refused(self) -> None:
        """Slurm has refused the agent a command. That can put off a probe, and excuses nothing else."""
        self._shut.clear()
        if self.scenario.hooked:
            self.order.disturbed()

    def command(self, argv: Sequence[str]) -> None:
        """One of the agent's, just before it runs."""
        if argv[1] not in ("create", "update", "delete", "notify", "requeue"):
            raise self.broken(3, f"it ran {' '.join(argv)}")
        values = {key: value for key, _, value in (term.partition("=") for term in argv)}
        if "reservationname" in values:
            self._renewed = self.fate.now
        for node in expand(values.get("nodename", "")):
            self._raced |= {node} & self.unseen
            if node in self.drains and node not in self.unseen:
                if values.get("state") == "power_up":
                    raise self.broken(2, f"{node} was drained, and was powered up")
                if not values.get("reason", f'"{self.drains[node]}').startswith(f'"{self.drains[node]}'):
                    raise self.broken(2, f"the reason of {node} was hidden")
            if values.get("state") == "resume" and node in self.compute.vms:
                raise self.broken(9, f"{node} was freed while it had a VM")
            homes = [name for name, nodes in self.slurm.partitions.items() if node in nodes]
            last_wanted = max(self._wanted.get(name, 0) for name in homes)
            if values.get("state") == "power_up" and self.fate.now - last_wanted > 330 + self._clock_error:
                raise self.broken(8, f"{node} was launched with no job in sight")

    def passed(self, *, alone: bool) -> None:
        """After a whole pass. With the cloud, another's success could answer a failure."""
        reserved = union(one.nodes for one in self.slurm.reservations.values())
        for name, time in self._failed.items():
            # A script can be killed between Google's answer and its next message.
            lost = self.answer_lost.get(name, -inf) >= time - 4
            if alone and 0 <= self.fate.now - time < 15 and self.scenario.has_logs and not lost:
                for node in self.config.nodesets[name].names - reserved:
                    if self.slurm.nodes[node].state == {"idle", "cloud", "powered_down"}:
                        raise self.broken(7, f"{node} is not excluded, though its sibling has just failed")
        for node in list(self._owed):
            found = self.slurm.nodes[node]
            booting_for_a_job = found.job and found.flags & {"powering_up", "powered_down"}
            self._owed[node] = 0 if booting_for_a_job else self._owed[node] + 1
            if "drain" in self.slurm.nodes[node].flags:
                del self._owed[node]
            elif self._owed[node] > 2:
                raise self.broken(2, f"the drain of {node} was lost in the race, and not put back")

    def step(self) -> None:
        now, clock = self.fate.now, self.slurm.clock()
        self._check_budgets()
        self._check_flex_start()
        self.order.step(self.resumed_too_soon)
        self._startable_since = {
            job.id: self._startable_since.get(job.id, now)
            for job in self.slurm.jobs.values()
            if job.queued and not job.held
        }
        for job in self.slurm.jobs.values():
            if job.state != "COMPLETED":
                self._wanted[job.partitions] = now
        if not any(one.purge for one in self.slurm.reservations.values()):
            self._shut.clear()
            return
        if now - self._renewed > self.config.lease + 60 + self._clock_error:
            raise self.broken(4, "an exclusion has outlived its lease")
        waiting = [
            job
            for job in self.slurm.jobs.values()
            if job.state == "PENDING" and job.eligible <= clock and not job.held
        ]
        for name, nodeset in self.config.nodesets.items():
            one_pool = (
                self.config.nodesets if self.scenario.quota < PLENTY else [name]
            )  # They share the quota.
            if not any(self._shut_out(job, nodeset) for job in waiting) or any(
                map(self._launching, one_pool)
            ):
                self._shut.pop(name, None)
            elif now - self._shut.setdefault(name, now) > self._probe_within(name):
                raise self.broken(
                    9, f"a job has waited for {name} for {now - self._shut[name]:.0f} s with no probe"
                )

    def _check_budgets(self) -> None:
        """Promise 10. While the agent is dead it bounds nothing, and does not claim to."""
        each, self._metered = (self.fate.now - self._metered) * EXTRA / 3600, self.fate.now
        for node, vm in () if self._was_interrupted(10) else self.compute.vms.items():
            if vm.dearer:
                job = self.slurm.jobs.get(self.slurm.nodes[node].job) if node in self.slurm.nodes else None
                self._spent[job.needs.account if job else ""] += each
        if self.acting and (total := sum(self._spent.values())) > (self.scenario.budget or inf):
            raise self.broken(10, f"{total:.0f} dollars are beyond the budget")
        for account, budget in self.scenario.account_budgets.items():
            if self.acting and self._spent[account] > budget:
                raise self.broken(
                    10, f"{self._spent[account]:.0f} dollars are beyond the budget of account {account}"
                )

    def _check_flex_start(self) -> None:
        """Promise 8: no request or VM outlives its job for long."""
        now, compute = self.fate.now, self.compute
        nodes = [node for one in compute.under_way if one.run_for for node in one.nodes]
        nodes += [node for node, vm in compute.vms.items() if vm.ends and not vm.stopping]
        jobless = [node for node in nodes if not self.slurm.nodes[node].job and node not in self.drains]
        self._jobless = {
            node: self._jobless.get(node, now) for node in jobless if not self._was_interrupted(10)
        }
        for node, since in self._jobless.items():
            if now - since > OUTLIVES_ITS_JOB:
                raise self.broken(
                    8, f"the flex-start request or VM of {node} has had no job for {now - since:.0f} s"
                )

    def _shut_out(self, job: Job, nodeset: Nodeset) -> bool:
        """Whether only the agent keeps the job from this nodeset. A launch as large as a refused one waits longer."""
        nodes = self.slurm.available(self.slurm.usable(job) & nodeset.names)
        too_large = job.size >= self._refused_size.get(nodeset.name, inf)
        return len(nodes) >= job.size > len(set(nodes) - self.slurm.excluded_for(job)) and not too_large

    def _launching(self, name: str) -> bool:
        """Slurm can take a node with no VM to be booting: when its name was taken, or someone resumed it too soon."""
        states = {node: self.slurm.nodes[node].state for node in self.config.nodesets[name].names}
        booting = any(
            "powering_up" in state
            and (node in self.compute.vms or not ("down" in state or self._unanswered(name)))
            for node, state in states.items()
        )
        return booting or any(launch.nodeset.name == name for launch in self.compute.under_way)

    def _unanswered(self, name: str) -> bool:
        return self.fate.now - self.answer_lost.get(name, -inf) < 2 * UNANSWERED_PROBE_WITHIN

    def _probe_within(self, name: str) -> float:
        if self.config.probe == "job" or self._out_of_step:
            return inf
        if self._unanswered(name):
            # The agent takes a node that was resumed as it booted for a new launch, once it has stayed so for a while.
            return UNANSWERED_PROBE_WITHIN + (SEEN_WITHIN if self.resumed_too_soon else 0)
        was_silent = name == "a" and self.scenario.silent_until
        return SILENT_PROBE_WITHIN if was_silent else PROBE_WITHIN
