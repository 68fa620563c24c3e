"""Why one job waits, or has ended. The first sentence is the answer."""

import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice

from capacity_circuit.text import count
from circuit_agent.slurm import comment_text
from circuit_agent.slurm.actions import split_comment
from circuit_agent.slurm.comment_text import Topic
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.matching import admits, lacks_only_nodes, suits
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.snapshot import Job, Nodes, Partition, Snapshot, Wish, names, union
from circuit_agent.slurm.why.circuits import Knowledge, Known

MOST_MOVES = 3


def about_job(
    job: Job, circuits: Knowledge, preemptions: Preemptions, accepts: Callable[[Job, str], bool]
) -> list[str]:
    snapshot = circuits.snapshot
    demand = Demand(snapshot, (), (), snapshot.time)
    usable = demand.want_of(job).usable
    holding = [one for one in circuits.by_name.values() if not one.excluded.isdisjoint(usable)]
    past = _past(job, preemptions.node_of(job, snapshot))
    if not job.queued:
        where = f"on {job.nodes}" if job.nodes else f"in partition {job.partitions}"
        state = (
            "ended when a node failed" if job.died_with_node else f"is {job.state.lower().replace('_', ' ')}"
        )
        if (ours := comment_text.read(job)).topic is Topic.HOLDING and job.booting:
            lead = f"Job {job.id} holds {job.nodes}, and is {ours.text}. Its time limit has not begun."
            return [
                lead,
                *_what_narrows_it(job),
                *(one.text for one in circuits.concerning(names(job.nodes)) or holding),
            ]
        return [f"Job {job.id} {state} {where}.{past}"]
    if not lacks_only_nodes(job) or not job.eligible or job.eligible > snapshot.time + 1:
        # Just after a requeue, Slurm has not given it a reason yet.
        delayed = job.restarts and job.eligible and job.reason in ("BeginTime", "None")
        verdict = "waits out the delay after its requeue" if delayed else "is not waiting for nodes"
        lead = f"Job {job.id} {verdict}. Slurm's own reason is: {job.reason}.{past}"
        return [lead, *(one.text for one in holding if delayed)]
    if not holding:
        return [_not_held(job, circuits) + past]
    too_large = {one.name: needs for one in holding if (needs := _beyond_quota(job, one, usable, snapshot))}
    because = " and ".join(f"nodeset {one.name} is excluded{one.because}" for one in holding[:3])
    elsewhere = usable.difference(*(one.excluded for one in holding), snapshot.withdrawn)
    if len(too_large) == len(holding) and len(elsewhere) < job.size:
        lead = f"Job {job.id} can never start as it is: {min(too_large.values())}, so waiting will not help."
    elif len(elsewhere) >= job.size:
        lead = f"Job {job.id} waits: {because}, and Slurm has not given it any of its other nodes."
    else:
        lead = f"Job {job.id} waits: {because}."
    texts = [
        f"{one.text} But {too_large[one.name]}." if one.name in too_large else one.text for one in holding
    ]
    moves = list(islice((name for name in _roomy(job, demand, circuits) if accepts(job, name)), MOST_MOVES))
    command = f"scontrol update jobid={shlex.quote(job.addressable)} partition="
    advice = ["Another partition has nodes that suit it. To move it there:"] if moves else []
    return [
        lead + past,
        *_what_narrows_it(job),
        *texts,
        *advice,
        *(f" {command}{shlex.quote(name)}" for name in moves),
    ]


def _past(job: Job, preempted_on: str) -> str:
    said = f" It has been requeued {count(job.restarts, 'time')}." if job.restarts else ""
    theirs, ours = split_comment(job)[0], comment_text.read(job)
    if preempted_on:
        said += f" Compute Engine preempted the spot VM of its node {preempted_on}."
    elif theirs:
        said += f' Its AdminComment is "{theirs[:400]}".'
    if ours.topic is Topic.LAUNCHED:
        return f"{said} It was {ours.text}."
    return f"{said} {ours.text}." if ours.topic is Topic.PREEMPTED and not preempted_on else said


def _what_narrows_it(job: Job) -> list[str]:
    if comment_text.read(job).over_budget:
        return [
            "A dearer VM is allowed, but the month's budget would not cover this job's time limit. A shorter limit may fit."
        ]
    allowed = {Wish.NONE: "no alternative", Wish.ZONES: "only other zones"}.get(job.needs.wish)
    words = "The words are alternatives=none, alternatives=zones and alternatives=any."
    return [f"Its comment allows {allowed}. {words}"] if allowed else []


def _not_held(job: Job, circuits: Knowledge) -> str:
    if not circuits.unknowable:
        return (
            f"Job {job.id} waits, and no shortage is what holds it back. Slurm's own reason is: {job.reason}."
        )
    if (ours := comment_text.read(job)).topic is Topic.HELD_BACK:
        return f"Job {job.id} is {ours.text}. PrivateData hides the details from you."
    return f"Job {job.id} waits, and Slurm's own reason is: {job.reason}. {circuits.unknowable}"


def _beyond_quota(job: Job, circuit: Known, usable: Nodes, snapshot: Snapshot) -> str:
    """A VM counts whole against a quota, however little of it the job asks for."""
    if not (quota := re.match(r"([^(]{1,200}) \(limit (\d{1,20}(?:\.\d{1,9})?)", circuit.quota)):
        return ""
    name, limit = quota[1], float(quota[2])
    sorts = [
        one
        for one, nodes in snapshot.settings.hardware.items()
        if not nodes.isdisjoint(usable & circuit.excluded)
    ]
    each = 1.0 if limit == 0 or "INSTANCES" in name.upper() else 0.0
    if "GPU" in name.upper():
        each = max(1, min((sum(n for gres, _, n in one.gres if gres == "gpu") for one in sorts), default=1))
    elif "CPU" in name.upper():
        each = min((one.cpus for one in sorts), default=1)
    return (
        f"it alone needs at least {job.size * each:g} of the quota {name}, whose limit is {limit:g}"
        if job.size * each > limit
        else ""
    )


def _roomy(job: Job, demand: Demand, circuits: Knowledge) -> Iterator[str]:
    """Partitions in which it could be given nodes now."""
    snapshot, settings = circuits.snapshot, circuits.snapshot.settings
    unsuited = union(nodes for hardware, nodes in settings.hardware.items() if not suits(hardware, job.needs))
    in_doubt = union(one.nodes for one in circuits.by_name.values() if one.limited) - snapshot.idle
    free = (snapshot.ready | snapshot.idle) - unsuited - in_doubt
    for name in sorted(snapshot.partitions.keys() - set(job.partitions.split(","))):
        want = demand.want_of(job._replace(partitions=name))
        allowed = admits(settings.partitions.get(name, Partition()), job.size, job.needs, settings)
        if allowed and len(want.usable & snapshot.partitions[name] & free) >= job.size and want.named <= free:
            yield name
