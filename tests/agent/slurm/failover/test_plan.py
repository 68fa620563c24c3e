"""The Slurm plan: a snapshot goes in, and actions come out."""

from dataclasses import replace

import pytest

from capacity_circuit.decision import Decision
from capacity_circuit.hostlist import expand
from capacity_circuit.model import Cause, Circuit
from capacity_circuit.policy import decide
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.daemon.database import Database
from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm import drain_watch
from circuit_agent.slurm.actions import ReturnNodes
from circuit_agent.slurm.drain_watch import Change, DrainWatch, WatchNotes
from circuit_agent.slurm.failover.notes import Bounce, FailoverNotes, Failure
from circuit_agent.slurm.failover.plan import plan
from circuit_agent.slurm.failover.situation import Site
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Stage
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.reading import Reading
from circuit_agent.slurm.snapshot import Group, Job, Needs, Partition, Reservation, Settings, Snapshot
from tests.helpers import STOCKOUT, T, failed, nodeset, situation_of, succeeded

SITE = Site(PLATFORMS["cluster-toolkit"])
A, B = expand("hpc-a-[0-7]"), expand("hpc-b-[0-7]")
OURS = "capacity-circuit-a"
NOW = T + 50
HEALTHY = Decision()
OPEN = decide(Circuit.of(failed(45)), NOW)
PROBING = decide(Circuit.of(failed()), NOW)
RETURNING = decide(Circuit.of(failed(), succeeded(45)), NOW)
WAITING = Job("1", "PENDING", "p", eligible=T, reason="Resources")
BOUNCED = Job("2", "PENDING", "p", 1, 1, T + 45, T + 166, reason="BeginTime", comment=STOCKOUT)
BOUNCE = Bounce(1, ("a",), {"a": T + 45})
FAILED = FailoverNotes(failures={"a": (Failure(T + 45, "hpc-a-0"),)}, bounces={"2": BOUNCE})
ALONE = {"p": A, "q": B}  # Partitions with no fallback.


def node(number, state, reason=""):
    return Group(expand(f"hpc-a-{number}"), node_flags(state), reason, T)


def ledger_of(launch):
    """With this as the launch of hpc-a-0."""
    ledger = Ledger()
    if launch:
        ledger.load("hpc-a-0", launch)
    return ledger


def planned(
    decision,
    *groups,
    jobs=(),
    notes=FAILED,
    site=SITE,
    reserved=None,
    partitions=None,
    now=NOW,
    exclusive=False,
    b=HEALTHY,
    launch=None,
    **keys,
):
    rest = (A | B).difference(*(group.nodes for group in groups))
    groups = [*groups, Group(rest, node_flags("idle+cloud+powered_down"))]
    snapshot = Snapshot(
        now,
        groups,
        partitions or {"p": A | B},
        jobs,
        reserved or {},
        Settings(partitions={"p": Partition(exclusive=exclusive)}),
    )
    return plan(
        situation_of(
            snapshot,
            notes,
            [nodeset(**keys), nodeset("b")],
            {"a": decision, "b": b},
            site,
            now,
            ledger_of(launch),
        )
    )


def done(*args, **options):
    return {action.verb: action.subject for action in planned(*args, **options).actions}


def held(decision, now=NOW, **changes):
    """The reservation that a plan for this decision leaves."""
    (create,) = planned(decision).actions
    comment = dict(term.partition("=")[::2] for term in create.argv)["comment"]
    return {OURS: Reservation(A, now, 300, now + 365 * 86400, comment=comment)._replace(**changes)}


def test_a_state_is_read_in_either_case():
    assert node_flags("IDLE*+CLOUD") == node_flags("idle+cloud") == {"idle", "cloud"}


@pytest.mark.parametrize(("tasks", "number"), [("3", 1), ("[1-100%4]", 100), ("[1-9:2,20]", 6)])
def test_each_waiting_task_of_an_array_counts(tasks, number):
    assert planned(OPEN, jobs=[WAITING._replace(id=f"1_{tasks}")]).rows[0].waiting == number


