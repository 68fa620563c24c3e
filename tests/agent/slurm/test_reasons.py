"""Which reasons come back, and what the restart check makes of a log."""

import pytest

from capacity_circuit.loglines import Line
from capacity_circuit.text import moment
from circuit_agent.platforms import PLATFORMS
from circuit_agent.slurm.doctor import restarts
from circuit_agent.slurm.listings import node_flags
from circuit_agent.slurm.reasons import ReasonHistory, ReasonRules
from circuit_agent.slurm.snapshot import Group, Snapshot
from tests.helpers import T

NODE = frozenset(["n"])
HEALTH = "Scheduler health check failed"


def written(*steps, platform="parallelcluster"):
    """What the last of some passes writes. A step is a state, a reason, and reasons that only the log saw."""
    rules, known = ReasonRules(PLATFORMS[platform], "{reason} ({marker})"), ReasonHistory()
    for number, (state, reason, *logged) in enumerate(steps):
        time = T + 10 * number
        snapshot = Snapshot(
            time + 5, [Group(NODE, node_flags(state), reason, time + 4, "alice")], {"p": NODE}
        )
        known = rules.advance(
            known,
            snapshot,
            [Line(time, f"update_node: node n reason set to: {text}") for text in logged],
            NODE,
        )
    return [
        action.argv[-1][len('reason="') : -1]
        for action in rules.restorations(rules.standing(known, snapshot), snapshot)
    ]


def test_a_restored_reason_is_not_written_again():
    assert written(("idle+drain", "mine"), ("down+drain", HEALTH)) == [f"mine ({HEALTH})"]
    assert written(("idle+drain", "mine"), ("down+drain", HEALTH), ("down+drain", f"mine ({HEALTH})")) == []


def test_nothing_nests_even_if_the_agents_state_is_lost():
    assert written(("down", f"mine ({HEALTH})"), ("down", "Node failing checks")) == [
        "mine (Node failing checks)"
    ]


def test_a_newer_reason_wins_even_if_we_wrote_over_it():
    assert written(("idle+drain", "old"), ("down+drain", f"old ({HEALTH})", "new")) == [f"new ({HEALTH})"]


def test_a_reason_from_before_the_node_was_healthy_never_returns():
    assert written(("idle+drain", "mine"), ("idle", "mine"), ("down", HEALTH)) == []


def test_many_markers_do_not_push_the_original_out():
    assert written(("down", "mine"), *[("down", f"Node failing {n}") for n in range(30)]) == [
        "mine (Node failing 29)"
    ]


@pytest.mark.parametrize(
    ("platform", "first", "second"),
    [
        ("parallelcluster", "mine", "(Code:InsufficientInstanceCapacity)x"),
        ("parallelcluster", "Not responding", HEALTH),
        ("soperator", "[node_problem] disk", "ResumeTimeout reached"),
        ("soperator", "mine", "Kill task failed"),
        ("cluster-toolkit", "odd State=x", "GCP Error: no"),
    ],
)
def test_strings_that_a_platform_matches_are_neither_changed_nor_written(platform, first, second):
    assert written(("down", first), ("down", second), platform=platform) == []


def test_the_restart_check_counts_what_followed_each_restart(tmp_path):
    lines = [(2 * 86400, "the last line")]
    for start in (1000, 5000, 9000):
        lines += [(start, "Running as primary controller"), (start + 300, "error: Nodes a-1 not responding")]
    lines += [
        (990, "Topology configuration updated"),
        (8999, "Attempting to reconfigure"),
        (20000, "error: Nodes a-2 not responding"),
    ]
    lines += [(time, "requeue job JobId=1 due to failure of node a-1") for time in (5400, 30000)]
    log = tmp_path / "slurmctld.log"
    log.write_text(
        "".join(f"[{moment(T + time):%Y-%m-%dT%H:%M:%S}.000] {text}\n" for time, text in sorted(lines))
    )
    (fault,) = restarts.examine(log, PLATFORMS["cluster-toolkit"], log.parent)
    assert fault.text == (
        "slurmctld restarted 1.0 times a day over 2 days. 1 of 2 restarts followed a topology update. 3 of 4"
        " `not responding` lines came 300 s after a restart or a reconfigure, and 1 job was"
        " requeued within ten minutes of those."
    )
