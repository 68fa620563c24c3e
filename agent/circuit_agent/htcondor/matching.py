"""Which fallbacks HTCondor does not start a job on.

It is asked whether the job matches the fallback's VMs. A match is not the whole story (there are concurrency limits
and quotas, for instance), so a moved job that sits beside an empty VM counts as refused too, for a while.
Nothing here is stored: after a restart, the agent learns it again from the next VM that it sees.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from capacity_circuit.errors import Problem
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.htcondor.packing import how_many
from circuit_agent.htcondor.reading import MEASURED
from circuit_agent.htcondor.snapshot import IdleJob, JobId, PoolSnapshot

RECHECK = 600  # Seconds after which a question is asked again, since jobs get edited and limits free up.
PATIENCE = 300  # Seconds beside an empty VM. By default that is five negotiation cycles.
MAX_JOBS = 1000  # Asked about in one pass, for each fallback.
MAX_SLOTS = 10  # More than one, since a VM may be faulty.
# A slot that is being drained or retired refuses every job, unlike the next VM of its group.
_TYPICAL = (
    'DynamicSlot isnt true && Start isnt false && unparse(Requirements) != "false" && Activity != "Retiring"'
)
# A row of -analyze:summary: the job, its autocluster, the slots that it accepts, and those of them that refuse it.
_ROW = re.compile(r"^ *(\d+)\.(\d+) +\S+ +(\d+) +(\d+) ", re.MULTILINE)

Pair = tuple[JobId, str]  # A job and a fallback.


class Matcher:
    def __init__(self, client: PoolClient, nodesets: Mapping[str, NodesetConfig], folder: Path) -> None:
        self.client, self.nodesets, self.folder = client, nodesets, folder
        self.problem = ""
        self._slots: dict[str, tuple[float, str]] = {}  # By group: when they were read, and their ads.
        self._answers: dict[Pair, tuple[float, bool]] = {}  # When it was asked, and whether they match.
        self._empty_since: dict[str, float] = {}  # By VM.
        self._waiting_since: dict[Pair, float] = {}
        self._passed_over: dict[Pair, float] = {}

    def with_refusals(self, snapshot: PoolSnapshot) -> PoolSnapshot:
        self.problem = ""
        try:
            self._read_slots(snapshot)
            self._ask(snapshot)
        except (Problem, OSError) as problem:  # Jobs can still be moved, on what is already known.
            self.problem = f"cannot ask HTCondor which jobs match a fallback's VMs: {problem}"
        self._watch(snapshot)
        refused: dict[JobId, frozenset[str]] = defaultdict(frozenset)
        for job, group in (*self._passed_over, *(pair for pair, one in self._answers.items() if not one[1])):
            refused[job] |= {group}
        if not refused:
            return snapshot
        jobs = [IdleJob(job, kind._replace(refused=refused[job])) for job, kind in snapshot.jobs]
        latest = {
            cluster: kind.refused for (cluster, _), kind in jobs
        }  # A factory's next jobs are like its last.
        factories = [
            one._replace(kind=one.kind._replace(refused=latest.get(one.cluster, frozenset())))
            for one in snapshot.factories
        ]
        return replace(snapshot, jobs=jobs, factories=factories)

    def _read_slots(self, snapshot: PoolSnapshot) -> None:
        """A fallback often has no VM just when it is needed, so its last ones are remembered."""
        now = snapshot.time
        self._slots = {group: one for group, one in self._slots.items() if now - one[0] < MEASURED}
        fallbacks = {name for nodeset in self.nodesets.values() for name in nodeset.fallbacks}
        for group in fallbacks & {machine.group for machine in snapshot.machines.values()}:
            if group not in self._slots or now - self._slots[group][0] > RECHECK:
                which = f'regexp("/{group}$", CloudCreatedBy) && {_TYPICAL}'
                listed = self.client.run(
                    "condor_status", "-long", "-limit", str(MAX_SLOTS), "-constraint", which
                )
                if ads := _ads(listed):
                    self._slots[group] = now, "".join(map(_emptied, ads))

    def _ask(self, snapshot: PoolSnapshot) -> None:
        """About the jobs that it has not asked about, and then those whose answer is oldest."""
        pairs = [
            (job, group)
            for job, kind in (snapshot.jobs if self._slots else ())
            if not kind.stays and kind.home in self.nodesets
            for group in self.nodesets[kind.home].fallbacks
            if group in self._slots
        ]
        self._answers = {pair: self._answers[pair] for pair in pairs if pair in self._answers}
        asked = {pair: self._answers.get(pair, (0, True))[0] for pair in pairs}
        due = sorted((pair for pair in pairs if snapshot.time - asked[pair] > RECHECK), key=asked.__getitem__)
        for group, (_, slots) in self._slots.items():
            if jobs := [job for job, fallback in due if fallback == group][:MAX_JOBS]:
                found = self._match(jobs, group, slots)
                self._answers |= {(job, group): (snapshot.time, found.get(job, True)) for job in jobs}

    def _match(self, jobs: Sequence[JobId], group: str, slots: str) -> dict[JobId, bool]:
        """HTCondor's own analysis, of copies of the jobs that are pinned to this group."""
        procs = defaultdict(list)
        for cluster, proc in jobs:
            procs[cluster].append(str(proc))
        which = " || ".join(
            f"ClusterId == {cluster} && member(ProcId, {{{','.join(some)}}})"
            for cluster, some in procs.items()
        )
        ads = _ads(
            self.client.run("condor_q", "-allusers", "-long", "-constraint", f"JobStatus == 1 && ({which})")
        )
        if not ads:
            return {}
        # The last value of an attribute counts. The summary has a row for each autocluster, so each job gets its own.
        copies = "".join(
            f'{ad}\nRequireId = "{group}"\nAutoClusterId = {n}\n\n' for n, ad in enumerate(ads, 1)
        )
        with NamedTemporaryFile("w", dir=self.folder if os.access(self.folder, os.W_OK) else None) as file:
            file.write(slots)
            file.flush()
            said = self.client.run(
                "condor_q",
                "-allusers",
                "-jobads",
                "-",
                "-slotads",
                file.name,
                "-analyze:summary",
                script=copies,
            )
        if not (rows := _ROW.findall(said)):
            raise Problem("condor_q -analyze:summary listed no job")
        return {
            (int(cluster), int(proc)): int(liked) > int(refusing) for cluster, proc, liked, refusing in rows
        }

    def _watch(self, snapshot: PoolSnapshot) -> None:
        """Note each moved job that has long been idle beside a VM that has as long been empty."""
        now = snapshot.time
        moved = {(job, kind.at): kind.size for job, kind in snapshot.jobs if kind.at != kind.home}
        self._waiting_since = {pair: self._waiting_since.get(pair, now) for pair in moved}
        self._empty_since = {
            vm: self._empty_since.get(vm, now)
            for vm, machine in snapshot.machines.items()
            if not machine.busy
        }
        self._passed_over = {pair: time for pair, time in self._passed_over.items() if now - time < RECHECK}
        unused = [snapshot.machines[vm] for vm, since in self._empty_since.items() if now - since >= PATIENCE]
        for group, room in {(machine.group, machine.free) for machine in unused}:
            for pair, size in moved.items():
                if pair[1] == group and now - self._waiting_since[pair] >= PATIENCE and how_many(size, room):
                    self._passed_over[pair] = now


def _ads(listing: str) -> list[str]:
    return [ad.strip() for ad in listing.split("\n\n") if ad.strip()]


def _emptied(ad: str) -> str:
    """A slot's ad as it would be with no job: a partitionable slot shows only what its jobs have left."""
    lines = [f"{name} = TotalSlot{name}" for name in re.findall(r"^TotalSlot([A-Z]\w*) = ", ad, re.MULTILINE)]
    if gpus := re.findall(r"^(GPUs_\w+) = \[", ad, re.MULTILINE):
        lines.append(f"AvailableGPUs = {{{', '.join(gpus)}}}")
    return "\n".join([ad, *lines, "", ""])
