"""What a lab's Slurm cluster is made of. The defaults are Cluster Toolkit's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from lab.roots import SLURM_SUITE
from lab.shapes import MACHINE_TYPE

REGION = "us-central1"
# Partition `main` has every nodeset, and `only-a` has no fallback.
WITH_FALLBACK = {"main": "ALL Default=YES", "only-a": "a"}
_CONF = """
ClusterName={name}
SlurmctldHost=controller(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={dir}/munge.socket
StateSaveLocation={dir}/slurm-state
SlurmctldPidFile={dir}/run/slurmctld.pid
SlurmctldLogFile={dir}/log/slurmctld.log
SlurmdPidFile={dir}/run/%n.pid
SlurmdSpoolDir={dir}/spool/%n
SlurmdLogFile={dir}/spool/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MaxJobCount=50000
# From here on, as Cluster Toolkit has them.
DebugFlags=Power
PrivateData=cloud
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=bf_continue,salloc_wait_nodes,ignore_prefer_validation
SlurmctldParameters=cloud_dns,idle_on_node_suspend
MessageTimeout=60
ReturnToService=2
TreeWidth=128
ResumeProgram={dir}/slurm/scripts/resume
SuspendProgram={dir}/suspend
ResumeFailProgram={dir}/suspend
ResumeRate=0
SuspendRate=0
PartitionName=DEFAULT DefMemPerCPU=100
"""


@dataclass
class Layout:
    """Nodeset `a` is CLUSTER-a-N, in zone us-central1-a. Slurm prefers nodesets in the order given."""

    name: str = "hpc"
    project: str = "lab-project"
    sizes: Mapping[str, int] = field(default_factory=lambda: {"a": 8, "b": 4})
    static: Mapping[str, int] = field(default_factory=dict)  # How many of a nodeset's first nodes stay up.
    machine_type: str = MACHINE_TYPE
    spot: Collection[str] = ()
    reservation: str = ""  # Compute Engine's, for the first nodeset.
    zone_letters: Mapping[str, str] = field(default_factory=dict)  # For a nodeset of several zones.
    hardware: Mapping[str, str] = field(default_factory=dict)  # More of a nodeset's line in slurm.conf.
    # Each is its nodesets, and then any more of its line. By default each nodeset has one, of the same name.
    partitions: Mapping[str, str] = field(default_factory=dict)
    exclusive: bool = True
    placement: bool = True
    physical_hosts: bool = False  # Whether a VM in a placement group has one, which changes the topology.
    timers: str = "SuspendTime=300 SuspendTimeout=120 ResumeTimeout=300"
    extra: str = ""  # More of slurm.conf.
    hosts: Collection[str] = ()  # More names for loopback.
    files: Mapping[str, str] = field(default_factory=dict)  # Beside it.
    suite: str = SLURM_SUITE
    root_changes: str = ""  # An empty folder, for a test that installs something.
    user: int = 0  # SlurmUser.
    accounting: bool = False  # With slurmdbd, which only Debian 12's root has.
    later_toolkit: bool | None = None  # Whether it is v1.100.0 or v1.95.0, if that matters.
    hook: bool = False  # Whether the hook is in the Toolkit's Python from the start.
    toolkit_log: bool = True  # Whether its logs are where the agent looks.
    sync_every: float | None = 30

    def __post_init__(self) -> None:
        self.exclusive &= self.suite != "bookworm"  # Slurm 22.05 has no PowerDownOnIdle.
        first, *others = self.sizes
        self.partitions = self.partitions or {first: f"{first} Default=YES", **{one: one for one in others}}

    @property
    def job_delay(self) -> int:
        """Seconds that the later Toolkit has a bounced job wait, in place of Slurm's delay: from 60 to 120.

        A test that lengthens Slurm's delay wants no job to start again by itself, so this one outlasts its waits too.
        """
        return 300 if "cred_expire" in self.extra else 90

    def hostlist(self, nodeset: str) -> str:
        return f"{self.name}-{nodeset}-[0-{self.sizes[nodeset] - 1}]"

    def zones(self, nodeset: str) -> list[str]:
        return [f"{REGION}-{letter}" for letter in self.zone_letters.get(nodeset, nodeset[0])]

    def nodesets_of(self, partition: str) -> list[str]:
        listed = self.partitions[partition].split()[0]
        return list(self.sizes) if listed == "ALL" else listed.split(",")

    def slurm_conf(self, folder: str, user: str) -> Iterator[str]:
        yield _CONF.format(name=self.name, user=user, dir=folder)
        for rank, (nodeset, size) in enumerate(self.sizes.items(), 1):
            first = 6000 + 1000 * min(rank, 25)  # Only the first nodesets of very many can boot.
            ports = f"[{first}-{first + size - 1}]" if size <= 1000 else first
            hardware = self.hardware.get(nodeset, "CPUs=2 RealMemory=1000")
            yield f"NodeName={self.hostlist(nodeset)} State=CLOUD {hardware} Weight={rank} Features=f{nodeset} Port={ports}"
            yield f"NodeSet={nodeset} Nodes={self.hostlist(nodeset)}"
        sharing = "OverSubscribe=Exclusive PowerDownOnIdle=YES" if self.exclusive else ""
        for name, terms in self.partitions.items():
            yield f"PartitionName={name} {self.timers} {sharing} Nodes={terms}"
        if self.static:
            yield "SuspendExcNodes=" + ",".join(
                f"{self.name}-{name}-[0-{n - 1}]" for name, n in self.static.items()
            )
        if self.accounting:
            yield "AccountingStorageType=accounting_storage/slurmdbd"
            yield f"AccountingStoragePass={folder}/munge.socket"
        yield self.extra.format(dir=folder)
