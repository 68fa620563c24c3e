"""Which choice a request tries next, by the agent's orders. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from math import inf

from capacity_circuit.hostlist import expand
from circuit_agent.resume.orders import Choice, Orders, Origin
from circuit_agent.resume.queries import Job, NodeState
from circuit_agent.resume.record import Record, Request, live_vms

SAME_CHOICE_GAP = 25  # Seconds between a request's tries of one choice, for errors that open no circuit.


class NoTry(Enum):
    QUEUE = "another launch's answer may make way for it"
    WAIT = "its job would rather wait than fail"
    GIVE_UP = "Slurm has to be told"


class Chooser:
    def __init__(
        self, nodeset: str, orders: Orders, records: Sequence[Record], states: Sequence[NodeState], now: float
    ) -> None:
        """`records` are all the nodeset's, which know more than the orders do."""
        self.orders, self.heard, self.now = orders.nodesets[nodeset], set(orders.heard), now
        self.own, self.static = self.orders.choices[0], expand(self.orders.static)
        self.nodes = expand(self.orders.nodes)
        self.last_vms = {node: origin for origin, nodes in self.orders.vms for node in expand(nodes)}
        self.live = live_vms(states, records, self.last_vms, self.own.origin)
        self._origins = Counter(self.live.values())
        self.in_flight, self.just_failed = Counter[str](), set[str]()
        for record in sorted(records, key=lambda record: record.began):
            for request, one in record.tries:
                if not one.ended and not record.orphaned:
                    self.in_flight[one.choice] += len(request.nodes)
                elif one.error and one.run not in self.heard:
                    self.just_failed.add(one.choice)
                if one is request.tries[-1]:
                    self.last_vms |= dict.fromkeys(request.vms, one.origin)

    def choose(self, request: Request, jobs: Sequence[Job]) -> Choice | NoTry:
        """`jobs` are those on its nodes, once it has failed."""
        if probed := self.probed(request):
            return NoTry.GIVE_UP if request.tries else probed
        waits = any(self._would_wait(job, request) for job in jobs)
        permitted = [one for one in self.orders.choices if self._permitted(one, request)]
        hopeful = [one for one in permitted if self._hopeful(one, request, again=waits)]
        for choice in hopeful:
            if self._fits(choice, request) and self.in_flight[choice.name] < (choice.allowance or inf):
                return choice
        if hopeful and self.in_flight:
            return NoTry.QUEUE
        if not request.tries:  # Slurm has asked, and without us there would be a try.
            return next((one for one in permitted if self._fits(one, request)), NoTry.GIVE_UP)
        return NoTry.WAIT if waits else NoTry.GIVE_UP

    def take(self, request: Request, choice: Choice) -> None:
        self.in_flight[choice.name] += len(request.nodes)
        self.live |= dict.fromkeys(request.nodes, choice.origin)
        self._origins[choice.origin] += len(request.nodes)

    def probed(self, request: Request) -> Choice | None:
        name = None if request.jobs else self.orders.probes.get(request.nodes[0])
        return next((one for one in self.orders.choices if one.name == name), None)

    def names_in_use(self, request: Request, choice: Choice) -> list[str]:
        """A name is unique only within its zone, so Google would not refuse a second VM with one of these."""
        return [node for node in request.nodes if self.last_vms.get(node, choice).zones != choice.zones]

    def _would_wait(self, job: Job, request: Request) -> bool:
        if self.now < self.orders.spared_until.get(job.name, 0):
            return True
        not_judged_yet = request.tries[0].run not in self.heard
        return not job.requeues and (not_judged_yet or job.name in self.orders.cornered)

    def _permitted(self, choice: Choice, request: Request) -> bool:
        may_cost_more = bool(request.jobs) and self.static.isdisjoint(request.nodes)
        return choice.permitted and (may_cost_more or not choice.dearer)

    def _hopeful(self, choice: Choice, request: Request, *, again: bool) -> bool:
        tried = [one.ended for one in request.tries if one.choice == choice.name]
        if tried and not (again and self.now - max(tried) >= SAME_CHOICE_GAP):
            return False
        too_large = len(request.nodes) >= (choice.refused or inf)
        return choice.allowance != 0 and not too_large and choice.name not in self.just_failed

    def _fits(self, choice: Choice, request: Request) -> bool:
        """Whether it keeps to one zone, and to `max_nodes`."""
        others = self._origins - Counter(self.live[node] for node in request.nodes if node in self.live)
        beside = (
            set(others)
            if self.orders.one_zone
            else {self.live[node] for node in request.peers if node in self.live}
        )
        if not self.nodes.issuperset(request.peers):
            beside.add(self.own.origin)  # The job has nodes of another nodeset, whose zone is not known here.
        return all(one.zones == choice.zones for one in beside) and len(request.nodes) <= room(choice, others)


def room(choice: Choice, vms: Mapping[Origin, int]) -> float:
    """How many more VMs `max_nodes` allows."""
    return (choice.max_nodes or inf) - sum(
        n for origin, n in vms.items() if origin.choice in choice.counted_with
    )
