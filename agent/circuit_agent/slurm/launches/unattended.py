"""What becomes of the nodes that want a VM while no script is running for them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from capacity_circuit.offering import Offering
from circuit_agent.slurm.launches.choose import NoOffering, Verdict, Why
from circuit_agent.slurm.launches.needs import Choice
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, State


@dataclass
class Unattended:
    for_script: set[str] = field(default_factory=set)  # There is something to send, delete or look for.
    parked: set[str] = field(default_factory=set)  # They go on waiting.
    to_requeue: list[Choice] = field(default_factory=list)  # Their batch jobs go back to the queue.
    hopeless: set[str] = field(default_factory=set)  # The agent has to fail them, or power them down.

    def add(self, choice: Choice, launches: Collection[Launch]) -> None:
        """None of its nodes has a script, or anything for one to do."""
        if choice.outcome is NoOffering.WAIT:
            self.parked.update(choice.nodes)
            # A batch job that shares a node with an srun need not wait there too.
            mixed = len({job.batch for job in choice.jobs}) > 1
            if (
                mixed
                and choice.verdict == Verdict(NoOffering.WAIT, Why.NO_ROOM)
                and all(map(_sure_to_have_no_vm, launches))
            ):
                self.to_requeue.append(choice)
        elif choice.outcome in (NoOffering.FAIL, NoOffering.REQUEUE):
            self._let_go(choice, launches)

    def _let_go(self, choice: Choice, launches: Collection[Launch]) -> None:
        if choice.jobs and not all(map(_sure_to_have_no_vm, launches)):
            self.for_script.update(choice.nodes)
        elif choice.jobs and (choice.outcome is NoOffering.REQUEUE or _batch_on_withdrawn_node(choice)):
            self.to_requeue.append(choice)
        else:
            self.hopeless.update(choice.nodes)


def unattended(
    choices: Iterable[Choice], ledger: Ledger, has_script: Callable[[Launch, float], bool], now: float
) -> Unattended:
    found = Unattended()
    for choice in choices:
        launches = dict(ledger.of(choice.nodes))
        alone = {node for node, launch in launches.items() if not has_script(launch, now)}
        if _has_work(choice, launches.values()):
            found.for_script |= alone
        elif len(alone) == len(launches):
            found.add(choice, launches.values())
    return found


def _has_work(choice: Choice, launches: Iterable[Launch]) -> bool:
    if choice.outcome in (NoOffering.FAIL, NoOffering.REQUEUE):
        return False  # The Toolkit deletes any VM when the node is powered down.
    to_delete = bool(choice.give_back) or any(launch.given_back for launch in launches)
    return to_delete or isinstance(choice.outcome, Offering)


def _batch_on_withdrawn_node(choice: Choice) -> bool:
    """The agent never fails such a node, as one in maintenance, so the job would hold it until ResumeTimeout."""
    return choice.verdict == Verdict(NoOffering.FAIL, Why.DRAINED) and any(job.batch for job in choice.jobs)


def _sure_to_have_no_vm(launch: Launch) -> bool:
    """A script that was killed or went on alone may have made one, and one that is on its way may yet."""
    return launch.state is State.PARKED
