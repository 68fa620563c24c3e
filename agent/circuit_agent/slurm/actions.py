"""The commands that the agent gives Slurm about nodes and jobs. `exclusions.py` has those about reservations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from capacity_circuit.history import What
from capacity_circuit.hostlist import fold, ordered
from capacity_circuit.offering import OWN, OfferingKey
from capacity_circuit.text import plain
from circuit_agent.base.actions import Command, brief
from circuit_agent.slurm.snapshot import Job

BATCH = 10_000  # However scattered, this many nodes fit in Linux's 128 KiB for an argument.
JOB_BATCH = 500
PREFIX = "capacity-circuit: "  # Of our comments on jobs. No reader of evidence takes it for a platform's.
# Our sentence, with the one space that parts it from anyone else's text, on either side.
_OURS = re.compile(rf"^{PREFIX}([^.]*)\.? ?| ?{PREFIX}([^.]*)\.?")


def batches(items: Sequence[str], size: int) -> Iterator[tuple[str, ...]]:
    return (tuple(items[start : start + size]) for start in range(0, len(items), size))


@dataclass(frozen=True)
class NodeUpdate(Command):
    batch = "nodes"
    state: ClassVar[str] = ""

    nodes: tuple[str, ...]

    @classmethod
    def of(cls, nodes: Iterable[str], **fields: str) -> list[Self]:
        """As many commands as these nodes need, which may be none."""
        return [cls(batch, **fields) for batch in batches(ordered(nodes), BATCH)]

    @property
    def subject(self) -> str:
        return brief(fold(self.nodes))

    @property
    def argv(self) -> tuple[str, ...]:
        state = [f"state={self.state}"] if self.state else []
        return ("scontrol", "update", f"nodename={fold(self.nodes)}", *state)


class ClearsDrain(NodeUpdate):
    """A change of state that would also clear a drain, so the drain watch follows it."""


class ReturnNodes(ClearsDrain):
    """The first step back into service for nodes whose launch failed."""

    verb, state = "return", "power_down"


class ResumeNodes(ClearsDrain):
    """The second step, which spares them SuspendTimeout."""

    verb, state = "resume", "resume"


class PowerDown(ClearsDrain):
    verb, state = "power down", "power_down"


class Withhold(PowerDown):
    """A node that is powering up with no job is not powered down by this, but Slurm then gives it to no job."""


class Retire(NodeUpdate):
    """Slurm gives the node no new job, and powers it down when its jobs have ended."""

    verb, state = "retire", "power_down_asap"


class Abandon(ClearsDrain):
    """This powers such a node down at once. It would end a job that had the node, so the node is withheld first."""

    verb, state = "abandon", "power_down_force"


@dataclass(frozen=True)
class Probe(NodeUpdate):
    verb, state = "probe", "power_up"

    offering: OfferingKey = OWN

    @property
    def history(self) -> tuple[What, int]:
        return What.PROBE, len(self.nodes)


class TryOut(Probe):
    """For `try`."""

    verb = "try"


class Recall(NodeUpdate):
    """On a node that is powering up already, this restarts ResumeTimeout and calls the Toolkit's script again."""

    verb, state, urgent = "recall", "power_up", True


class HandOver(Recall):
    """The last call for nodes that wait, which the Toolkit then launches by itself."""

    verb, undoes, takes = "hand over", True, 10


@dataclass(frozen=True)
class _SetReason(NodeUpdate):
    reason: str

    @property
    def argv(self) -> tuple[str, ...]:
        # scontrol strips one pair of quotes, which would otherwise be the reason's own.
        return (*super().argv, f'reason="{self.reason}"')


class RestoreReason(_SetReason):
    verb = "restore the reason of"


class FailNodes(_SetReason):
    """What the Toolkit's script would have done, had it still been running when their launch failed."""

    verb, state = "deliver", "down"


class DrainAgain(_SetReason):
    verb, state = "drain again", "drain"


@dataclass(frozen=True)
class Place(NodeUpdate):
    verb = "place"

    topology: str

    @property
    def argv(self) -> tuple[str, ...]:
        return (*super().argv, f"topology={self.topology}")


