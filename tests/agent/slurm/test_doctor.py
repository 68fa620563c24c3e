"""Each fault that `doctor` claims to find, planted in a real lab."""

import os
import re
import subprocess

import pytest

from lab.product import Product
from lab.sandbox import NOBODY
from lab.wait import until

pytestmark = pytest.mark.slurm
HEALTHY = {"partitions": {"main": "ALL Default=YES"}}


def findings(product, *options, user=0):
    done = product.run("doctor", "--ignore", "requeue", *options, user=user)
    found = re.findall(r"(?m)^(?:WARNING|ERROR) \[(\w+)\] (.+)\n  Fix: .+$", done.stdout)
    assert (len(found) * 2, done.stderr) == (len(done.stdout.splitlines()), "")
    return done.returncode, found


def checks(product, *options, user=0):
    code, found = findings(product, *options, user=user)
    return code, [check for check, _ in found]


def test_it_is_silent_on_a_healthy_lab_and_finds_faults_of_the_agents_side(slurm):
    cluster = slurm(**HEALTHY)
    product = Product(cluster.box, cluster.config())
    assert checks(product) == (1, ["agent"])
    product.ok("agent", "--once")
    assert findings(product) == (0, [])
    assert checks(product, user=NOBODY) == (2, ["rights", "log"])

    def with_config(text):
        return Product(cluster.box, text, name="other")

    assert checks(with_config(cluster.config(nodesets={"a": {"nodes": "hpc-a-[0-9]"}}))) == (1, ["config"])
    assert checks(with_config(cluster.config(nodesets={"a": {"nodes": "typo-[0-7]"}}))) == (2, ["config"])
    assert checks(with_config("clusterr = 1")) == (2, ["config"])
    same_pool = with_config(cluster.config(nodesets={"b": {"zones": ["us-central1-a"]}}))
    assert (checks(same_pool), checks(same_pool, "--ignore", "fallback")) == ((1, ["fallback"]), (0, []))
    assert checks(with_config(cluster.config("[power]"))) == (1, ["power", "power"])
    unwritable = with_config(cluster.config('[metrics]\ntextfile = "/missing/metrics.prom"'))
    assert (unwritable.run("agent", "--once").returncode, checks(unwritable)) == (1, (2, ["agent"]))
    product.ok("agent", "--once")
    topology = cluster.config(
        f'[topology]\nfile = "{cluster.dir}/topology.conf"\nplacement_file = "/dev/null"'
    )
    assert checks(with_config(topology)) == (1, ["topology"])
    for wrong in (topology.replace("/dev/null", "/missing"), topology.replace("/topology.", "/no/topology.")):
        assert checks(with_config(wrong)) == (2, ["topology", "topology"])
    (cluster.dir / "topology.conf").symlink_to("cloud_topology.conf")
    assert checks(with_config(topology)) == (2, ["topology"])
    cluster.stop_controller()
    assert checks(product) == (2, ["read"])


def on_a_terminal(product):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown:
        argv = [product.command, "doctor", "--ignore", "requeue"]
        done = subprocess.run(argv, env=os.environ | product.env, stdout=terminal, timeout=180, check=False)
        os.close(terminal)
        return done.returncode, " ".join(shown.read(10_000).decode().split())


def test_a_person_is_told_that_an_agent_which_only_observes_saves_no_job(slurm):
    cluster = slurm(**HEALTHY)
    product = Product(cluster.box, cluster.config())
    product.ok("agent", "--once")
    assert on_a_terminal(product) == (0, "All is well.")
    product.config.write_text(f"observe_only = true\n{cluster.config()}")
    code, said = on_a_terminal(product)
    assert (code, "observe_only" in said, "saves no job" in said) == (0, True, True)
    assert findings(product) == (0, [])  # It was set on purpose, so a script has nothing to act on.


@pytest.mark.parametrize(
    ("layout", "code", "check", "text"),
    [
        ({"partitions": {"main": "ALL", "lone": "a"}}, 1, "fallback", "Partition lone has no fallback"),
        ({"timers": "SuspendTime=-1"}, 2, "power", "no node can ever power up"),
        ({"timers": "SuspendTime=1000000000"}, 1, "power", "never power down"),
        ({"extra": "SuspendExcStates=CLOUD"}, 1, "power", "SuspendExcStates=CLOUD"),
        ({"extra": "NodeSet=few Nodes=hpc-a-0\nSuspendExcNodes=few,b"}, 1, "power", "names few, which"),
        ({"extra": "SlurmctldLogFile=/tmp/only-in-the-lab.log"}, 1, "log", "cannot be read"),
        ({"suite": "bookworm"}, 1, "version", "Slurm 22.05"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_finds_a_fault_in_slurms_config(slurm, layout, code, check, text):
    cluster = slurm(**HEALTHY | layout)
    exit_code, found = findings(Product(cluster.box, cluster.config()), "--ignore", "agent")
    assert (exit_code, {name for name, _ in found}) == (code, {check})
    assert text in found[0][1]


def test_it_warns_of_a_resume_program_that_a_new_controller_would_lack(slurm, tmp_path):
    cluster = slurm(**HEALTHY, root_changes=str(tmp_path))
    cluster.run("install", "-D", "/bin/true", "/etc/capacity-circuit/resume")
    with (cluster.dir / "slurm.conf").open("a") as conf:
        conf.write("ResumeProgram=/etc/capacity-circuit/resume\n")
    cluster.stop_controller()
    cluster.start_controller()
    ((check, text),) = findings(Product(cluster.box, cluster.config()), "--ignore", "agent")[1]
    assert (check, "is no longer installed" in text) == ("platform", True)


@pytest.mark.no_hook
def test_it_asks_for_requeue_on_resume_failure_only_where_slurm_has_it(slurm):
    cluster = slurm(**HEALTHY)
    said = Product(cluster.box, cluster.config()).run("doctor").stdout
    assert ("[requeue]" in said) == (cluster.version >= (25, 5))


def test_it_tells_a_restart_after_a_topology_update_from_a_reconfigure(slurm):
    cluster = slurm(**HEALTHY)
    product = Product(cluster.box, cluster.config())
    started = int(cluster.run("date", "+%s"))
    until(lambda: int(cluster.run("date", "+%s")) > started, "the next second")
    with (cluster.dir / "log/slurmsync.log").open("a") as log:
        stamp = cluster.run("date", "+%F %T,%3N").strip()
        print(stamp, "INFO: Topology configuration updated. Reconfiguring Slurm.", file=log)
    cluster.run("scontrol", "reconfigure")
    assert findings(product, "--ignore", "agent") == (0, [])
    cluster.stop_controller()
    cluster.start_controller()
    ((check, text),) = findings(product, "--ignore", "agent")[1]
    assert (check, "1 of 2 restarts followed a topology update" in text) == ("restarts", True)


@pytest.mark.cloud
def test_it_makes_a_round_trip_through_the_cloud(slurm, deploy):
    cluster, cloud = slurm(**HEALTHY), deploy()
    product = Product(cluster.box, cluster.config(cloud.config("hpc")), cloud.env)
    assert findings(product, "--ignore", "agent") == (0, [])
    assert cloud.store.reports() == {}  # A dead agent must not look alive because doctor ran.
    wrong = Product(cluster.box, cluster.config(cloud.config("nobody")), cloud.env, "wrong")
    assert "cannot publish to agent-nobody" in findings(wrong, "--ignore", "agent")[1][0][1]
    cloud.reports.kill()
    assert checks(product, "--ignore", "agent", "--wait", "3s") == (2, ["cloud"])