def test_a_job_is_held_back_once_and_only_by_a_shortage():
    def held_back(decision, job=WAITING, **options):
        return [row.held_back for row in planned(decision, jobs=[job], **options).rows]

    small_only = replace(RETURNING, refused=4, refused_until=NOW + 60)
    assert (held_back(OPEN, b=OPEN), held_back(HEALTHY)) == ([1, 0], [0, 0])
    assert (held_back(small_only), held_back(small_only, WAITING._replace(size=4))) == ([0, 0], [1, 0])


def test_the_exclusion_comes_first_and_leaves_warm_nodes_out():
    down = node(0, "down+powering_up+not_responding", STOCKOUT)
    actions = done(OPEN, down, node(7, "mixed"), jobs=[BOUNCED])
    assert list(actions.items()) == [("exclude", "hpc-a-[0-6]"), ("move", "job 2"), ("return", "hpc-a-0")]


def test_a_settled_cluster_needs_nothing_but_its_lease():
    assert done(Decision()) == done(OPEN, reserved=held(OPEN)) == {}
    (renewal,) = planned(OPEN, reserved=held(OPEN, NOW - 110)).actions
    assert (renewal.verb, renewal.argv[3]) == ("renew", "flags+=purge_comp=0-00:06:50")


def test_an_empty_exclusion_is_deleted_and_never_sent():
    assert done(OPEN, node("[0-7]", "idle"), reserved=held(OPEN)) == {"release": OURS}


def test_names_that_slurm_does_not_know_are_never_sent():
    assert done(OPEN, nodes="hpc-a-[0-99]") == {"exclude": "hpc-a-[0-7]"}


def test_a_huge_nodeset_is_excluded_in_blocks():
    nodes = expand("hpc-a-[0-24999]")
    actions = planned(OPEN, partitions={"p": nodes | B}, nodes="hpc-a-[0-24999]").actions
    assert [action.subject for action in actions] == [
        "hpc-a-[0-9999]",
        "hpc-a-[10000-19999]",
        "hpc-a-[20000-24999]",
    ]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("allocated+powering_up", STOCKOUT),
        ("down+drain+powering_up", STOCKOUT),
        ("down+powered_down", "bad disk"),
        ("down+powered_down", "bad disk : ResumeTimeout reached"),
        ("down+not_responding", STOCKOUT),
        ("idle+powering_down", STOCKOUT),
        ("down+powered_down", "ResumeTimeout reached"),  # It may have a VM, and the Toolkit's sync knows.
    ],
)
def test_only_a_node_that_is_down_from_a_launch_is_returned(state, reason):
    assert done(Decision(), node(0, state, reason)) == {}


def test_a_failed_node_of_an_exclusive_partition_is_returned():
    assert done(Decision(), node(0, "down+power_down+powering_up", STOCKOUT)) == {"return": "hpc-a-0"}


def test_a_returned_node_is_resumed_once_its_suspend_script_has_had_time():
    resting = node(0, "idle+powering_down", STOCKOUT)
    assert done(Decision(), resting, launch=Launch(T, Stage.FAILED, NOW - 2)) == {}
    assert done(Decision(), resting, launch=Launch(T, Stage.FAILED, NOW - 11)) == {"resume": "hpc-a-0"}


@pytest.mark.parametrize(
    "change",
    [
        {"state": "COMPLETING"},
        {"restarts": 0},
        {"reason": "JobHeldUser"},
        {"eligible": T + 145},
        {"restarts": 2},
        {"submitted": T + 49, "eligible": T + 170},
    ],
    ids=str,
)
def test_only_a_job_that_this_failure_bounced_is_moved(change):
    assert "move" not in done(OPEN, jobs=[BOUNCED._replace(**change)])


