"""Which nodes to probe. A job buys one probe for each pool that it could use."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_circuit.decision import Phase
from capacity_circuit.hostlist import ordered
from capacity_circuit.offering import OWN
from capacity_circuit.policy import LONGEST_WAIT
from capacity_circuit.tracks import count_launches
from circuit_agent.slurm.actions import Probe
from circuit_agent.slurm.demand import JUST_NOW, Want
from circuit_agent.slurm.failover import spares
from circuit_agent.slurm.failover.allowance import allowance, probe_proves_nothing
from circuit_agent.slurm.failover.facts import Facts
from circuit_agent.slurm.failover.situation import Situation
from circuit_agent.slurm.launches.outlook import usable
from circuit_agent.slurm.ledger.launch import Purpose, Stage
from circuit_agent.slurm.snapshot import Nodes

# In seconds.
PROBE_GAP = 25  # The least time between probes, for when a failed one leaves no evidence.
PROBE_TIMEOUT = 180  # If its VM has not been created by then, another node is tried.


def probes(
    parts: Mapping[str, Facts], excluded: Mapping[str, Nodes], behind: Collection[str], situation: Situation
) -> Iterator[Probe]:
    """`excluded` is what this pass excludes, by nodeset. `behind` are those that wait their turn under a quota."""
    if not situation.site.jobless_probes or not any(part.decision.limited for part in parts.values()):
        return
    by_offering = {name: _by_offering(part) for name, part in parts.items()}
    chosen: set[str] = set()
    for want in sorted(situation.demand.wants, key=lambda want: not want.waiting):
        by_pool = defaultdict(list)
        for name in want.nodesets.keys() & parts.keys():
            for part in by_offering[name]:
                by_pool[_pool(part)].append(part)
        for alike in sorted(by_pool.values(), key=lambda alike: alike[0].decision.next_probe or 0):
            if chosen.isdisjoint(part.name for part in alike) and (
                probe := _probe_among(alike, want, excluded, behind)
            ):
                chosen.add(probe.nodeset)
                yield probe


def _by_offering(part: Facts) -> list[Facts]:
    """While some offering has no limit, each job's launch probes the others at no risk to the job."""
    situation = part.situation
    if part.name not in situation.outlooks:
        return [part]
    if not part.decision.limited:
        return []
    offerings = usable(situation.picture.menus[part.name], situation.needs(part.name))
    return [replace(part, offering=offering) for offering in offerings if not offering.only_for_jobs]


def _pool(part: Facts) -> tuple[str, ...]:
    """What it draws on, as far as that is known."""
    outage, nodeset = part.decision.outage, part.offering or part.nodeset
    if outage and outage.silent:
        return (nodeset.name,)  # The fault is in its image or its scripts, and it has a longer wait.
    if part.quota:
        return (part.quota,)
    return tuple(nodeset.pools.values()) or (nodeset.reservation, *nodeset.zones)


def _probe_among(
    alike: Sequence[Facts], want: Want, excluded: Mapping[str, Nodes], behind: Collection[str]
) -> Probe | None:
    """Nodesets that draw on one pool are probed one at a time, in turn."""
    out = [part for part in alike if part.decision.outage and part.decision.phase is not Phase.OVERRIDDEN]
    if not out or any(map(_being_probed, alike)):
        return None
    if not _due(max(out, key=lambda part: part.decision.next_probe or 0), want):
        return None
    if not want.waiting:
        out = _for_a_started_job(out, alike, want)
    for part in sorted(out, key=lambda part: (_last_probe(part), part.name)):
        if probe := _probe_of(part, want, excluded[part.name], waits_its_turn=part.name in behind):
            return probe
    return None


def _for_a_started_job(out: Sequence[Facts], alike: Sequence[Facts], want: Want) -> list[Facts]:
    """A job that has already started elsewhere buys one VM at most."""
    recovered = [part for part in alike if not part.decision.out]
    if any(part.situation.now - _last_probe(part) < JUST_NOW for part in recovered):
        return []
    return [part for part in out if want in part.just_wanted and not _room_is_spoken_for(part)]


def _probe_of(part: Facts, want: Want, excluded: Nodes, *, waits_its_turn: bool) -> Probe | None:
    # A node may be left free for a job to have an alternative. On a probe, that job would fail with it.
    candidates = ordered(part.launchable & want.usable & excluded)
    if not candidates or allowance(part, waits_its_turn=waits_its_turn) or probe_proves_nothing(part):
        return None
    node = min(candidates, key=lambda node: _cost(node, part, want))
    return Probe((node,), part.offering.key if part.offering else OWN, nodeset=part.name)


def _room_is_spoken_for(part: Facts) -> bool:
    """At a quota, a probe's VM would take the room that a job needs in another nodeset."""
    return bool(part.quota) and part.quota in part.situation.awaited_quotas


def _last_probe(part: Facts) -> float:
    return part.situation.notes.last_probe_times.get(part.name, 0)


def _due(part: Facts, want: Want) -> bool:
    outage = part.decision.outage
    if part.decision.probing or not outage:
        return True
    # Launches that are not ours, such as a static node's, can fail so often that no probe would ever be due.
    since = max(outage.start, _last_probe(part))
    failures = part.situation.notes.failures.get(part.name, ())
    put_off = count_launches(failure.time for failure in failures if failure.time > since) > 1
    return bool(want.waiting) and put_off and part.situation.now - since > LONGEST_WAIT and not outage.silent


def _tried_by_a_holder(part: Facts) -> bool:
    """A job that holds its node makes the very attempts that a probe would."""
    waiting = part.nodes & part.situation.ledger.at(Stage.WANTED)
    return any(job.size == 1 for node in waiting for job in part.situation.picture.jobs_on.get(node, ()))


def _being_probed(part: Facts) -> bool:
    spare = {
        node: launch for node, launch in spares.spares(part).items() if launch.purpose is not Purpose.TRIAL
    }
    in_flight = [launch for launch in spare.values() if launch.stage is not Stage.UP]
    if _tried_by_a_holder(part):
        return True
    if part.decision.outage and part.decision.outage.silent:
        return bool(in_flight)  # Each is paid for, so ResumeTimeout has to end one before the next.
    if in_flight and part.situation.site.platform.launch_keeps_trying:
        return True
    if part.quota and spare.keys() - spares.unwanted(part):
        return True  # The job has its VM, and a second would take quota from the next.
    creating = any(
        not launch.created and part.situation.now - launch.began < PROBE_TIMEOUT for launch in in_flight
    )
    return creating or part.situation.now - _last_probe(part) < PROBE_GAP


def _cost(node: str, part: Facts, want: Want) -> tuple[bool, bool, bool]:
    """Best is a node that the job names, with nobody's old reason on it, and that may be powered down again."""
    reason = part.situation.snapshot.reason(node)
    persons = bool(reason) and not part.situation.site.platform.from_launch(reason)
    return node not in want.named, persons, node in part.situation.snapshot.static
