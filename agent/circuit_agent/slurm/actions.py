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
_OURS = re.compile(rf" ?{PREFIX}([^.]*)\.?")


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


class MoveOff(FailNodes):
    """For a job that could go on waiting, but would start sooner elsewhere."""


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


class _AboutJobs(Command):
    def excused(self, error: str) -> bool:
        return bool(re.search("Invalid job id|already (finished|completing)", error))


@dataclass(frozen=True)
class Comment(_AboutJobs):
    verb, routine = "comment on", True

    jobs: tuple[str, ...]
    text: str

    @property
    def subject(self) -> str:
        return f"job {brief(','.join(self.jobs))}"

    @property
    def argv(self) -> tuple[str, ...]:
        # scontrol strips one pair of quotes, which would otherwise be the comment's own.
        text = f'"{self.text}"' if self.text.startswith(('"', "'")) else self.text
        return ("scontrol", "update", f"jobid={','.join(self.jobs)}", f"admincomment={text}")


@dataclass(frozen=True)
class _AboutJob(_AboutJobs):
    job: str

    @property
    def subject(self) -> str:
        return f"job {self.job}"


@dataclass(frozen=True)
class TellOwner(_AboutJob):
    """On the terminal of an srun or an salloc."""

    verb, routine = "notify", True

    text: str

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "notify", self.job, PREFIX + plain(" ".join(self.text.split())))


class AllowRequeue(_AboutJob):
    verb, vital = "allow a requeue of", True

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "update", f"jobid={self.job}", "requeue=1")


class ForbidRequeue(_AboutJob):
    verb, urgent = "forbid a requeue of", True

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", "update", f"jobid={self.job}", "requeue=0")


def split_comment(job: Job) -> tuple[str, str]:
    """What others have written in its AdminComment, and our own sentence without its prefix."""
    ours = _OURS.search(job.comment)
    return (_OURS.sub("", job.comment), ours[1]) if ours else (job.comment, "")