@pytest.mark.parametrize("change", [{"despite_exclusion": True}, {"too_soon": ("a",)}], ids=str)
def test_a_job_that_might_come_straight_back_keeps_its_delay(change):
    assert "move" not in done(
        OPEN, jobs=[BOUNCED], notes=replace(FAILED, bounces={"2": replace(BOUNCE, **change)})
    )


@pytest.mark.parametrize(("flag", "moved"), [("OVERLAP", False), ("MAINT", False), ("IGNORE_JOBS", True)])
def test_a_job_whose_reservation_overrides_ours_keeps_its_delay(flag, moved):
    job, theirs = BOUNCED._replace(needs=Needs(reservations="team")), Reservation(A, flags=frozenset([flag]))
    assert ("move" in done(OPEN, jobs=[job], reserved={"team": theirs})) == moved


def test_a_job_keeps_its_delay_while_the_circuit_is_closed():
    assert done(Decision(), jobs=[BOUNCED]) == {}


@pytest.mark.parametrize(
    "jobs",
    [
        [],
        [WAITING._replace(eligible=0)],
        [WAITING._replace(reason="QOSMaxJobsPerUserLimit")],
        [WAITING._replace(partitions="q")],
    ],
)
def test_there_is_no_probe_without_demand(jobs):
    assert "probe" not in done(PROBING, jobs=jobs)


def test_a_job_that_has_just_started_elsewhere_is_demand():
    running = Job("1", "RUNNING", "p", started=T, nodes="hpc-b-0")
    assert done(PROBING, jobs=[running])["probe"] == "hpc-a-0"
    assert "probe" not in done(PROBING, jobs=[running._replace(started=T - 3600)])


def test_a_probe_is_never_a_node_that_someone_has_set_aside():
    aside = (
        node(0, "idle+drain+powered_down", "mine"),
        node(1, "down+powered_down", "mine"),
        node(3, "idle+powered_down", "old"),
    )
    actions = done(
        PROBING, *aside, jobs=[WAITING], reserved={"maintenance": Reservation(expand("hpc-a-2"), end=T + 999)}
    )
    assert actions == {"exclude": "hpc-a-[0-7]", "probe": "hpc-a-4"}


@pytest.mark.parametrize(("start", "inside"), [(T, "theirs"), (T + 86400, "")], ids=["now", "tomorrow"])
def test_a_nodeset_that_someone_has_reserved_is_still_probed_and_let_back(start, inside):
    theirs, job = (
        {"theirs": Reservation(A, start, end=start + 999)},
        WAITING._replace(needs=Needs(reservations=inside)),
    )
    assert done(PROBING, jobs=[job], reserved=theirs)["probe"] == "hpc-a-0"
    assert done(RETURNING, reserved=theirs, partitions=ALONE) == {"exclude": "hpc-a-[4-7]"}


def test_a_job_with_nowhere_else_to_go_is_not_counted_as_moved():
    def moved(partitions):
        actions = planned(OPEN, jobs=[BOUNCED], partitions=partitions).actions
        return [action.moved for action in actions if action.verb == "move"]

    assert (moved({"p": A | B}), moved({"p": A, "q": B})) == ([1], [0])


def test_a_probe_that_hangs_is_followed_by_another():
    def again(age):
        notes, probe = FailoverNotes(last_probe_times={"a": NOW - age}), Launch(NOW - age, spare=True)
        return done(PROBING, node(0, "idle+powering_up"), jobs=[WAITING], notes=notes, launch=probe).get(
            "probe"
        )

    assert (again(100), again(181)) == (None, "hpc-a-1")


@pytest.mark.parametrize(
    ("jobs", "exclusive", "booted", "kept"),
    [
        ([WAITING._replace(size=2)], False, 1, True),
        ([WAITING], True, 1, True),
        ([WAITING._replace(size=2)], True, 1, False),
        ([], False, 1, False),
        ([WAITING._replace(eligible=T - 99)], False, 76, False),
    ],
)
def test_a_probes_vm_is_kept_only_for_a_job_that_it_suits(jobs, exclusive, booted, kept):
    actions = done(
        RETURNING,
        node(0, "idle"),
        jobs=jobs,
        launch=Launch(T, Stage.UP, NOW - booted, created=T, spare=True),
        placement=True,
        exclusive=exclusive,
        partitions=ALONE,
    )
    assert ("power down" not in actions, "hpc-a-0" not in expand(actions["exclude"])) == (kept, kept)


