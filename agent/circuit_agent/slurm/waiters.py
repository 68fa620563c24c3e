"""The jobs that wait because of a shortage, each with the nodeset that it waits for."""

from collections.abc import Iterator

from circuit_agent.slurm import exclusions
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.restrictions import InForce
from circuit_agent.slurm.snapshot import Job, Nodes, names


def in_the_queue(picture: Picture) -> Iterator[tuple[Job, str]]:
    if not (picture.excluded or picture.restricted):
        return
    free, shut = (
        picture.free - picture.excluded,
        set(map(exclusions.nodeset_of, exclusions.in_place(picture.snapshot))),
    )
    for want in picture.demand.wants:
        limited = [name for name in want.nodesets if picture.decisions[name].limited]
        if limited:
            name, usable = min(limited, key=lambda name: name not in shut), want.usable & free
            for job in want.waiting:
                if _lacks_nodes(job, usable, picture.restricted.get(job.id), excluded=name in shut):
                    yield job, name


def _lacks_nodes(job: Job, free: Nodes, ours: InForce | None, *, excluded: bool) -> bool:
    if ours:
        return bool(ours.until) or len(free - ours.nodes) < job.size
    return excluded and len(free) < job.size


def on_their_nodes(picture: Picture) -> Iterator[tuple[Job, str, dict[str, Launch]]]:
    """With the launches that have no VM. A job stays among them while another attempt is made."""
    without_vm = picture.ledger.at(Stage.WANTED, Stage.ASKED)
    if not without_vm:
        return
    limited = [nodeset for nodeset in picture.nodesets if picture.decisions[nodeset.name].limited]
    for job in picture.snapshot.jobs:
        if job.booting and picture.record(job, picture.ledger).denial:
            launches = dict(picture.ledger.of(names(job.nodes) & without_vm))
            if name := next(
                (nodeset.name for nodeset in limited if not nodeset.names.isdisjoint(launches)), None
            ):
                yield job, name, launches
