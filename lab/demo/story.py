"""The story. Each line is printed when it has been seen to happen."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from capacity_circuit.keys import POOL, CircuitKey
from capacity_circuit.model import Circuit
from capacity_circuit.tracks import failing

T = TypeVar("T")
FIRST, SECOND = "hpc", "physics"
HOME, AWAY = "us-central1-a", "us-central1-c"
PREFIX = "capacity-circuit: "


class Job(Protocol):
    def terminal(self) -> list[str]:
        """What the agent has told its owner."""

    def succeeded(self) -> bool: ...


class Stage(Protocol):
    """Two clusters of spot VMs in HOME. Each may use spot VMs in AWAY, and then on-demand ones."""

    cloud: str  # What the cloud half runs on.

    def circuits(self) -> Mapping[CircuitKey, Circuit]:
        """As the functions have stored them."""

    def now(self) -> float: ...

    def until(self, condition: Callable[[], T], what: str) -> T: ...

    def run_out(self, zone: str) -> None:
        """Of spot VMs."""

    def set_on_demand(self, *, available: bool) -> None: ...

    def srun(self, cluster: str) -> Job: ...

    def launches(self, cluster: str, *, failed: bool) -> list[str]:
        """The zone of each so far."""

    def knows_of_the_stockout(self, cluster: str) -> bool: ...

    def command(self, cluster: str, name: str) -> str: ...


class Narrator:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.began = stage, stage.now()

    def __call__(self, text: str) -> None:
        print(f"{self.stage.now() - self.began:5.0f} s  {text}", flush=True)

    def quote(self, job: Job, words: str) -> None:
        line = self.stage.until(
            lambda: [line for line in job.terminal() if words in line], "its owner to be told"
        )[0]
        self(f'Its terminal says: "{line.partition(" Google said")[0]}"')

    def show(self, command: str) -> None:
        print(f"\n$ capacity-circuit {command}\n{self.stage.command(FIRST, command)}", flush=True)


def tell(stage: Stage) -> None:
    print(f"The cloud half is the real functions, {stage.cloud}.")
    say = Narrator(stage)
    saved = _the_news_spreads(stage, say)
    print("\n2. The srun that met the stockout is saved\n")
    say.quote(saved, "launched in")
    stage.until(saved.succeeded, "the srun to end")
    say("It has run, and exits with 0. Slurm alone would have killed it.")
    _a_job_waits(stage, say)


def _the_news_spreads(stage: Stage, say: Narrator) -> Job:
    print("\n1. One cluster meets a stockout, and another avoids it\n")
    stage.run_out(HOME)
    first = stage.srun(FIRST)
    say(f"A user of cluster {FIRST} runs srun. {HOME} has run out of spot VMs.")
    stage.until(lambda: stage.launches(FIRST, failed=True), "a stockout")
    say("The launch fails, and Compute Engine writes that in its audit log.")

    def pools_out() -> list[str]:
        return [
            key.label for key, circuit in stage.circuits().items() if key.kind == POOL and failing(circuit)
        ]

    pool = stage.until(pools_out, "the function")[0]
    say(f"The entry has reached the function, and the circuit of the pool {pool} now says that it is out.")
    stage.until(lambda: stage.knows_of_the_stockout(SECOND), "the other agent to hear")
    say(f"The agent of cluster {SECOND} has pulled that. None of its own launches has ever failed.")
    stage.srun(SECOND)
    zone = stage.until(lambda: stage.launches(SECOND, failed=False), "its VM")[0]
    say(
        f"A job there gets its VM in {zone}, after {len(stage.launches(SECOND, failed=True))} failed launches."
    )
    return first


def _a_job_waits(stage: Stage, say: Narrator) -> None:
    print("\n3. With nothing to be had, a job waits, and then gets a more expensive VM within the budget\n")
    stage.run_out(AWAY)
    stage.set_on_demand(available=False)
    job = stage.srun(FIRST)
    say(f"Spot VMs have run out in {AWAY} too, and so have on-demand ones. The user runs srun again.")
    say.quote(job, "so it waits")
    stage.until(lambda: "can be used" not in stage.command(FIRST, "status"), "every alternative to be tried")
    say.show("status")
    stage.set_on_demand(available=True)
    say("On-demand VMs are to be had again.")
    say.quote(job, "on-demand")
    stage.until(job.succeeded, "the srun to end")
    say("It has run, and exits with 0.")
    say.show("costs")
