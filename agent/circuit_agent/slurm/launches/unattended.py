"""What becomes of the nodes that want a VM while no script is running for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from capacity_circuit.offering import Offering
from circuit_agent.slurm.launches.choose import NoOffering
from circuit_agent.slurm.launches.needs import Choice
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch


@dataclass
class Unattended:
    for_script: set[str] = field(default_factory=set)  # There is something to send, delete or look for.
    hopeless: set[str] = field(default_factory=set)  # The agent has to fail them itself.
    parked: list[Choice] = field(default_factory=list)  # They go on waiting.
    moving: set[str] = field(default_factory=set)  # Those of them whose jobs go to another nodeset.


def unattended(
    choices: Iterable[Choice], ledger: Ledger, has_script: Callable[[Launch, float], bool], now: float
) -> Unattended:
    found = Unattended()
    for choice in choices:
        launches = dict(ledger.of(choice.nodes))
        alone = {node for node, launch in launches.items() if not has_script(launch, now)}
        if _has_work(choice, launches.values()):
            found.for_script |= alone
        elif len(alone) < len(launches):
            continue
        elif choice.outcome is NoOffering.WAIT:
            found.parked.append(choice)
        elif choice.outcome is NoOffering.FAIL and choice.jobs and any(map(_in_doubt, launches.values())):
            found.for_script |= alone
        elif choice.outcome is NoOffering.FAIL:
            found.hopeless |= alone
    return found


def _has_work(choice: Choice, launches: Iterable[Launch]) -> bool:
    if choice.outcome is NoOffering.FAIL:
        return False  # The Toolkit deletes any VM when the node is powered down.
    to_delete = bool(choice.give_back) or any(launch.given_back for launch in launches)
    return to_delete or isinstance(choice.outcome, Offering)


def _in_doubt(launch: Launch) -> bool:
    """A script that was killed, or went on alone, may have made a VM. The next run looks."""
    return launch.may_have_unheard_vm or bool(launch.carrier)
