"""Following a log."""

import pytest

from circuit_agent.slurm.logs import Follower


@pytest.fixture
def log(tmp_path):
    return tmp_path / "resume.log"


@pytest.fixture
def read(log, stack):
    follower = Follower(log)
    stack.callback(follower.close)
    return lambda: [line.message for line in follower.read()]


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
