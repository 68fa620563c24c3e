"""A worker's death fails one test, and no more."""

import subprocess
import sys
from pathlib import Path

TESTS = """import os, pytest
@pytest.mark.xdist_group("together")
@pytest.mark.parametrize("number", range(3))
def test_in_a_group(number):
    if number == 1:
        os._exit(1)
@pytest.mark.parametrize("number", range(3))
def test_alone(number):
    pass
"""


def test_the_other_tests_run_and_the_deadly_one_is_not_tried_again(tmp_path):
    (tmp_path / "test_deadly.py").write_text(TESTS)
    plugins = ["--disable-plugin-autoload", "-p", "xdist.plugin", "-p", "tests.scheduling"]
    argv = [
        sys.executable,
        "-m",
        "pytest",
        *plugins,
        "-q",
        "-n1",
        "--dist=loadgroup",
        f"--rootdir={tmp_path}",
        tmp_path,
    ]
    done = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=300)
    assert "1 failed, 5 passed in" in done.stdout, done.stdout
