"""Why one job waits, or has ended. The first sentence is the answer."""

import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice

from capacity_circuit.text import count
from circuit_agent.slurm import comment_text
from circuit_agent.slurm.actions import split_comment
from circuit_agent.slurm.bars import Bar
from circuit_agent.slurm.comment_text import Topic
from circuit_agent.slurm.demand import Demand
from circuit_agent.slurm.matching import lacks_only_nodes
from circuit_agent.slurm.preemptions import Preemptions
from circuit_agent.slurm.snapshot import Job, Nodes, Snapshot, Wish, names, union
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
        return _not_queued(job, holding, past, circuits)
    ours = comment_text.read(job)
    put_off = job.eligible > snapshot.time + 1
    if (
        ours.topic is Topic.HELD_BACK
        and lacks_only_nodes(job)
        and (put_off or (job.needs.avoided and not holding))
    ):
        return _kept_off(job, ours.text, past, circuits.concerning(demand.want_of(_anywhere(job)).usable))
    if not lacks_only_nodes(job) or not job.eligible or put_off:
        # Just after a requeue, Slurm has not given it a reason yet.
        delayed = job.restarts and job.eligible and job.reason in ("BeginTime", "None")
        verdict = "waits out the delay after its requeue" if delayed else "is not waiting for nodes"
        lead = f"Job {job.id} {verdict}. Slurm's own reason is: {job.reason}.{past}"
        return [lead, *(known.text for known in holding if delayed)]
    behind = _behind_holders(usable, snapshot)
    if behind and not holding:
        return [
            f"Job {job.id} waits. {behind[0]}{past}",
            *(known.text for known in circuits.concerning(usable)),
        ]
    if not holding:
        return [_not_held(job, circuits) + past]
    lead, *texts = _excluded(job, holding, usable, snapshot)
    return [lead + past, *behind, *_what_narrows_it(job), *texts, *_moves(job, demand, circuits, accepts)]


def _not_queued(job: Job, holding: list[Known], past: str, circuits: Knowledge) -> list[str]:
    if (ours := comment_text.read(job)).topic is Topic.HOLDING and job.booting:
        lead = f"Job {job.id} holds {job.nodes}, and is {ours.text}. Its time limit has not begun."
        texts = (known.text for known in circuits.concerning(names(job.nodes)) or holding)
        return [lead, *_what_narrows_it(job), *texts]
    if ours.topic is Topic.ENDED and job.cancelled:
        return [f"Job {job.id} was {ours.text}."]
    where = f"on {job.nodes}" if job.nodes else f"in partition {job.partitions}"
    state = "ended when a node failed" if job.died_with_node else f"is {job.state.lower().replace('_', ' ')}"
    return [f"Job {job.id} {state} {where}.{past}"]


def _anywhere(job: Job) -> Job:
    """Its ExcNodeList may be the agent's."""
    return job._replace(needs=job.needs._replace(avoided=""))


def _kept_off(job: Job, sentence: str, past: str, concerned: list[Known]) -> list[str]:
    """Its nodeset is open to other jobs, or has only just been shut."""
    return [
        f"Job {job.id} is {sentence}.{past}",
        *_what_narrows_it(job),
        *(known.text for known in concerned),
    ]


def _behind_holders(usable: Nodes, snapshot: Snapshot) -> list[str]:
    holders = [
        job.id
        for job in snapshot.jobs
        if job.booting
        and comment_text.read(job).topic is Topic.HOLDING
        and not usable.isdisjoint(names(job.nodes))
    ]
    if not holders:
        return []
    others = f" and {count(len(holders) - 1, 'other')}" if holders[1:] else ""
    return [
        f"It is behind job {holders[0]}{others}, which Slurm gave nodes first and which still waits for VMs."
    ]


def _excluded(job: Job, holding: list[Known], usable: Nodes, snapshot: Snapshot) -> list[str]:
    too_large = {
        known.name: needs for known in holding if (needs := _beyond_quota(job, known, usable, snapshot))
    }
    because = " and ".join(f"nodeset {known.name} is excluded{known.because}" for known in holding[:3])
    elsewhere = usable.difference(*(known.excluded for known in holding), snapshot.withdrawn)
    if len(too_large) == len(holding) and len(elsewhere) < job.size:
        lead = f"Job {job.id} can never start as it is: {min(too_large.values())}, so waiting will not help."
    elif len(elsewhere) >= job.size:
        lead = f"Job {job.id} waits: {because}, and Slurm has not given it any of its other nodes."
    else:
        lead = f"Job {job.id} waits: {because}."
    texts = (
        f"{known.text} But {too_large[known.name]}." if known.name in too_large else known.text
        for known in holding
    )
    return [lead, *texts]


def _moves(job: Job, demand: Demand, circuits: Knowledge, accepts: Callable[[Job, str], bool]) -> list[str]:
    partitions = list(
        islice((name for name in _roomy(job, demand, circuits) if accepts(job, name)), MOST_MOVES)
    )
    if not partitions:
        return []
    command = f"scontrol update jobid={shlex.quote(job.addressable)} partition="
    advice = "Another partition has nodes that suit it. To move it there:"
    return [advice, *(f" {command}{shlex.quote(name)}" for name in partitions)]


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
    if (bar := comment_text.read(job).over_budget) is Bar.SPENDING_UNKNOWN:
        return [
            f"A more expensive VM is allowed, but {bar.value}. An administrator has to run: capacity-circuit set-spent"
        ]
    if bar:
        whose = (
            f"the budget of account {job.needs.account}"
            if bar is Bar.ACCOUNT_BUDGET
            else "the month's budget"
        )
        return [
            f"A more expensive VM is allowed, but {whose} would not cover this job's time limit.",
            comment_text.advice_on_time_limit(job, bar),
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
    snapshot = circuits.snapshot
    in_doubt = union(known.nodes for known in circuits.by_name.values() if known.limited) - snapshot.idle
    partitions = demand.partitions_with_room(job, (snapshot.ready | snapshot.idle) - in_doubt)
    return (name for name in partitions if name not in job.partitions.split(","))
