"""The real resume program, in the simulation. It has real files, and simulated scripts that write them."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from capacity_circuit.hostlist import expand, fold
from capacity_circuit.model import Nodeset
from circuit_agent.resume import launch as program
from circuit_agent.resume.folder import Folder
from circuit_agent.resume.record import Record
from circuit_agent.resume.scripts import Scripts
from lab.sim.compute import Launch
from lab.sim.toolkit import JOB_DELAY, TOOLKIT, Toolkit


class ResumeProgram:
    def __init__(self, toolkit: Toolkit, state_dir: Path) -> None:
        self.toolkit, self.slurm, self.compute = toolkit, toolkit.slurm, toolkit.compute
        self.fate, self.folder = toolkit.fate, Folder(state_dir)
        self.running: list[program.Launch] = []
        self.stepped_aside: set[str] = set()  # Nodes whose latest launch was the Toolkit's alone.
        self.answer_lost: dict[
            str, float
        ] = {}  # By nodeset, when a launch last ended with nobody to hear it.
        self._unanswered: dict[Path, int] = {}
        self._calls = 0
        self.slurm.on_resume = self._call

    def _call(self, nodes: list[str]) -> None:
        orders = self.folder.orders(self.slurm.clock()) if self.folder.agent_lives() else None
        if orders is None:
            self._step_aside(nodes)
            return
        self.stepped_aside.difference_update(nodes)
        jobs = [
            {"job_id": job.id, "nodes_alloc": job.nodes}
            for job in self.slurm.jobs.values()
            if job.state == "CONFIGURING"
        ]
        for name, its in orders.nodesets.items():
            if some := expand(its.nodes).intersection(nodes):
                self._calls += 1
                record = Record(
                    f"{name}.{self._calls}", name, self.slurm.clock(), program.requests(some, jobs)
                )
                self.running.append(program.Launch(record, its, self.folder, cast(Scripts, self), self._run))
        self.step()

    def _step_aside(self, nodes: list[str]) -> None:
        self.stepped_aside.update(nodes)
        self.toolkit.resume(nodes)

    def step(self) -> None:
        for one in list(self.running):
            more = one.step(self.slurm.clock())
            self._step_aside(one.handed_over)
            one.handed_over = []
            if not more or self.fate.chance(0.005, "resume programs killed"):
                self.end(one)

    def end(self, one: program.Launch) -> None:
        self.running.remove(one)
        one.close()

    def end_all(self) -> None:
        while self.running:
            self.end(self.running[0])

    # Slurm's commands

    def _run(self, tool: str, *arguments: str) -> str:
        if tool == "sinfo":
            return "".join(
                f"{node}|{'+'.join(self.slurm.nodes[node].state)}|\n" for node in expand(arguments[2])
            )
        if tool == "squeue":
            jobs = {self.slurm.nodes[node].job for node in expand(arguments[4])} - {""}
            return "".join(f"{job}|{job}|1|1|{self.slurm.jobs[job].nodes}|\n" for job in sorted(jobs))
        if arguments[0] == "update":
            self.slurm.scontrol(TOOLKIT, *arguments)
        return ""

    # The Toolkit's scripts

    def launch(self, run: Path, nodes: Collection[str], changes: Mapping[str, Any], *_: object) -> None:
        run.mkdir()
        (run / "resume.log").touch()
        launches, (change,) = self.toolkit.launches(list(nodes)), changes.values()
        self._unanswered[run] = len(launches)
        for one in launches:
            zones = change.get("zone_policy_allow", one.nodeset.zones)
            one.nodeset = Nodeset.model_validate(one.nodeset.model_dump() | {"zones": zones})
            one.dearer = "instance_properties" in change
            one.for_jobs = all(self.slurm.nodes[node].job for node in one.nodes)
            self.compute.launch(one, partial(self._answer, run))

    def _answer(self, run: Path, one: Launch) -> None:
        self.toolkit.boot(one)
        self._unanswered[run] -= 1
        if not any(run.parent.name == alive.record.id for alive in self.running):
            self.answer_lost[one.nodeset.name] = self.fate.now  # The script was killed with the program.
            return
        failed = [node for node in one.nodes if node not in one.created]
        calls, said = [], f"created {len(one.nodes)} instances: nodes={fold(one.nodes)}"
        if failed:
            said, down = (
                f"Marking nodes {fold(failed)} as DOWN, reason: GCP Error: {one.error}",
                f"nodename={fold(failed)}",
            )
            jobs = sorted({self.slurm.nodes[node].job for node in failed} - {""})
            calls = [["update", f"jobid={job}", f"admincomment=GCP Error: {one.error}"] for job in jobs]
            if self.toolkit.scenario.later_toolkit:
                calls += [
                    ["update", down, "state=down", "reason=Force clear booting state"],
                    ["update", down, "state=power_down"],
                ]
                calls += [["update", f"jobid={job}", f"starttime=now+{JOB_DELAY}"] for job in jobs]
            else:
                calls.append(["update", down, "state=down", f"reason=GCP Error: {one.error}"])
        with (run / "resume.log").open("a") as log, (run / "calls").open("a") as held:
            log.write(f"2027-01-15 08:00:00,000 INFO: {said}\n")
            held.writelines(f"{word}\0" for call in calls for word in (len(call), *call))

    def delete(self, run: Path, nodes: Collection[str], _: object) -> None:
        run.mkdir()
        (run / "suspend.log").write_text("" if self.compute.vms.keys() & nodes else "No instances to delete")
        self._unanswered[run] = 0
        for node in nodes:
            self.compute.delete(node)

    def exit_code(self, run: Path) -> int | None:
        return None if self._unanswered[run] else 0

    def say(self, text: str) -> None:
        self.slurm.say(f"(the resume program) {text}")
