"""Whatever is wrong with us, Slurm's nodes are launched as they would have been."""

import signal
import subprocess
import venv

import pytest

from capacity_circuit.errors import Problem
from circuit_agent.platforms.toolkit.hook import installing
from lab.product import Product
from lab.wait import until
from tests.helpers import ELSEWHERE, ZONE_A, ZONE_C, a_pass, reaches

pytestmark = pytest.mark.slurm
HOOK, PTH = installing.MODULE, "zz-capacity-circuit.pth"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def kill_the_agent(files, product):
    product.running.kill()


def hang_the_agent(files, product):
    product.running.popen.send_signal(signal.SIGSTOP)


def observe_only(files, product):
    product.config.write_text(f"observe_only = true\n{product.config.read_text()}")
    product.running.await_output("reloaded")


def remove_the_hook(files, product):
    product.ok("hook", "remove")
    assert [one.name for one in files.rglob("*.*")] == ["lab.pth"]


def be_of_another_release(files, product):
    edit(files / PTH, "agent.sock', '", "agent.sock', 'other")


def lose_the_file(files, product):
    (files / HOOK / "errand.py").unlink()


def cut_the_file_short(files, product):
    file = files / HOOK / "hook.py"
    file.write_text(file.read_text()[:5000])


def raise_before_asking(files, product):
    edit(files / HOOK / "client.py", "self.insert = Insert(", "self.insert = 1 / 0 + Insert(")


def raise_while_sending(files, product):
    edit(files / HOOK / "errand.py", "order = self.order\n", "order = 1 / 0\n")


OF_THE_HOOK = [
    remove_the_hook,
    be_of_another_release,
    lose_the_file,
    cut_the_file_short,
    raise_before_asking,
    raise_while_sending,
]
# These are met while Python itself starts, so it has to.
AT_THE_START = [remove_the_hook, lose_the_file, cut_the_file_short]


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, marks=pytest.mark.cold if fault in AT_THE_START else ())
        for fault in (kill_the_agent, hang_the_agent, observe_only, *OF_THE_HOOK)
    ],
)
def test_the_toolkit_launches_as_if_we_were_not_there(defended, compute, fault):
    cluster, product = defended(ELSEWHERE)
    fault(cluster.toolkit.site_packages, product)
    reaches(cluster, cluster.submit(), "RUNNING")
    compute.run_out(ZONE_A)
    reaches(cluster, cluster.submit("--no-requeue"), "NODE_FAIL")
    assert [(one.zone, one.failed) for one in compute.launches[:2]] == [(ZONE_A, False), (ZONE_A, True)]
    assert ZONE_C not in compute.vms.values()
    if fault in OF_THE_HOOK:  # The alternative is no longer a reason to leave the nodeset in use.
        until(cluster.reserved, "the exclusion")
        a_pass(product)
        assert "[resume]" in product.run("doctor").stdout


def test_when_the_agent_dies_half_way_the_script_gets_its_real_failure(defended, compute):
    cluster, product = defended(ELSEWHERE, later_toolkit=False)
    compute.failure_takes = 8
    compute.run_out(ZONE_A)
    job = cluster.submit("--no-requeue")
    until(lambda: compute.under_way, "the launch")
    product.running.kill()
    reaches(cluster, job, "NODE_FAIL")
    assert "ZONE_RESOURCE_POOL_EXHAUSTED" in cluster.reason("hpc-a-0")


@pytest.mark.no_hook
def test_no_other_program_of_the_toolkits_python_loads_it(slurm):
    cluster = slurm(sync_every=None)
    Product(cluster.box, cluster.toolkit_config()).ok("hook", "install")
    code = f"import sys; print({HOOK!r} in sys.modules, 'googleapiclient' in sys.modules)"
    python = [cluster.toolkit.home / "python/bin/python", "-c", code]
    loaded = [subprocess.check_output([*python, name], text=True) for name in ("setup.py", "/x/resume.py")]
    assert loaded == ["False False\n", "True True\n"]


def test_a_launch_in_flight_lets_go_of_slurms_pipe_so_that_it_can_reconfigure(defended, compute):
    cluster, _ = defended()
    compute.delay = 600
    command = ["setsid", str(cluster.toolkit.home / "resume.py"), "hpc-a-0"]
    in_the_background = [*cluster.box.beside, "sh", "-c", '"$@" &', "sh", *command]
    assert (
        subprocess.run(
            in_the_background, env=cluster.toolkit.env, capture_output=True, timeout=120
        ).returncode
        == 0
    )
    until(lambda: compute.under_way, "the launch to go on")


def test_only_slurms_user_can_reach_the_socket_and_the_ledger(defended):
    cluster, product = defended()
    a_pass(product)
    folder = cluster.dir / "agent-state/launches"
    assert ((folder / "agent.sock").is_socket(), folder.stat().st_mode & 0o077) == (True, 0)


def test_a_python_that_cannot_load_it_is_named_with_its_error(tmp_path):
    venv.create(tmp_path / "python", symlinks=True)
    (tmp_path / "resume.py").write_text(f"#!{tmp_path}/python/bin/python\n")
    with pytest.raises(Problem, match=r"python/bin/python says .*googleapiclient"):
        installing.install(tmp_path, tmp_path)
    assert not list(tmp_path.rglob("*.pth"))