def kept_out(*args, **options):
    return done(*args, **{"partitions": ALONE} | options).get("exclude")


def test_the_allowance_counts_booting_nodes_and_fits_the_smallest_job():
    assert kept_out(RETURNING) == "hpc-a-[4-7]"
    assert kept_out(RETURNING, node("[5-7]", "allocated+powering_up")) == "hpc-a-[1-4]"
    assert kept_out(RETURNING, jobs=[WAITING._replace(size=6), WAITING._replace(size=8)]) == "hpc-a-[6-7]"


def test_a_jobs_own_node_list_cannot_break_the_plan():
    assert kept_out(RETURNING, jobs=[WAITING._replace(requested="hpc-a-0, switch{s1}")]) == "hpc-a-[4-7]"


def test_with_a_free_fallback_no_node_is_freed_ahead_of_the_job_that_might_be_split():
    assert kept_out(RETURNING, partitions={"p": A | B}) == "hpc-a-[0-7]"


def test_the_gradual_return_frees_all_of_a_jobs_nodes_or_too_few_to_start_it():
    two_free = Group(expand("hpc-b-[2-7]"), node_flags("allocated"))
    six, both = WAITING._replace(size=6), {"p": A | B}
    assert kept_out(RETURNING, two_free, jobs=[six], partitions=both) == "hpc-a-[6-7]"
    many = [six._replace(id=str(n)) for n in range(9)]
    assert kept_out(RETURNING, two_free, jobs=many, partitions=both) in ("hpc-a-[3-7]", "hpc-a-[6-7]")


def test_at_a_quota_a_job_of_several_nodes_is_its_own_probe_but_never_sooner_than_slurm_would_try_it():
    decision, job = decide(Circuit.of(failed(0, Cause.QUOTA)), NOW), WAITING._replace(size=2)
    assert done(decision, jobs=[job], partitions=ALONE) == {"exclude": "hpc-a-[2-7]"}
    assert done(decision, jobs=[BOUNCED._replace(size=2, eligible=NOW)], partitions=ALONE) == {
        "exclude": "hpc-a-[0-7]"
    }
    assert done(decision, jobs=[job, WAITING], partitions=ALONE)["probe"] == "hpc-a-0"


def test_an_open_circuit_that_no_job_wants_needs_no_polling():
    assert planned(OPEN, reserved=held(OPEN)).again > planned(OPEN, reserved=held(OPEN), jobs=[WAITING]).again


def test_a_job_over_quota_cannot_make_up_its_size_with_idle_vms():
    decision = decide(Circuit.of(failed(-500, Cause.QUOTA, size=4), succeeded(-400)), NOW)
    assert kept_out(decision, node("[0-4]", "idle"), jobs=[WAITING._replace(size=6)]) == "hpc-a-[5-7]"


def test_a_job_probe_frees_nodes_but_not_for_a_job_on_its_way_down_the_tiers():
    site, asking = replace(SITE, jobless_probes=False), WAITING._replace(size=2, requested="hpc-a-7")
    assert done(PROBING, jobs=[asking], site=site) == {"exclude": "hpc-a-[1-6]"}
    on_its_way = Job("3", "CONFIGURING", "p", restarts=1, started=T, nodes="hpc-b-0")
    assert done(PROBING, jobs=[asking, on_its_way], site=site) == {"exclude": "hpc-a-[0-7]"}


