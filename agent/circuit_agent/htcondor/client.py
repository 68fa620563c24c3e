"""Reading a pool with its own tools. Its Python bindings do not work across versions."""

import json
import re
from functools import lru_cache
from math import isfinite
from pathlib import Path

from capacity_circuit.errors import Problem
from circuit_agent.base.commands import CommandFailed, Commands
from circuit_agent.htcondor.snapshot import (
    AWAY,
    COMPUTED,
    MOVED,
    OPTED_OUT,
    OWNERS_PIN,
    PINNED,
    STAY,
    TIED,
    WHY,
    ExecutePoint,
    Factory,
    IdleJob,
    Kind,
    PoolSnapshot,
    Size,
)

_GROUP = re.compile(r"[A-Za-z0-9_.-]{1,63}")  # A name that is safe to put in a constraint.
# Cluster Toolkit adds one use of CloudCreatedBy, through RequireId, and one of CloudInterruptible, through RequireSpot.
# These have no backslash, since HTCondor's two syntaxes for a string disagree about those.
_OURS = "RequireId,.[$].[)],CloudCreatedBy|CloudInterruptible (is|=[?]=) My[.]RequireSpot"
_TIED = f'regexp("(^|[^a-z])(Cloud[a-z]+|Machine)([^a-z]|$)", replaceAll("{_OURS}", unparse(Requirements), "", "i"), "i")'
_SIZE = ("Cpus", "Memory", "GPUs", "Disk")
_PIN = ("RequireId", "unparse(RequireId)", OWNERS_PIN, AWAY)
_KIND = (*_PIN, "RequireSpot", STAY, MOVED, WHY, *(f"Request{name}" for name in _SIZE))
_FACTORY = (
    "TotalSubmitProcs",
    "JobMaterializeNextProcId",
    "JobMaterializePaused",
    "JobMaterializeLimit",
    "JobsPresent",
)
_TOTALS = tuple(f"TotalSlot{name}" for name in _SIZE)
_MACHINE = ("Machine", "CloudCreatedBy", "State", "NumDynamicSlots", *_SIZE, *_TOTALS)


