"""The records that the resume program leaves behind. A restart of slurmctld can kill it at any step. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from capacity_circuit.hostlist import fold
from circuit_agent.base.actions import Action, Command, brief
from circuit_agent.resume.queries import awaiting_vm
from circuit_agent.resume.record import Record, Request, Stage, latest_requests, nodes_named, sets_delay
from circuit_agent.slurm.launcher.orders import boot_time, resume_timeout
from circuit_agent.slurm.reading import Reading

KEPT_FOR = 20  # Seconds, at least, after a record's end.


@dataclass(frozen=True)
class Deliver(Command):
    """Part of a failure that was held back."""

    verb = "deliver"

    nodes: str
    arguments: tuple[str, ...]

    @property
    def subject(self) -> str:
        return f"the failure of {brief(self.nodes)}"

    @property
    def argv(self) -> tuple[str, ...]:
        return ("scontrol", *self.arguments)


class DeliverToNodes(Deliver):
    vital = True  # Otherwise the record would be closed, and Slurm never told.


@dataclass(frozen=True)
class SaveRecord(Action):
    verb, routine = "save", True

    record: Record

    @property
    def subject(self) -> str:
        return f"launch {self.record.id}"


class RemoveRecord(SaveRecord):
    verb = "remove"


def clear_up(reading: Reading, boot_times: Mapping[str, float], now: float) -> Iterator[Action]:
    snapshot, latest = reading.snapshot, latest_requests(reading.records)
    unsettled = snapshot.booting | snapshot.down | snapshot.having("powering_down")
    nodesets = {one.name: one for one in reading.nodesets}
    for record in reading.records:
        nodeset = nodesets.get(record.nodeset)
        # The snapshot is older than the records, so it may not show the launch of one that is new.
        its_nodes = {node for one in record.requests for node in one.nodes if latest[node] is one}
        if record.orphaned and nodeset and record.began < snapshot.time:
            timeout = resume_timeout(nodeset, snapshot)
            booting = awaiting_vm([group[:2] for group in snapshot.groups]) & its_nodes
            still_booting = booting if now < record.began + timeout else frozenset()
            yield from _adopt(record, still_booting, boot_time(nodeset, timeout, boot_times), now)
        elif record.done or (record.orphaned and not nodeset):
            old = abs(now - max(one.ended for one in record.requests)) > KEPT_FOR
            if old and unsettled.isdisjoint(its_nodes):
                yield RemoveRecord(record, nodeset=record.nodeset)


def _adopt(record: Record, booting: frozenset[str], boot_takes: float, now: float) -> Iterator[Action]:
    requests: list[Request] = []
    for request in record.requests:
        held = request.stage is not Stage.DONE and request.held_failure(record.nodeset)
        if not held or request.tries[-1].created or booting.isdisjoint(request.nodes):
            requests.append(replace(request, stage=Stage.DONE, ended=request.ended or now))
            continue
        if not request.tries[-1].error and now < request.tries[-1].began + boot_takes:
            # Google goes on with a launch whose caller has gone, so its VMs may come.
            requests.append(request)
            continue
        for arguments in request.owed(record.nodeset, booting):
            if arguments[0] == "update" and not sets_delay(arguments):  # The job keeps Slurm's own delay.
                sort = DeliverToNodes if nodes_named(arguments) else Deliver
                yield sort(fold(request.nodes), tuple(arguments), nodeset=record.nodeset)
        requests.append(replace(request, stage=Stage.DONE, told_at=now, ended=now))
    yield SaveRecord(replace(record, requests=requests), nodeset=record.nodeset)