@dataclass(frozen=True)
class MoveJobs(Command):
    """Lift the delay after a requeue, so that Slurm places the jobs again now."""

    verb, batch = "move", "jobs"

    jobs: tuple[str, ...]
    moved: int = 0  # How many this moves for the first time, and have somewhere to go.

    @property
    def subject(self) -> str:
        return f"job {brief(','.join(self.jobs))}"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "update", f"jobid={','.join(self.jobs)}", "starttime=now")

    @property
    def history(self) -> tuple[What, int] | None:
        return (What.MOVED, self.moved) if self.moved else None


@dataclass(frozen=True)
class SpareDrained(Command):
    """Slurm's own power-down clears a drain. This setting is live, and needs no reconfigure."""

    verb = "spare"

    spared_already: tuple[str, ...]

    @property
    def subject(self) -> str:
        return "drained nodes"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "update", f"SuspendExcStates={','.join([*self.spared_already, 'DRAIN'])}")


@dataclass(frozen=True)
class _AboutJobs(Command):
    jobs: tuple[str, ...]

    @property
    def subject(self) -> str:
        return f"job {brief(','.join(self.jobs))}"

    def _update(self, term: str) -> tuple[str, ...]:
        return ("scontrol", "update", f"jobid={','.join(self.jobs)}", term)

    def excused(self, error: str) -> bool:
        """A job can start or end at any moment."""
        return bool(re.search("Invalid job id|already (finished|completing)|no longer pending", error))


def job_batches(jobs: Iterable[Job]) -> Iterator[tuple[str, ...]]:
    """Their ids, for as few commands as will do. scontrol does not take an array's range in a list."""
    ids = [job.addressable for job in jobs]
    yield from ((name,) for name in ids if name.endswith("]"))
    yield from batches([name for name in ids if not name.endswith("]")], JOB_BATCH)


@dataclass(frozen=True)
class Comment(_AboutJobs):
    verb, routine = "comment on", True

    text: str

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update(f"admincomment={self.text}")


@dataclass(frozen=True)
class TellOwner(_AboutJobs):
    """On the terminal of one srun or salloc."""

    verb, routine = "notify", True

    text: str

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "notify", *self.jobs, PREFIX + plain(" ".join(self.text.split())))


class Unhold(_AboutJobs):
    verb = "release the hold of"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "release", ",".join(self.jobs))


class AllowRequeue(_AboutJobs):
    verb = "allow a requeue of"

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update("requeue=1")


class ForbidRequeue(_AboutJobs):
    verb, urgent, undoes = "forbid a requeue of", True, True

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update("requeue=0")


@dataclass(frozen=True)
class Requeue(_AboutJobs):
    """Put jobs back in the queue whose nodes have no VM, and will get none."""

    verb = "requeue"

    nodes: tuple[str, ...]
    error: str  # Why there is none.
    despite_exclusion: bool = False  # The nodes were excluded before the jobs got them.

    @property
    def argv(self) -> tuple[str, ...]:
        # Without "incomplete", this would bring back a job that its owner has just cancelled.
        return ("scontrol", "requeue", "incomplete", ",".join(self.jobs))


@dataclass(frozen=True)
class KeepOff(_AboutJobs):
    """Set their ExcNodeList."""

    verb = "set the excluded nodes of"

    nodes: str

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update(f"excnodelist={self.nodes}")


class LetOn(KeepOff):
    """Set it back to their owners' own."""

    verb, undoes = "put back the excluded nodes of", True


@dataclass(frozen=True)
class PutOff(_AboutJobs):
    verb = "put off"

    until: int

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update(f"starttime=uts{self.until}")


class LetStart(_AboutJobs):
    verb, undoes = "stop putting off", True

    @property
    def argv(self) -> tuple[str, ...]:
        return self._update("starttime=now")


@dataclass(frozen=True)
class EndWait(_AboutJobs):
    """For jobs that have waited for as long as their owners, or the budget, allow."""

    verb = "end the wait of"

    queued: bool

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scancel", *(["--state=PENDING"] if self.queued else []), *self.jobs)


def split_comment(job: Job) -> tuple[str, str]:
    """What others have written in its AdminComment, and our own sentence without its prefix."""
    ours = _OURS.search(job.comment)
    return (_OURS.sub("", job.comment), ours[1] or ours[2] or "") if ours else (job.comment, "")
