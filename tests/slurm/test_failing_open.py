"""Whatever is wrong with us, Slurm's nodes are launched as they would have been."""

import shutil
import sys

import pytest

from lab.wait import until
from tests.helpers import ELSEWHERE, NEVER, ZONE_A, ZONE_C, a_pass, reaches

pytestmark = pytest.mark.slurm


def kill_the_agent(cluster, product):
    product.running.kill()


def break_the_config(cluster, product):
    product.config.write_text("this is not TOML")


def observe_only(cluster, product):
    product.config.write_text(f"observe_only = true\n{product.config.read_text()}")


def break_the_state(cluster, product):
    launches = cluster.dir / "agent-state/launches"
    (launches / "orders.json.new").mkdir()  # So that the agent cannot mend it.
    (launches / "orders.json").write_text('{"format": 1, "nodesets": 7}')


def block_the_records(cluster, product):
    (cluster.dir / "agent-state/launches/a.lock").mkdir()


def delete_the_environment(cluster, product):
    cluster.toolkit.install_stub(cluster.dir / "gone/bin/capacity-circuit-resume")


def break_the_environment(cluster, product):
    (program := cluster.dir / "broken").write_text(f"#!{sys.executable}\nimport no_such_module\n")
    program.chmod(0o755)
    cluster.toolkit.install_stub(program)


WAYS = [kill_the_agent, break_the_config, observe_only, break_the_state, block_the_records]


@pytest.mark.parametrize("fault", [*WAYS, delete_the_environment, break_the_environment])
def test_the_toolkit_launches_as_if_we_were_not_there(defended, compute, fault):
    cluster, product = defended(ELSEWHERE)
    fault(cluster, product)
    reaches(cluster, cluster.submit(), "RUNNING")
    compute.run_out(ZONE_A)
    reaches(cluster, cluster.submit("--no-requeue"), "NODE_FAIL")
    assert [(one.zone, one.failed) for one in compute.launches[:2]] == [(ZONE_A, False), (ZONE_A, True)]
    assert ZONE_C not in compute.vms.values()
    if fault not in (kill_the_agent, observe_only):
        # The alternative is no longer a reason to leave the nodeset in use.
        until(cluster.reserved, "the exclusion")


@pytest.mark.parametrize("vm_comes", [True, False])
def test_a_launch_that_is_killed_half_way_is_finished_by_the_agent(defended, compute, vm_comes):
    timers = "SuspendTime=300 SuspendTimeout=120 ResumeTimeout=" + ("600" if vm_comes else "150")
    cluster, product = defended(ELSEWHERE, extra=NEVER, timers=timers)
    compute.delay = 8
    for zone in (ZONE_A, ZONE_C)[: 2 - vm_comes]:
        compute.run_out(zone)
    job = cluster.submit()
    until(lambda: compute.under_way == [ZONE_C], "the second try")
    cluster.toolkit.kill_resume_programs()
    if vm_comes:
        reaches(cluster, job, "RUNNING")
        a_pass(product)
        assert product.nodeset("a")["alternatives"][0]["nodes"] == "hpc-a-0"
        assert product.nodeset("a")["phase"] in ("blocked", "probing")
    else:
        until(lambda: "deliver the failure of hpc-a-0" in product.running.output(), "the agent to tell Slurm")
        until(lambda: cluster.job(job)["Restarts"] == "1", "the requeue")
        assert "ResumeTimeout" not in cluster.log()
    until(lambda: not list((cluster.dir / "agent-state").rglob("config.yaml")), "the secrets to be removed")


def test_only_slurms_user_can_read_the_copy_of_the_toolkits_config(defended, compute):
    cluster, _ = defended()
    compute.delay = 20
    cluster.submit()
    (copy,) = until(lambda: list((cluster.dir / "agent-state").rglob("config.yaml")), "the copy")
    assert [path.stat().st_mode & 0o077 for path in (copy, copy.parent, copy.parents[2])] == [0, 0, 0]


def test_a_script_that_crashes_as_the_disk_fills_still_leaves_the_launch_to_the_toolkit(defended):
    cluster, _ = defended()
    script, launches = cluster.toolkit.home / "resume.py", cluster.dir / "agent-state/launches"
    shutil.copy(script, script.with_name("real.py"))
    cluster.box.script(
        "toolkit/resume.py",
        f"""case ${{SLURM_CONFIG_YAML:-}} in {launches}/*)
          for record in {launches}/a.*.json; do mkdir "$record.new"; done; exit 1 ;;
        esac
        exec {script.with_name("real.py")} "$@\"""",
    )
    reaches(cluster, cluster.submit("--no-requeue"), "RUNNING")
    assert "IsADirectoryError" in (cluster.dir / "log/resume.log").read_text()


def test_doctor_finds_a_toolkit_that_ignores_what_we_rely_on(defended):
    cluster, product = defended(ELSEWHERE)
    assert "[resume]" not in product.run("doctor").stdout
    script = cluster.toolkit.home / "resume.py"
    shutil.copy(script, script.with_name("real.py"))
    cluster.box.script(
        "toolkit/resume.py",
        f'SLURM_CONFIG_YAML={cluster.toolkit.config} exec {script.with_name("real.py")} "$@"',
    )
    assert "did not honour SLURM_CONFIG_YAML" in product.run("doctor").stdout
