"""A program from the fork server behaves as one that was started afresh."""

import os
import signal
import sys
from pathlib import Path

import pytest

from lab import forks
from lab.processes import Process
from lab.wait import until

pytestmark = pytest.mark.install  # It needs Linux, as `make check` does not.
PROGRAMS = {
    "its surroundings": "print(sys.argv[1:], __name__, os.getcwd(), os.environ['WORD'], time.tzname)",
    "an exit code": "sys.exit(3)",
    "a last word": "sys.exit('no')",
    "a signal": "os.kill(os.getpid(), 15)",
    "a thread that outlasts it": "threading.Timer(0.1, print, ['later']).start(); atexit.register(print, 'last')",
    "its threads and files": "print(len(os.listdir('/proc/self/task')), os.listdir('/proc/self/fd'))",
}


def script(folder, code):
    (path := folder / "program.py").write_text(f"import atexit, os, sys, threading, time\n{code}\n")
    return [sys.executable, path]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.namespaces
def test_it_prints_and_ends_as_it_would_have(tmp_path, name):
    outcomes = {}
    for fork in (False, True):
        argv = [*script(tmp_path, PROGRAMS[name]), "one", "two words"]
        with Process(argv, {"WORD": "né", "TZ": "PST8"}, fork=fork) as process:
            assert isinstance(process.popen, forks.Forked) == fork
            outcomes[fork] = process.popen.wait(120), process.output()
    assert outcomes[True] == outcomes[False]


@pytest.mark.namespaces
def test_a_bug_shows_its_traceback(tmp_path):
    done = forks.run(script(tmp_path, "1 / 0"), os.environ, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[-1]) == (
        1,
        "",
        "ZeroDivisionError: division by zero",
    )


def test_it_is_killed_when_whoever_started_it_dies(tmp_path):
    starts = """from lab.processes import Process
child = Process([sys.executable, "-m", "timeit", "import time; time.sleep(999)"], {}, fork=True)
print(child.popen.pid, flush=True); time.sleep(999)"""
    with Process(script(tmp_path, starts), {"PYTHONPATH": str(Path(__file__).parents[2])}) as starter:
        child = Path("/proc", until(lambda: starter.output().strip(), "the child's id"))
        assert child.exists()
        starter.popen.send_signal(signal.SIGKILL)
        until(lambda: not child.exists(), "the child to end")


@pytest.mark.cold
def test_a_cold_test_has_no_server():
    assert not forks.can_start({})