def test_anothers_evidence_leaves_a_partitions_last_nodeset_a_probes_worth():
    borrowed, both = replace(OPEN, borrowed=True), {"p": A | B, "q": A}
    assert done(borrowed, partitions={"p": A, "q": B})["exclude"] == "hpc-a-[1-7]"
    assert done(borrowed, partitions=both)["exclude"] == "hpc-a-[0-7]"
    assert (
        done(borrowed, partitions=both, jobs=[WAITING._replace(partitions="q")])["exclude"] == "hpc-a-[1-7]"
    )
    assert planned(OPEN, partitions=both).stranded == ["q"]


def test_a_drain_that_we_undid_is_put_back():
    notes = WatchNotes({"hpc-a-0": Change(NOW - 2, STOCKOUT, NOW, "mine")})
    snapshot = Snapshot(NOW, [node(0, "idle+powering_down")], {"p": A})
    (action,) = drain_watch.plan(notes, snapshot).actions
    assert action.argv[2:] == ("nodename=hpc-a-0", "state=drain", 'reason="mine"')
    rested = ledger_of(Launch(T, Stage.FAILED, T))
    contested = snapshot.claimed_too(notes.lost_drains)
    assert (
        plan(situation_of(contested, FAILED, [nodeset()], {"a": Decision()}, SITE, NOW, rested)).actions == []
    )


def test_a_drain_is_watched_for_until_slurm_has_carried_out_the_power_down():
    notes = WatchNotes({"hpc-a-0": Change(T - 5, "")})
    for time, group in ((T - 4, node(0, "down+power_down")), (T + 1, node(0, "idle+powering_down", "mine"))):
        notes = drain_watch.advance(notes, Snapshot(time, [group], {"p": A}), [], SITE.platform)
    assert notes.lost_drains == {"hpc-a-0": "mine"}


@pytest.mark.parametrize(("then", "put_back"), [("powering_down", True), ("powering_up+power_down", False)])
def test_a_drain_that_a_person_has_ended_is_not_put_back(then, put_back):
    notes = WatchNotes({"hpc-a-0": Change(T - 1, "")})
    for time, state in ((T, "drain+powering_up+power_down"), (T + 20, then)):
        snapshot = Snapshot(time, [node(0, f"idle+{state}", "mine")], {"p": A})
        notes = drain_watch.advance(notes, snapshot, [], SITE.platform)
    assert bool(drain_watch.plan(notes, snapshot).actions) == put_back


def test_a_second_drain_before_the_power_down_is_put_back():
    notes, pending = WatchNotes({"hpc-a-0": Change(T - 1, "")}), "idle+powering_up+power_down"
    states = (f"{pending}+drain", "first"), (pending, ""), ("idle+powering_down", "second")
    for seconds, (state, reason) in enumerate(states):
        group = Group(expand("hpc-a-0"), node_flags(state), reason, T + seconds)
        notes = drain_watch.advance(notes, Snapshot(T + seconds, [group], {"p": A}), [], SITE.platform)
    assert notes.lost_drains == {"hpc-a-0": "second"}


def test_a_drain_is_put_back_though_the_clock_has_been_set_back():
    notes, seen = WatchNotes({"hpc-a-0": Change(T - 1, "")}), [node(0, "idle+powering_down", "mine")]
    notes = drain_watch.advance(notes, Snapshot(T - 300, seen, {"p": A}), [], SITE.platform)
    assert notes.lost_drains == {"hpc-a-0": "mine"}


def test_an_allowance_of_one_frees_a_node_that_a_job_of_one_can_use():
    team = {"team": Reservation(expand("hpc-a-[0-1]"), end=NOW + 9999)}
    jobs = [WAITING._replace(id="9", size=2, needs=Needs(reservations="team")), WAITING]
    actions = done(replace(RETURNING, allowance=1), jobs=jobs, reserved=team, partitions=ALONE)
    assert actions["exclude"] == "hpc-a-[0-1,3-7]"