class PoolClient:
    def __init__(self, bin_dir: Path | None, tokens: Path | None = None) -> None:
        """`tokens` may be a folder with one that has the ADMINISTRATOR level."""
        self.run, self.tokens = Commands(bin_dir), tokens
        self._tied: dict[int, bool] = {}

    def administer(self, tool: str, *args: str) -> str:
        env = (
            {"_CONDOR_SEC_TOKEN_DIRECTORY": str(self.tokens)} if self.tokens and self.tokens.exists() else {}
        )
        return Commands(self.run.bin_dir, env)(tool, *args)

    def cannot_retire(self) -> str:
        """Why execute points would not obey, if so. There may be none yet, so the collector stands in for them."""
        try:
            self.administer("condor_ping", "-type", "collector", "ADMINISTRATOR")
        except CommandFailed as failure:
            said = " ".join(str(failure).split())[:200]
            return f"it could not retire a VM, for want of HTCondor's ADMINISTRATOR level ({said})"
        return ""

    def rows(self, tool: str, *args: str, fields: tuple[str, ...]) -> list[str]:
        """Tab-separated values, evaluated. Strings are quoted and escaped, so none can imitate a row."""
        return [line for line in self.run(tool, *args, "-af:tV", *fields).split("\n") if line]

    def queue(self, constraint: str, *fields: str, factories: bool = False) -> list[str]:
        which = ("-allusers", "-factory") if factories else ("-allusers",)
        return self.rows("condor_q", *which, "-constraint", constraint, fields=fields)

    def read(self, now: float, *, every_job: bool = False, with_working: bool = False) -> PoolSnapshot:
        """Jobs start while the pool is being read, so the idle ones are listed last. The other way round:

        1. A job is listed as idle.
        2. It starts on the VM that was made for it.
        3. That VM is listed as full, and the job seems to need another.
        """
        try:
            machines, working = self._machines(), self._working() if with_working else frozenset[str]()
            jobs, factories = self._demand(PINNED if every_job else f"JobStatus == 1 && {PINNED}")
            return PoolSnapshot(now, jobs, factories, machines, working)
        except (IndexError, TypeError, ValueError) as error:
            raise Problem(f"cannot understand HTCondor's output: {error}") from None
        except CommandFailed as failure:
            raise Problem(f"cannot read HTCondor (are the schedd and the collector up?): {failure}") from None

    def _demand(self, constraint: str) -> tuple[list[IdleJob], list[Factory]]:
        rows = self.queue(constraint, "ClusterId", "ProcId", *_KIND)
        idle = [row.split("\t", 2) for row in rows]
        rows = self.queue(PINNED, "ClusterId", *_FACTORY, *_KIND, factories=True)
        makers = [row.split("\t", len(_FACTORY) + 1) for row in rows]
        self._learn_ties({int(row[0]) for row in (*idle, *makers)})
        jobs, factories = [], []
        for cluster, proc, rest in idle:
            number = int(cluster)
            jobs.append(IdleJob((number, int(proc)), _kind(rest, self._tied[number])))
        for cluster, *counts, rest in makers:
            kind, present = _kind(rest, self._tied[int(cluster)]), int(_number(counts[-1]))
            factories.append(Factory(int(cluster), kind, _to_come(*counts), present))
        return sorted(jobs), factories

    def _machines(self) -> dict[str, ExecutePoint]:
        """One for each VM, whether it has one partitionable slot or several static ones."""
        found: dict[str, ExecutePoint] = {}
        for row in self.rows("condor_status", "-constraint", "DynamicSlot isnt true", fields=_MACHINE):
            name, group, state, children, *sizes = row.split("\t")
            vm, unclaimed = text(name).partition(".")[0], text(state) == "Unclaimed"
            free, total = Size(*map(_number, sizes[: len(_SIZE)])), Size(*map(_number, sizes[len(_SIZE) :]))
            machine = found.get(
                vm, ExecutePoint(text(name), text(group).rpartition("/")[2], Size(0, 0, 0), False)
            )
            found[vm] = machine._replace(
                free=machine.free.plus(free) if unclaimed else machine.free,
                busy=machine.busy or not unclaimed or _number(children) > 0,
                total=machine.total.plus(total),
            )
        return found

    def _working(self) -> frozenset[str]:
        hosts = self.queue("member(JobStatus, {2, 6, 7})", "RemoteHost")
        return frozenset(text(host).rpartition("@")[2].partition(".")[0] for host in hosts)

    def _learn_ties(self, clusters: set[int]) -> None:
        """Reading Requirements is slow, so each cluster's is read once."""
        if new := clusters - self._tied.keys():
            asked = f"ClusterId >= {min(new)} && {PINNED} && {_TIED}"
            tied = {
                int(row)
                for factories in (False, True)
                for row in self.queue(asked, "ClusterId", factories=factories)
            }
            self._tied |= {cluster: cluster in tied for cluster in new}
        self._tied = {cluster: self._tied[cluster] for cluster in clusters}


def text(value: str) -> str:
    try:
        found = json.loads(value)
    except (RecursionError, ValueError):
        return ""
    return found if isinstance(found, str) else ""


def _number(value: str, default: float = 0) -> float:
    try:
        return max(0, float(value)) if isfinite(float(value)) else default
    except ValueError:
        return default


@lru_cache(maxsize=4096)
def _kind(row: str, tied: bool) -> Kind:
    at, written, home, away, spot, stay, moved, told, cpus, *others = row.split("\t")
    size = Size(max(1, _number(cpus)), *map(_number, others))
    stays = TIED if tied else ""
    if stay.lower().strip('"') not in ("undefined", "false", "0"):
        stays = OPTED_OUT
    if text(written) != at:
        stays = COMPUTED
    at, home = text(at), text(home) or text(at)
    placed = text(away) == at and all(map(_GROUP.fullmatch, (at, home)))
    wants_spot = {"true": True, "false": False}.get(spot)
    return Kind(at, home, size, wants_spot, stays, _number(moved), text(told), placed)


def _to_come(total: str, made: str, paused: str, limit: str, present: str) -> int:
    """max_materialize caps what can run at once. max_idle does not."""
    left = min(_number(total) - _number(made), _number(limit, float("inf")) - _number(present))
    return 0 if _number(paused) else int(max(0, left))
