"""The package as a user installs it, away from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lab import shapes
from lab.layout import WITH_FALLBACK
from lab.product import Product
from tests.helpers import ZONE_A, T, lands

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.install, pytest.mark.slurm]


def run(*argv, cwd="/"):
    return subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_replay_and_the_agent_work_with_no_google_library(route, tmp_path, slurm, compute):
    if route == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
        (source,) = tmp_path.glob("*.whl")
    else:
        copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__"))
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
            run(*git, *command)
        source = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    pins = ("-c", ROOT / "requirements-dev.txt")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "env/bin/python",
        "install",
        "-q",
        "--no-compile",
        *pins,
        source,
    )
    command = tmp_path / "env/bin/capacity-circuit"

    (tmp_path / "entry.json").write_text(
        json.dumps(shapes.audit_entry("hpc-a-0", T, "ZONE_RESOURCE_POOL_EXHAUSTED"))
    )
    assert (
        json.loads(run(command, "replay", tmp_path / "entry.json", "--json"))["events"][0]["kind"]
        == "stockout"
    )
    cluster = slurm(
        partitions=WITH_FALLBACK,
    )
    product = Product(cluster.box, cluster.config())
    product.command = command
    assert "[gcp] extra" in product.run("replay", "--project", "p").stderr
    with product.agent() as running:
        compute.run_out(ZONE_A)
        lands(cluster, cluster.submit(), "b")
        assert "move job" in running.output()
