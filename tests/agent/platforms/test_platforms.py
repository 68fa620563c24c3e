"""Clusters shaped like ParallelCluster's and Soperator's, from `init` alone."""

import os
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

from lab.layout import WITH_FALLBACK
from lab.processes import Process
from lab.product import COMMAND, Product
from lab.wait import until
from tests.helpers import NEVER, ZONE_A, a_pass, lands

pytestmark = pytest.mark.slurm
SIDECAR = Path(__file__).parents[3] / "deploy/soperator/sidecar"


def shaped_like(slurm, platform, extra="", **layout):
    cluster = slurm(
        partitions=WITH_FALLBACK, sync_every=None, toolkit_log=False, exclusive=False, extra=extra, **layout
    )
    (cluster.dir / platform).mkdir()
    shutil.copy(cluster.dir / "slurm/scripts/resume", cluster.dir / platform)
    with (cluster.dir / "slurm.conf").open("a") as conf:
        conf.write(f"ResumeProgram={cluster.dir}/{platform}/resume\n")
    cluster.run("scontrol", "reconfigure")
    until(
        lambda: f"/{platform}/" in cluster.run("scontrol", "show", "config", check=False), "the new program"
    )
    return cluster


def in_a_machine_of_its_own(*mounts):
    return ["unshare", "--mount", "sh", "-ec", "\n".join([*mounts, 'exec "$@"']), "sh"]


@pytest.mark.no_hook
def test_on_parallelcluster_a_reason_is_kept_though_slurm_is_not_on_the_path(slurm, stack, tmp_path):
    cluster = shaped_like(slurm, "parallelcluster")
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/bin").symlink_to(cluster.box.bin)
    (state := cluster.dir / "var-lib").mkdir()
    machine = in_a_machine_of_its_own(f"mount --bind {tmp_path} /opt", f"mount --bind {state} /var/lib")
    env = {"PATH": "/usr/bin:/bin", "CAPACITY_CIRCUIT_CONFIG": str(tmp_path / "config.toml")}
    subprocess.run([*machine, COMMAND, "init"], env=env, check=True)
    stack.enter_context(Process([COMMAND, "agent"], env, prefix=machine)).await_output("watching")
    cluster.update("hpc-a-1", "state=drain", "reason=GPU0 Xid 79")
    a_pass(Product(cluster.box, f'cluster = "hpc"\nstate_dir = "{state}/capacity-circuit"'))
    cluster.update("hpc-a-1", "state=down", "reason=Scheduler health check failed")
    until(lambda: cluster.reason("hpc-a-1") == "GPU0 Xid 79 (Scheduler health check failed)", "the reason")
    assert (
        "ERROR [platform] This cluster is parallelcluster's"
        in Product(cluster.box, cluster.config()).run("doctor").stdout
    )


@pytest.mark.no_hook
def test_soperators_sidecar_moves_a_job_with_no_log_and_a_read_only_root(slurm, compute, stack):
    timers = "SuspendTime=1000000000 SuspendTimeout=20 ResumeTimeout=15"
    cluster = shaped_like(slurm, "soperator", f"{NEVER}\nSlurmctldLogFile=/dev/null", timers=timers)
    (state := cluster.dir / "var-lib").mkdir()
    pod = in_a_machine_of_its_own(f"mount --bind {state} /var/lib", "mount -o remount,bind,ro /")
    env = {
        "PATH": f"{COMMAND.parent}:{cluster.box.bin}:/usr/bin:/bin",
        "CAPACITY_CIRCUIT_CONFIG": "/var/lib/config.toml",
    }

    def alive():
        return subprocess.run([*pod, SIDECAR, "alive"], env=env, check=False).returncode == 0

    cluster.stop_controller()
    sidecar = stack.enter_context(Process([SIDECAR], env, prefix=pod))
    stack.callback(lambda: print(sidecar.output()))
    sidecar.await_output("is slurmctld up?")
    assert alive()
    cluster.start_controller()
    sidecar.await_output("watching")
    compute.mute_zones.add(ZONE_A)
    lands(cluster, cluster.submit(), "b", restarts=1)
    assert (alive(), tomllib.loads((state / "config.toml").read_text())["platform"]) == (True, "soperator")
    good = (state / "config.toml").read_text()
    (state / "config.toml").write_text("not TOML")
    for saved in state.rglob("last-config*"):
        saved.unlink()
    os.kill(int((state / "config.toml.pid").read_text()), signal.SIGTERM)
    until(
        lambda: "Error: /var/lib/config.toml: not valid TOML" in sidecar.output() and alive(),
        "a failed start",
    )
    assert subprocess.run([*pod, COMMAND, "status", "--alive"], env=env, check=False).returncode == 1
    (state / "config.toml").write_text(good)
    until(lambda: sidecar.output().count("watching") == 2, "the agent to start again")
    sidecar.stop()
    assert sidecar.output().count("INFO stopped") == 2


def test_refresh_follows_the_nodesets_keeps_observe_only_and_never_undoes_an_edit(slurm):
    cluster = slurm(sync_every=None)
    product = Product(cluster.box, "")
    product.config.unlink()
    state = str(cluster.dir / "kept")
    product.ok("init", "--observe-only", "--cloud-project", "ops", "--state-dir", state)
    conf = cluster.dir / "slurm.conf"
    conf.write_text(f"{conf.read_text()}NodeName=hpc-c-0 State=CLOUD\nPartitionName=c Nodes=hpc-c-0\n")
    cluster.stop_controller()
    cluster.start_controller()
    product.ok("init", "--refresh")
    config = tomllib.loads(product.config.read_text())
    assert (list(config["nodesets"]), config["observe_only"], config["cloud"]["project"]) == (
        ["a", "b", "c"],
        True,
        "ops",
    )
    assert config["state_dir"] == state
    product.config.write_text(product.config.read_text().replace("observe_only = true\n", ""))
    assert "Wrote" in product.ok("init", "--refresh")
    assert "observe_only" not in tomllib.loads(product.config.read_text())
    product.config.write_text(edited := f"lease = 100\n{product.config.read_text()}")
    assert ("has been edited" in product.ok("init", "--refresh"), product.config.read_text()) == (
        True,
        edited,
    )
