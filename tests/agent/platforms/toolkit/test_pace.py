"""Rate limits, which slow all of a controller's scripts together, and the threads that errands share."""

import threading
from functools import partial

import pytest

from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook import operations
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.lanes import Backlog, Lane
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook.pace import LAUNCHES, OTHER_CALLS, SharedPace
from lab.toolkit.limits import Limits
from lab.wait import until
from tests.helpers import T


def sent_at(paces, limit_ends, seconds):
    """Each script tries every second."""
    times = []
    for now in range(T, T + seconds):
        for pace in [pace for pace in paces if pace.may_send(now)]:
            times.append(now - T)
            pace.refused(now, now + 0.1) if now < T + limit_ends else pace.accepted(now)
    return times


def test_scripts_share_a_pause_that_grows_and_all_go_on_once_a_call_is_accepted(tmp_path):
    paces = [SharedPace(str(tmp_path / "agent.sock"), LAUNCHES) for _ in range(3)]
    assert sent_at(paces, 60, 80) == [0, 0, 0, 2, 5, 10, 19, 36, 57, 78, 79, 79, 79]


def test_a_limit_on_launches_does_not_hide_their_answers(tmp_path):
    SharedPace(str(tmp_path / "agent.sock"), LAUNCHES).refused(T, T)
    assert SharedPace(str(tmp_path / "agent.sock"), OTHER_CALLS).may_send(T)


@pytest.mark.parametrize("text", ["", "[]", '{"until": 1e18, "refused": 1e18}', '{"later": 1}'])
def test_a_file_that_is_damaged_or_older_than_a_reboot_holds_nothing_up(tmp_path, text):
    (tmp_path / "pause-of-launches").write_text(text)
    assert SharedPace(str(tmp_path / "agent.sock"), LAUNCHES).may_send(T)


def test_a_script_that_cannot_write_the_file_slows_down_by_itself(tmp_path):
    assert sent_at([SharedPace(str(tmp_path / "gone/agent.sock"), LAUNCHES)], 60, 12) == [0, 2, 5, 10]


def test_our_lists_of_operations_draw_nothing_on_googles_quota_and_the_old_ones_would():
    ours = operations.inserts_since({"user": "u", "startTime": "t"}), operations.endings_since(T)
    assert [Limits().of_list(query["filter"]) for query in ours] == [None, None]
    assert Limits().of_list('operationGroupId = "7"')


def test_a_lane_has_few_threads_and_work_that_is_not_due_holds_none():
    lane, threads, done = Lane(4), set(), []

    def work(number):
        threads.add(threading.get_ident())
        done.append(number)

    for number in range(1000):
        lane.add(partial(work, number), after=3600 if number < 500 else 0)
    until(lambda: len(done) == 500, "the work that is due")
    assert (min(done), len(threads) <= 4) == (500, True)


def test_answers_are_read_only_once_the_launches_have_been_sent_or_have_had_their_time():
    backlog = Backlog(10)
    assert backlog.give_way(0)
    backlog.make_room("first")
    backlog.make_room("second")
    backlog.done(["first"])
    assert not backlog.give_way(0)
    backlog.done(["second"])
    assert backlog.give_way(0)
