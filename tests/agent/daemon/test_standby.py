"""A primary and a backup slurmctld, each with an agent, and one state folder."""

import pytest

from lab.product import Product
from lab.wait import until

pytestmark = pytest.mark.slurm
BACKUP = "SlurmctldHost=backup(127.0.0.2)\nCommunicationParameters=NoCtldInAddrAny\nSlurmctldTimeout=6"


def on_host(name):
    return ["unshare", "--uts", "sh", "-c", f'echo {name} > /proc/sys/kernel/hostname; exec "$@"', "sh"]


def test_only_the_agent_of_the_controller_that_is_in_control_runs_and_it_has_the_others_state(slurm, stack):
    cluster = slurm(extra=BACKUP, sync_every=None)
    with (cluster.dir / "hosts").open("a") as hosts:
        hosts.write("127.0.0.2 backup\n")
    primary_pid = (cluster.dir / "run/slurmctld.pid").read_text()
    (cluster.dir / "run/slurmctld.pid").unlink()
    cluster.run(*on_host("backup"), "slurmctld")
    until(lambda: cluster.run("scontrol", "ping").count("is UP") == 2, "the backup")
    product = Product(cluster.box, cluster.config())
    backup = stack.enter_context(product.agent(prefix=on_host("backup"), says="standing by"))
    primary = stack.enter_context(product.agent(prefix=on_host("controller")))
    product.ok("open", "a", "--for", "1h")
    until(cluster.reserved, "the exclusion")
    assert "watching" not in backup.output()

    cluster.run("sh", "-c", f"kill {primary_pid}")
    primary.await_output("standing by, while backup is in control")
    backup.await_output("a is open")
    product.ok("close", "a")
    backup.await_output("release capacity-circuit-a")
