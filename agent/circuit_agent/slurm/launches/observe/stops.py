"""Launches that Slurm has finished with since the last read."""

from circuit_agent.slurm.ledger import Ledger, events
from circuit_agent.slurm.ledger.launch import UNDER_WAY, Launch, Stage
from circuit_agent.slurm.snapshot import Snapshot

NO_VM_FOR = 60  # Seconds for which a failed node is sure to have no VM. Later it may have had another launch.


def follow(ledger: Ledger, snapshot: Snapshot) -> None:
    _stopped(ledger, snapshot)
    _failed(ledger, snapshot)
    _powered_down(ledger, snapshot)
    _no_longer_spare(ledger, snapshot)


def _stopped(ledger: Ledger, snapshot: Snapshot) -> None:
    abandoned = ledger.at(*UNDER_WAY) - snapshot.booting - snapshot.warm
    going_down = (ledger.at(Stage.UP) & snapshot.having("powered_down", "powering_down")) - snapshot.booting
    ledger.advance(ledger.as_of(abandoned | going_down, snapshot.time), events.Stopped(), snapshot.time)


def _failed(ledger: Ledger, snapshot: Snapshot) -> None:
    now = snapshot.time
    failed = ledger.as_of(ledger.at(Stage.FAILED), now)
    ledger.advance(failed.keys() & snapshot.down, events.StillWithoutVm(), now)
    heard = [node for node, launch in failed.items() if launch.owed and node not in snapshot.booting]
    ledger.advance(heard, events.ShownBySlurm(), now)
    aged = [node for node, launch in ledger.of(failed) if now - launch.since >= NO_VM_FOR and not launch.owed]
    ledger.advance(aged, events.FailureAged(), now)


def _powered_down(ledger: Ledger, snapshot: Snapshot) -> None:
    live, now = ledger.at(*(stage for stage in Stage if stage is not Stage.GONE)), snapshot.time
    if not live:
        return
    cold = (live & snapshot.having("powered_down")) - snapshot.booting - snapshot.down
    # A failed node stays so until it is back in service, which is how failover knows that it has no VM.
    being_returned = ledger.at(Stage.FAILED) - snapshot.ready
    gone = ledger.as_of((cold - being_returned) | (live - snapshot.nodes), now)
    for launch in gone.values():
        note_vm_ended(launch, ledger, now)
    ledger.advance(gone, events.PoweredDown(), now)


def _no_longer_spare(ledger: Ledger, snapshot: Snapshot) -> None:
    """A VM is spare until it fails or is powered down, or a job or a person takes it."""
    if ledger.spare:
        unused = (snapshot.booting | (snapshot.warm - snapshot.static)) - snapshot.busy - snapshot.withdrawn
        ledger.advance(
            ledger.as_of(ledger.spare - unused, snapshot.time), events.Spared(False), snapshot.time
        )


def note_vm_ended(launch: Launch, ledger: Ledger, now: float) -> None:
    """That makes room under a quota. A probe's VM that was made since the last failure makes none."""
    only_a_probe = launch.probe and not launch.job
    made_room = not only_a_probe or launch.began < max(ledger.summary.failed_at.values(), default=0)
    if launch.created and made_room:
        ledger.note(vm_ended=now)