def test_the_drain_watch_follows_an_action_whatever_the_log_calls_it(monkeypatch):
    monkeypatch.setattr(ReturnNodes, "verb", "bring back")
    watch = DrainWatch(Database(SqliteStore()), None, SITE.platform, frozenset)
    reading = Reading(Snapshot(NOW, [], {"p": A}), [], [], A)
    watch.intend(reading, ReturnNodes.of(["hpc-a-0"]), NOW)
    assert list(watch.notes.recall(WatchNotes).changes) == ["hpc-a-0"]


def test_a_small_job_gets_a_node_when_both_its_nodesets_have_refused_a_large_launch():
    held = replace(RETURNING, allowance=1, refused=2, refused_until=NOW + 900)
    actions = planned(held, b=held, jobs=[WAITING._replace(id="9", size=2), WAITING]).actions
    assert [action.subject for action in actions] == ["hpc-a-[1-7]", "hpc-b-[0-7]"]


@pytest.mark.parametrize(
    ("waiting", "probed"), [([], True), ([WAITING._replace(partitions="q", size=2)], False)]
)
def test_a_job_that_has_started_buys_no_probe_with_quota_that_another_waits_for(waiting, probed):
    at_quota = decide(Circuit.of(failed(cause=Cause.QUOTA, quota="C2_CPUS")), NOW)
    started = Job("3", "RUNNING", "p", nodes="hpc-b-0", started=NOW - 9)
    actions = done(at_quota, b=at_quota, jobs=[started, *waiting], partitions={"p": A | B, "q": B})
    assert ("probe" in actions) == probed


def test_a_job_whose_launch_is_under_way_buys_no_probe_with_its_own_quota():
    at_quota = decide(Circuit.of(failed(cause=Cause.QUOTA, quota="C2_CPUS")), NOW)
    started = Job("3", "CONFIGURING", "p", nodes="hpc-b-0", started=NOW - 1)
    launching = Group(expand("hpc-b-0"), node_flags("allocated+cloud+powering_up"))
    assert "probe" not in done(at_quota, launching, b=at_quota, jobs=[started])


@pytest.mark.parametrize(
    ("b_quota", "waiting_in", "launch", "excluded"),
    [
        ("C2_CPUS", "pq", None, ["hpc-a-[0-7]", "hpc-b-[2-7]"]),  # b failed first.
        ("C2_CPUS", "p", None, ["hpc-a-[2-7]", "hpc-b-[0-7]"]),
        ("C2_CPUS", "q", Launch(NOW - 1), ["hpc-a-[0-7]", "hpc-b-[0-7]"]),
        ("N2_CPUS", "pq", None, ["hpc-a-[2-7]", "hpc-b-[2-7]"]),
    ],
)
def test_jobs_try_one_quota_in_turn(b_quota, waiting_in, launch, excluded):
    a = decide(Circuit.of(failed(0, Cause.QUOTA, quota="C2_CPUS")), NOW)
    b = decide(Circuit.of(failed(-60, Cause.QUOTA, quota=b_quota)), NOW)
    jobs = [WAITING._replace(id=name, partitions=name, size=2) for name in waiting_in]
    actions = planned(a, b=b, jobs=jobs, partitions=ALONE, notes=FailoverNotes(), launch=launch).actions
    assert sorted(action.subject for action in actions) == excluded


def test_a_nodeset_that_jobs_wait_for_is_excluded_first():
    actions = planned(OPEN, b=OPEN, jobs=[WAITING._replace(partitions="q")], partitions=ALONE).actions
    assert [action.subject for action in actions] == ["hpc-b-[0-7]", "hpc-a-[0-7]"]


@pytest.mark.parametrize(("platform", "another"), [("cluster-toolkit", True), ("soperator", False)])
def test_a_probe_that_hangs_is_joined_by_another_unless_it_is_a_pod_that_keeps_trying(platform, another):
    pending, site = node(0, "idle+cloud+powering_up"), Site(PLATFORMS[platform])
    actions = done(PROBING, pending, jobs=[WAITING], launch=Launch(T, spare=True), site=site, now=T + 600)
    assert ("probe" in actions) == another
