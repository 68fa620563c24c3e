"""Following a log."""

import os
import time
from datetime import datetime

import pytest

from circuit_agent.slurm.logs import ControllerLog, PlatformLog


@pytest.fixture
def log(tmp_path):
    return tmp_path / "resume.log"


@pytest.fixture
def read(log, stack):
    follower = PlatformLog(log)
    stack.callback(follower.close)
    return lambda: [line.message for line in follower.lines()]


def write(path, *messages, mode="ab", end=b"\n"):
    with path.open(mode) as file:
        file.writelines(b"2026-07-01 10:00:00,123 INFO: " + message + end for message in messages)


def test_a_log_that_appears_later_is_read_once(log, read):
    assert read() == []
    write(log, b"one", b"two")
    assert (read(), read()) == (["one", "two"], [])


def test_rotation_loses_no_line(log, read):
    write(log, b"one")
    read()
    write(log.rename(log.with_suffix(".1")), b"late")
    write(log, b"new")
    assert read() == ["late", "new"]


@pytest.mark.parametrize("after", [[b"x"], [b"longer than before", b"by far"]])
def test_truncation_is_noticed_even_if_the_log_has_grown_back(log, read, after):
    write(log, b"before")
    read()
    write(log, *after, mode="wb")
    assert read() == [message.decode() for message in after]


def test_half_a_line_waits_and_bad_bytes_spoil_nothing(log, read):
    write(log, b"caf\xc3", end=b"")
    assert read() == []
    with log.open("ab") as file:
        file.write(b"\xa9 \xff\nruns on\n")
    assert read() == ["café \ufffd\nruns on"]


def test_a_line_is_dated_rightly_whatever_time_zone_it_was_written_in(log, stack):
    """That includes the hour that comes twice when summer time ends."""
    now = time.time() // 1
    log.write_text(f"{datetime.fromtimestamp(now + 3600):%Y-%m-%d %H:%M:%S},000 INFO: one\n")
    follower = PlatformLog(log)
    stack.callback(follower.close)
    assert [line.time for line in follower.lines()] == [now]


@pytest.fixture
def believed(tmp_path, stack):
    """Appends to slurmctld's log, after it has been quiet, and returns the messages that are believed."""
    log = tmp_path / "slurmctld.log"
    log.touch()
    follower = ControllerLog(log)
    stack.callback(follower.close)

    def append(*lines):
        os.utime(log, (0, 0))
        follower.lines()
        with log.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        return [line.message for line in follower.lines()[1]]

    return append


REASON = "update_node: node n-0 reason set to: mine"


@pytest.mark.parametrize(
    "stamp",
    [
        "2026-07-01T10:00:00.123",
        "2026-07-01T10:00:00",
        "2026-07-01T10:00:00.123+02:00",
        "12345",
        "Jul 01 10:00:00",
        "Jul  1 10:00:00.123456 4321 rpcmgr       0x7f00",
    ],
)
def test_a_reason_is_read_in_every_log_time_format(believed, stamp):
    assert believed(f"[{stamp}] {REASON}") == [REASON]


def test_what_follows_a_users_text_is_not_believed_until_the_log_has_been_quiet(believed):
    stamp = "[2026-07-01T10:00:00.123]"
    assert believed(f"{stamp} sched: _update_job: setting name to x", f"{stamp} {REASON}") == []
    assert believed(f"{stamp} {REASON}") == [REASON]
