"""A real HTCondor pool, whose execute points are real startds that come and go."""

import json
import shutil
from typing import Any, Self

from lab.sandbox import NOBODY, Sandbox
from lab.wait import until

_TOOLS = ("condor_q", "condor_qedit", "condor_status", "condor_reschedule", "condor_off", "condor_config_val")
_COMMON = """
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {home}
LOG = {home}
LOCK = {home}
RUN = {home}
SPOOL = {home}/spool
EXECUTE = {home}/execute
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
NETWORK_HOSTNAME = {host}.lab
NETWORK_INTERFACE = 127.0.0.1
ENABLE_IPV6 = False
COLLECTOR_HOST = 127.0.0.1:9618
UID_DOMAIN = lab
TRUST_UID_DOMAIN = True
FILESYSTEM_DOMAIN = lab
USE_SHARED_PORT = False
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_USE_FAMILY_SESSION = False
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
# Nothing to find, measure or mail, and short timers.
BASE_CGROUP =
DOCKER =
SINGULARITY =
JAVA =
FILETRANSFER_PLUGINS =
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = False
MAIL = /bin/true
NEGOTIATOR_INTERVAL = 3
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 3
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 3
"""
# These do what Cluster Toolkit's transforms do: pin a job to a group, and to spot or not.
_ACCESS_POINT = """
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
MAX_JOBS_PER_SUBMISSION = 100000
JOB_TRANSFORM_NAMES = spot group
JOB_TRANSFORM_spot @=end
  REQUIREMENTS RequireSpot isnt undefined
  SET Requirements ($(MY.Requirements)) && (CloudInterruptible is My.RequireSpot)
@end
JOB_TRANSFORM_group @=end
  REQUIREMENTS RequireId isnt undefined && !unresolved(Requirements, "^CloudCreatedBy$")
  SET Requirements ($(MY.Requirements)) && regexp(strcat("/", My.RequireId, "$"), CloudCreatedBy)
@end
"""
_EXECUTE_POINT = """
DAEMON_LIST = MASTER STARTD
use feature:PartitionableSlot
NUM_CPUS = {cpus}
MEMORY = {memory}
CloudCreatedBy = "projects/1/regions/us-central1/instanceGroupManagers/{group}"
CloudInterruptible = {spot}
STARTD_ATTRS = CloudCreatedBy CloudInterruptible
"""


class Pool:
    def __init__(self, extra: str = "") -> None:
        self.box = Sandbox("trixie", ["controller.lab"], {"CONDOR_CONFIG": "{dir}/controller/config"}, _TOOLS)
        self.dir, self.extra = self.box.dir, extra
        self.condor = int(self.box.run("id", "-u", "condor"))

    def __enter__(self) -> Self:
        try:
            self._start("controller", _ACCESS_POINT + self.extra)
            until(lambda: self.box.run("condor_status", "-schedd", "-af", "Name", check=False), "the schedd")
        except BaseException:
            self.box.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.box.close()

    def _start(self, host: str, settings: str) -> None:
        home = self.dir / host
        for folder in (home, home / "spool", home / "execute"):
            folder.mkdir()
            shutil.chown(folder, self.condor)
        (home / "config").write_text(_COMMON.format(home=home, host=host) + settings)
        self.on(host, "condor_master", "-b", "-pidfile", f"{home}/pid")

    def on(self, host: str, *argv: str, user: int = 0) -> str:
        """Run a command on the access point or an execute point."""
        return self.box.run("env", f"CONDOR_CONFIG={self.dir}/{host}/config", *argv, user=user, timeout=900)

    def boot(
        self, vm: str, group: str, cpus: int = 2, memory: int = 2000, spot: bool = False, extra: str = ""
    ) -> None:
        with (self.dir / "hosts").open("a") as hosts:
            hosts.write(f"127.0.0.1 {vm}.lab\n")
        self._start(vm, _EXECUTE_POINT.format(group=group, cpus=cpus, memory=memory, spot=spot) + extra)

    def halt(self, vm: str) -> None:
        self.box.kill(self.dir / vm / "pid", "QUIT")

    def submit(self, group: str, *lines: str, run: str = "true", number: int = 1) -> int:
        script = self.box.script(f"job-{len(list(self.dir.glob('job-*')))}", run)
        terms = [
            f"executable={script}",
            f'+RequireId="{group}"',
            "request_memory=100",
            "request_disk=1M",
            *lines,
        ]
        (self.dir / "submit").write_text("\n".join([*terms, f"queue {number}", ""]))
        return int(self.on("controller", "condor_submit", "-terse", "submit", user=NOBODY).split(".")[0])

    def ads(self, constraint: str = "true", tool: str = "condor_q", *options: str) -> list[dict[str, Any]]:
        everyone = ["-allusers"] if tool == "condor_q" else []
        return list(
            json.loads(
                self.box.run(tool, *everyone, *options, "-constraint", constraint, "-json").strip() or "[]"
            )
        )

    def finished(self, cluster: int) -> list[dict[str, Any]]:
        return self.ads(f"ClusterId == {cluster}", "condor_history")

    def log(self) -> str:
        return (self.dir / "controller/SchedLog").read_text(errors="replace")
