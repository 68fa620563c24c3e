"""The jobs that wait because of a shortage, each with the nodeset that it waits for."""

from collections.abc import Iterator

from circuit_agent.slurm import exclusions
from circuit_agent.slurm.launches.picture import Picture
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.snapshot import Job, names


def in_the_queue(picture: Picture) -> Iterator[tuple[Job, str]]:
    if not (picture.excluded or picture.restricted):
        return
    free, shut = (
        picture.free - picture.excluded,
        set(map(exclusions.nodeset_of, exclusions.in_place(picture.snapshot))),
    )
    for want in picture.demand.wants:
        limited = [name for name in want.nodesets if picture.decisions[name].limited]
        if not limited:
            continue
        name, usable = next((name for name in limited if name in shut), None), want.usable & free
        for job in want.waiting:
            if ours := picture.restricted.get(job.id):
                if ours.until or len(usable - ours.nodes) < want.size:
                    yield job, name or limited[0]
            elif name and len(usable) < want.size:
                yield job, name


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
