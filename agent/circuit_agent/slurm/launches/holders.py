"""The nodes on which jobs wait for capacity, and what the hook is to do about them if the agent is away."""

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.messages import HOLDERS_LAST, Holders
from circuit_agent.slurm.actions import HandOver
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.snapshot import Snapshot


def held_nodes(snapshot: Snapshot, ledger: Ledger) -> dict[str, Launch]:
    without_vm = ledger.at(Stage.WANTED, Stage.ASKED) & snapshot.booting & snapshot.busy
    return {
        node: launch
        for node, launch in ledger.of(without_vm)
        if launch.hooked and launch.job in ledger.denials
    }


def for_the_hook(snapshot: Snapshot, ledger: Ledger, now: float, *, handing_over: bool = False) -> Holders:
    launches = held_nodes(snapshot, ledger)
    if not launches:
        return Holders()
    doomed = [node for node, launch in launches.items() if launch.queued or launch.given_back]
    return Holders(sorted(launches), now + HOLDERS_LAST, now if handing_over else 0, sorted(doomed))


def hand_over(snapshot: Snapshot, ledger: Ledger) -> list[HandOver]:
    """With no agent to renew them, they would only time out."""
    return HandOver.of(held_nodes(snapshot, ledger).keys() - snapshot.withdrawn)
