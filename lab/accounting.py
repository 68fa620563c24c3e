"""A real slurmdbd, and its database, in a sandbox."""

from lab.sandbox import Sandbox
from lab.wait import until

_CONF = """
AuthInfo=socket={dir}/munge.socket
DbdHost=controller
SlurmUser=root
LogFile={dir}/log/slurmdbd.log
PidFile={dir}/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def start(box: Sandbox, cluster: str) -> None:
    data = f"--datadir={box.dir}/database"
    options = ("--no-defaults", data, "--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=8M")
    (box.dir / "database").mkdir()
    server = (
        "--user=root",
        "--skip-grant-tables",
        "--bind-address=127.0.0.1",
        "--socket=/tmp/mariadb.socket",
    )
    box.run("setsid", "--fork", "mariadbd", *options, *server)
    until(lambda: "alive" in box.run("mariadb-admin", "--host=127.0.0.1", "ping", check=False), "MariaDB")
    conf = box.dir / "slurmdbd.conf"
    conf.write_text(_CONF.format(dir=box.dir))
    conf.chmod(0o600)
    box.run("slurmdbd")
    until(lambda: "Cluster" in box.run("sacctmgr", "show", "cluster", check=False), "slurmdbd")
    box.run("sacctmgr", "-i", "add", "cluster", cluster)  # As the Toolkit does, before slurmctld starts.
