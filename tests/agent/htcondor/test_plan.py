"""The HTCondor plan and sizing: a snapshot goes in, and actions come out."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.model import Circuit
from capacity_circuit.policy import decide
from capacity_circuit.report import Row
from circuit_agent.config import NodesetConfig
from circuit_agent.htcondor import reading
from circuit_agent.htcondor.failover.plan import plan, release
from circuit_agent.htcondor.sizing import plan as sizing
from circuit_agent.htcondor.sizing.notes import SizingNotes, advance
from circuit_agent.htcondor.snapshot import (
    ExecutePoint,
    Factory,
    IdleJob,
    Instance,
    InstanceGroup,
    Kind,
    PoolSnapshot,
    Size,
)
from circuit_agent.htcondor.why import why
from tests.helpers import T, failed, succeeded

NOW = T + 50
OPEN, PROBING = decide(Circuit.of(failed(45)), NOW), decide(Circuit.of(failed()), NOW)
RETURNING = decide(Circuit.of(failed(), succeeded(45)), NOW)
SMALL = Kind("a", "a", Size(1, 1000, 0))
MOVED = SMALL._replace(at="b", moved=NOW - 30)


def group(name, **keys):
    return NodesetConfig(name=name, **{"cpus": 4, "memory": 8000, **keys})


def moves(decision, *kinds, machines=None, others=None, **fallback):
    nodesets = {
        "a": group("a", gpus=1, fallbacks=["b", "c"]),
        "b": group("b", **fallback),
        "c": group("c", os="windows"),
    }
    snapshot = PoolSnapshot(
        NOW, [IdleJob((1, n), kind) for n, kind in enumerate(kinds)], machines=machines or {}
    )
    decisions = {"a": decision, "b": others or Decision(), "c": Decision()}
    return [f"{action.verb} {action.subject}" for action in plan(snapshot, nodesets, decisions, NOW).actions]


def test_idle_jobs_leave_an_open_circuit_and_go_back_when_it_closes():
    assert moves(OPEN, SMALL, SMALL) == ["move 2 idle jobs from a to b"]
    assert moves(OPEN, MOVED) == moves(Decision(), SMALL) == []
    assert moves(Decision(), MOVED) == ["move back 1 idle jobs from b to a"]


@pytest.mark.parametrize(
    ("change", "fallback"),
    [
        ({"size": Size(4, 0, 0)}, {"cpus": 2}),
        ({"size": Size(1, 9000, 0)}, {}),
        ({"size": Size(1, 0, 1)}, {}),
        ({"spot": False}, {"spot": True}),
        ({}, {"os": "windows"}),
        ({"stays": "it has opted out"}, {}),
    ],
)
def test_a_job_moves_only_to_a_fallback_that_it_fits(change, fallback):
    assert moves(OPEN, SMALL._replace(**change), **fallback) == ["note why on 1 idle jobs in a"]


def test_a_probe_is_one_vms_worth_and_spares_jobs_that_have_just_moved():
    assert moves(PROBING, *[SMALL] * 10) == ["move 6 idle jobs from a to b"]
    assert moves(PROBING, *[MOVED] * 10) == []
    assert moves(PROBING, *[MOVED._replace(moved=T - 600)] * 10) == ["move back 4 idle jobs from b to a"]
    assert moves(RETURNING, *[MOVED] * 20) == ["move back 16 idle jobs from b to a"]


def test_a_working_vm_of_an_open_group_is_kept_busy():
    assert moves(OPEN, *[SMALL] * 5, machines={"a-0": ExecutePoint("a-0", "a", Size(2, 8000, 0), True)}) == [
        "move 3 idle jobs from a to b"
    ]


def test_a_job_whose_fallback_is_out_too_waits_at_home():
    assert moves(OPEN, MOVED, others=OPEN) == ["move back 1 idle jobs from b to a"]


def routed(kinds, decision=OPEN, *, sized=False, max_size=100, **snapshot):
    nodesets = {name: group(name, max_size=max_size) for name in "bcd"} | {
        "a": group("a", fallbacks=["b", "c"])
    }
    jobs = [IdleJob((1, n), kind) for n, kind in enumerate(kinds)]
    decisions = dict.fromkeys("bcd", Decision()) | {"a": decision}
    return plan(PoolSnapshot(NOW, jobs, **snapshot), nodesets, decisions, NOW, sized=sized)


def subjects(routing):
    return [action.subject for action in routing.actions]


def test_jobs_overflow_a_fallback_that_is_at_its_max_size_and_then_queue_where_they_are():
    assert subjects(routed([SMALL] * 10, max_size=1)) == ["10 idle jobs from a to b"]
    assert subjects(routed([SMALL] * 10, sized=True, max_size=1)) == [
        "6 idle jobs from a to b",
        "4 idle jobs from a to c",
    ]
    assert subjects(routed([MOVED] * 4 + [MOVED._replace(at="c")] * 9, sized=True, max_size=1)) == []


def test_a_moved_job_that_its_owner_has_pinned_elsewhere_stays_there():
    repinned = MOVED._replace(at="d")
    assert subjects(routed([repinned])) == subjects(routed([repinned], Decision())) == []
    assert routed([repinned]).demand["d"] == {SMALL.size: 1}


def test_a_job_goes_home_though_its_fallback_or_its_home_has_left_the_config():
    for at, home in ("da", "xa", "bx"):
        job = Kind(at, home, SMALL.size, placed=True)
        assert subjects(routed([job], Decision())) == [f"1 idle jobs from {at} to {home}"]


def test_a_job_leaves_a_fallback_that_refuses_it_and_no_vm_is_kept_for_it_there():
    assert subjects(routed([MOVED._replace(refused=frozenset("b"))])) == ["1 idle jobs from b to c"]
    routing = routed([MOVED._replace(refused=frozenset("bc"))], PROBING)
    assert (subjects(routing), routing.demand) == (["1 idle jobs from b to a"], {"a": {SMALL.size: 1}})


def test_a_factory_is_not_moved_and_its_jobs_to_come_are_the_fallbacks_demand():
    routing = routed([SMALL, SMALL], factories=[Factory(1, SMALL, 5, 2)])
    assert (subjects(routing), routing.demand["b"]) == (["2 idle jobs from a to b"], {SMALL.size: 7})


def test_a_factory_that_0_2_0_moved_goes_back_unless_that_would_overwrite_another_pin():
    factories, nodesets = [Factory(1, MOVED, 5, 2)], {"a": group("a", fallbacks=["b"]), "b": group("b")}
    for other, back in ((MOVED, True), (MOVED._replace(at="d"), False)):
        snapshot = PoolSnapshot(NOW, [IdleJob((1, 0), MOVED), IdleJob((1, 1), other)], factories)
        for actions in (
            routed([MOVED, other], Decision(), factories=factories).actions,
            release(snapshot, nodesets),
        ):
            assert ("factory 1 from b to a" in [action.subject for action in actions]) == back


def test_a_fallbacks_own_jobs_have_the_first_claim_on_it():
    jobs = [MOVED._replace(at="c"), *[Kind("b", "b", SMALL.size)] * 4]
    assert subjects(routed(jobs, sized=True, max_size=1)) == []


def test_a_job_that_cannot_run_at_home_does_not_take_its_probe():
    whole_vm = SMALL._replace(size=Size(4, 0, 0))
    routing = routed([whole_vm._replace(spot=True), whole_vm], PROBING)
    assert routing.demand["a"] == {whole_vm.size: 1}


def test_a_job_does_not_wait_behind_a_vm_with_too_little_disk():
    machines = {"a-0": ExecutePoint("a-0", "a", Size(2, 8000, 0, 40), True)}
    assert subjects(routed([SMALL._replace(size=Size(1, 0, 0, 40))], machines=machines)) == []
    assert subjects(routed([SMALL._replace(size=Size(1, 0, 0, 60))], machines=machines))


@pytest.mark.parametrize("change", [{"spot": True}, {"size": Size(1, 7900, 0)}, {"size": Size(1, 0, 0, 101)}])
def test_a_job_that_the_groups_real_vms_cannot_run_is_no_demand(change):
    routing = routed([SMALL, SMALL._replace(**change)], Decision(), sizes={"a": Size(4, 7800, 0, 100)})
    assert (routing.demand["a"], routing.misfits) == ({SMALL.size: 1}, {"a": 1})


def test_a_job_that_fits_no_group_is_not_stranded_by_a_stockout():
    routing = routed([SMALL._replace(size=Size(16, 0, 0))])
    assert (routing.stranded, routing.misfits) == (set(), {"a": 1})
    assert "asks for more than" in routing.actions[0].argv[-1]


def sized(demand, decision=None, instances=None, machines=(), working=(), notes=None, **keys):
    instances, nodeset = instances or {}, group("a", gpus=2, **keys)
    snapshot = PoolSnapshot(NOW, machines={one.name: one for one in machines}, working=frozenset(working))
    notes, found = (
        notes or SizingNotes(spare_since=dict.fromkeys(instances, T)),
        InstanceGroup(instances, len(instances)),
    )
    decision = decision or Decision()
    need = sizing.need(nodeset, found, Counter(demand), decision, snapshot, notes)
    return [
        f"{one.verb} {one.subject}"
        for one in sizing.plan(nodeset, found, need, decision, snapshot, notes, 10)
    ]


UP, CREATING = Instance("link", True, False, False), Instance("link", False, True, False)
EMPTY = ExecutePoint("a-0", "a", Size(4, 8000, 2), False, Size(4, 8000, 2))


@pytest.mark.parametrize(
    ("demand", "vms"),
    [
        ({Size(1, 0, 0): 9}, 3),
        ({Size(1, 5000, 0): 3}, 3),
        ({Size(1, 0, 1): 5}, 3),
        ({Size(3, 0, 0): 2, Size(1, 0, 0): 2}, 2),
        ({Size(1, 0, 0): 9000}, 100),
    ],
)
def test_jobs_are_packed_by_cpu_memory_and_gpu(demand, vms):
    assert sized(demand) == [f"grow a to {vms}"]


def test_growth_stays_within_the_allowance_and_counts_what_is_on_its_way():
    many = {Size(4, 0, 0): 50}
    assert (sized(many, OPEN), sized(many, PROBING), sized(many, RETURNING)) == (
        [],
        ["grow a to 1"],
        ["grow a to 4"],
    )
    assert sized(many, PROBING, {"a-0": CREATING}) == sized({Size(4, 0, 0): 1}, instances={"a-0": UP}) == []
    assert sized({Size(8, 0, 0): 1}) == []
    never_joined = SizingNotes(changed_at={"a-0": T - 86400})
    assert sized({Size(4, 0, 0): 1}, instances={"a-0": UP}, notes=never_joined) == []
    assert sized({}, min_idle=2) == ["grow a to 2"]


def test_only_a_vm_that_is_stuck_or_has_left_the_pool_with_no_job_is_deleted():
    up, retired = {"a-0": UP}, SizingNotes(retired=("a-0",))
    assert (
        sized({}, OPEN, {"a-0": CREATING._replace(failing=True)})
        == sized({}, instances=up, notes=retired)
        == ["delete a-0"]
    )
    assert sized({}, instances=up, machines=[EMPTY]) == ["retire a-0"]
    assert sized({}, instances=up, machines=[EMPTY], working=["a-0"]) == sized({}, instances=up) == []
    assert (
        sized({}, instances=up, notes=retired, working=["a-0"])
        == sized({}, instances=up, notes=retired, machines=[EMPTY])
        == []
    )


def test_a_failing_vm_is_left_to_its_group_while_the_circuit_is_closed_and_a_queued_one_for_ever():
    one, failing = {Size(4, 0, 0): 1}, {"a-0": CREATING._replace(failing=True)}
    old = SizingNotes(changed_at={"a-0": T - 86400})
    assert sized(one, instances=failing) == sized(one, instances=failing, notes=old, flex_start=True) == []
    assert sized(one, instances=failing, notes=old) == ["delete a-0"]


def test_a_vm_that_never_joined_is_deleted_once_no_job_has_needed_it_for_long():
    def after(seconds, demand):
        notes = SizingNotes(changed_at={"a-0": T - 86400}, spare_since={"a-0": NOW - seconds})
        return sized(demand, instances={"a-0": UP}, notes=notes)

    assert after(60, {}) == after(1000, {SMALL.size: 1}) == []
    assert after(1000, {}) == ["delete a-0"]


def seen(notes, seconds, instance=UP, machines=(), advance=advance):
    groups = {"a": InstanceGroup({"a-0": instance}, 1)}
    snapshot = PoolSnapshot(T + seconds, machines={one.name: one for one in machines}, groups=groups)
    return advance(notes, snapshot, whole=True)


def test_an_old_vm_that_is_being_created_again_has_its_full_time():
    notes = seen(seen(SizingNotes(), -86400), 40, CREATING)
    assert sized({Size(4, 0, 0): 1}, instances={"a-0": CREATING}, notes=notes) == []


def test_a_retired_vm_that_stays_in_the_pool_with_no_job_is_told_again():
    def after(seconds, machine):
        notes = SizingNotes().retiring("a-0", NOW - seconds)
        return sized({}, instances={"a-0": UP}, machines=[machine], notes=notes)

    assert after(10, EMPTY) == after(400, EMPTY._replace(busy=True)) == []
    assert after(400, EMPTY) == ["retire again a-0"]


def test_a_groups_size_is_the_most_that_any_of_its_vms_has_lately_had():
    faulty, busy = EMPTY._replace(name="a-1", total=Size(4, 8000, 0)), EMPTY._replace(busy=True)
    measured = partial(seen, advance=reading.advance)
    notes = measured(measured(reading.GroupNotes(), 0, machines=[busy, faulty]), 10, machines=[faulty])
    assert notes.vm_sizes == {"a": (T, EMPTY.total)}
    assert measured(notes, 4000).vm_sizes == {}


def test_why_explains_the_first_idle_job_of_a_cluster():
    rows = [f"1\t{proc}\ta\tundefined\tundefined" for proc in (10, 2)]
    assert why("5", SimpleNamespace(queue=lambda *_: rows), [])[0].startswith("Job 5.2 is idle")


@pytest.mark.parametrize(
    ("status", "states", "expected"),
    [
        (1, {}, "last noted that X. The agent's state cannot be read from here, so this cannot tell"),
        (1, {"b": OPEN}, "The agent does not watch that group"),
        (1, {"a": Decision()}, "pinned to a. As far as the agent knows, a has capacity available."),
        (1, {"a": OPEN}, "It waits because X."),
        (7, {"a": OPEN}, "is suspended"),
    ],
)
def test_why_claims_no_more_than_it_knows(status, states, expected):
    client = SimpleNamespace(queue=lambda *_: [f'{status}\t0\t"a"\t"a"\t"X"'])
    rows = [Row(group(name), decision, 0, False) for name, decision in states.items()]
    said = why("5", client, rows)[0]
    assert (expected in said, "circuit" in said) == (True, False)
