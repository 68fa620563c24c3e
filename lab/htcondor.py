"""A real HTCondor pool, whose execute points are real startds that come and go."""

import json
import shutil
from pathlib import Path
from typing import Any, Self

from lab.sandbox import NOBODY, Sandbox
from lab.wait import until

_TOOLS = (
    "condor_q",
    "condor_qedit",
    "condor_status",
    "condor_reschedule",
    "condor_off",
    "condor_config_val",
    "condor_ping",
)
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
use role:get_htcondor_{role}
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:9618
UID_DOMAIN = lab
TRUST_DOMAIN = lab
TRUST_UID_DOMAIN = True
FILESYSTEM_DOMAIN = lab
USE_SHARED_PORT = False
SEC_USE_FAMILY_SESSION = False
SEC_TOKEN_SYSTEM_DIRECTORY = {home}/tokens.d
SEC_PASSWORD_DIRECTORY = {home}/passwords.d
SEC_PASSWORD_FILE = {home}/passwords.d/POOL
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
# With cycles this close, the schedd and the negotiator may call each other at once, and both then hang for 20 s.
SCHEDD_SEND_RESCHEDULE = False
"""
# These do what Cluster Toolkit's transforms do: pin a job to a group, and to spot or not.
_ACCESS_POINT = """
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
use feature:PartitionableSlot
NUM_CPUS = {cpus}
MEMORY = {memory}
CloudCreatedBy = "projects/1/regions/us-central1/instanceGroupManagers/{group}"
CloudInterruptible = {spot}
STARTD_ATTRS = CloudCreatedBy CloudInterruptible
"""
# By role, the levels of its token, as Cluster Toolkit has them. The central manager's has no limit.
_LEVELS = {
    "central_manager": (),
    "submit": ("READ", "ADVERTISE_MASTER", "ADVERTISE_SCHEDD", "DAEMON"),
    "execute": ("READ", "ADVERTISE_MASTER", "ADVERTISE_STARTD"),
}
# A machine proves who it is with a file in /tmp only to itself, so the others get a /tmp of their own.
_OWN_TMP = """mkdir /run/$$; mount --bind "$0" /run/$$; mount -t tmpfs tmpfs /tmp
mkdir "$0"; mount --bind /run/$$ "$0"; exec "$@"
"""


class Pool:
    def __init__(self, extra: str = "", root_changes: str = "") -> None:
        """With `root_changes`, an empty folder, things can be installed in its root."""
        self.box = Sandbox("trixie", [], {"CONDOR_CONFIG": "{dir}/controller/config"}, _TOOLS, root_changes)
        self.dir, self.extra = self.box.dir, extra
        self.condor = int(self.box.run("id", "-u", "condor"))

    def __enter__(self) -> Self:
        try:
            self._start("manager", "central_manager", self.extra)
            self._start("controller", "submit", _ACCESS_POINT + self.extra)
            until(lambda: self.box.run("condor_status", "-schedd", "-af", "Name", check=False), "the schedd")
        except BaseException:
            self.box.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.box.close()

    def _start(self, host: str, role: str, settings: str) -> None:
        home = self.dir / host
        for folder in (home, home / "spool", home / "execute"):
            folder.mkdir()
            shutil.chown(folder, self.condor)
        for folder in (home / "tokens.d", home / "passwords.d"):
            folder.mkdir(0o700)
        (home / "config").write_text(_COMMON.format(home=home, host=host, role=role) + settings)
        with (self.dir / "hosts").open("a") as hosts:
            hosts.write(f"127.0.0.1 {host}.lab\n")
        if role != "execute":
            self.on(host, "condor_store_cred", "add", "-c", "-p", "lab")
        self.make_token(home / "tokens.d", *_LEVELS[role])
        apart = (
            ()
            if role == "submit"
            else ("unshare", "--mount", "--propagation=unchanged", "sh", "-ec", _OWN_TMP, str(self.dir))
        )
        self.on(host, *apart, "condor_master", "-b", "-pidfile", f"{home}/pid")

    def make_token(self, folder: Path, *levels: str) -> None:
        options = [word for level in levels for word in ("-authz", level)]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "token").touch(0o600)
        (folder / "token").write_text(
            self.on("manager", "condor_token_create", "-identity", "condor@lab", *options)
        )

    def on(self, host: str, *argv: str, user: int = 0) -> str:
        """Run a command on the access point or an execute point."""
        return self.box.run("env", f"CONDOR_CONFIG={self.dir}/{host}/config", *argv, user=user, timeout=900)

    def boot(
        self, vm: str, group: str, cpus: int = 2, memory: int = 2000, spot: bool = False, extra: str = ""
    ) -> None:
        self._start(
            vm, "execute", _EXECUTE_POINT.format(group=group, cpus=cpus, memory=memory, spot=spot) + extra
        )

    def gpu(self, capability: float) -> str:
        """Settings for an execute point with one GPU."""
        found = f'DetectedGPUs="GPU-0"\nGPU_0=[ id="GPU-0"; Capability={capability}; ]'
        inventory = self.box.script(f"gpu-{capability}", f"echo '{found}'")
        return f"MACHINE_RESOURCE_INVENTORY_GPUs = {inventory}\n"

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
