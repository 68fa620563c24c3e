"""How this folder was made. It runs on the code of release 0.3.0, which is commit bffa537, and not on today's."""

from dataclasses import replace
from pathlib import Path

import writing
from writing import T

from capacity_circuit.decision import Decision, Phase
from capacity_circuit.history import Record, Tally, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.model import Cause, Circuit, Evidence, Nodeset, Track
from capacity_circuit.offering import Machine, Offering, OfferingKey
from capacity_circuit.policy import Circumstances
from capacity_circuit.report import AlternativeRow, Report, Row, SentAttempt, Spending
from circuit_agent.cloud.sharing import CloudKnowledge
from circuit_agent.daemon.circuits import LastCircumstances
from circuit_agent.daemon.meters import Meters
from circuit_agent.daemon.overrides import Override
from circuit_agent.htcondor.failover.reconciler import PoolFailoverNotes
from circuit_agent.htcondor.reading import GroupNotes
from circuit_agent.htcondor.sizing.notes import SizingNotes
from circuit_agent.htcondor.snapshot import Size
from circuit_agent.machines.market import Market
from circuit_agent.notify.news import Told
from circuit_agent.notify.outbox import Unsent
from circuit_agent.platforms.toolkit.discovery import MarketNotes, Templates
from circuit_agent.platforms.toolkit.requests import BulkInsert
from circuit_agent.slurm.drain_watch import Change, WatchNotes
from circuit_agent.slurm.failover.notes import Allocation, Bounce, FailoverNotes, Failure
from circuit_agent.slurm.job_comments import CommentNotes
from circuit_agent.slurm.ledger import Attempt, Denial, Ending, Launch, Lesson, Stage
from circuit_agent.slurm.logs import Position
from circuit_agent.slurm.power import Idle
from circuit_agent.slurm.preemptions import Loss, Preemptions
from circuit_agent.slurm.reasons import Reason, ReasonHistory
from circuit_agent.slurm.topology.plan import Progress

# fmt: off
ZONE_A, ZONE_B, ZONE_C = "us-central1-a", "us-central1-b", "us-central1-c"
KEY = CircuitKey("nodeset hpc a")
POOL = CircuitKey(f"pool {ZONE_A} a2-highgpu-1g spot")
ELSEWHERE = OfferingKey(ZONE_C)
ON_DEMAND = OfferingKey(ZONE_C, "a2-ultragpu-1g", spot=False, reservation="")
RESERVED = OfferingKey(ZONE_B, reservation="r")
SPOT = OfferingKey(ZONE_B, spot=True)
FLEX = OfferingKey(ZONE_A, flex_start=True)
AWAY = ON_DEMAND.circuit_name("a")

QUOTA = Evidence(T - 5, Cause.QUOTA, 4, (ZONE_B,), "CPUS (limit 8 globally)", 'né "x"', ZONE_A, "hook", "hpc")
OPENED = Evidence(T - 900, Cause.OPENED, text="drill", source="alice", cluster="hpc", until=T + 3600)
EVERY_TRACK = Circuit.of(
    QUOTA,
    replace(QUOTA, time=T - 65),
    OPENED,
    Evidence(T - 800, Cause.CLOSED, source="alice"),
    Evidence(T - 700, Cause.UNKNOWN, registration=True),
    Evidence(T - 600, Cause.SUCCESS, registration=True),
    Evidence(T - 500, Cause.UNKNOWN),
)


def circuit_with(cause):
    """The policy drops evidence of two causes, but the formats can hold it."""
    evidence = Evidence(T - 10, cause, cluster="hpc")
    if cause in (Cause.TRANSIENT, Cause.IGNORED):
        return Circuit(unknown=Track.of([evidence]))
    return Circuit.of(evidence)


BY_NODESET = {"a": EVERY_TRACK} | {cause.value: circuit_with(cause) for cause in Cause}
CIRCUITS = {CircuitKey.of_nodeset("hpc", name): circuit for name, circuit in BY_NODESET.items()} | {
    POOL: Circuit.of(Evidence(T - 20, Cause.STOCKOUT, source="audit log", cluster="hpc")),
    CircuitKey.of_outside(ZONE_A, "a2-highgpu-1g"): Circuit.of(Evidence(T - 30, Cause.STOCKOUT)),
}
RECORDS = [
    Record(T - 2000, KEY, What.OUTAGE, T - 1900, 3, "stockout", ZONE_A, "none left", "alice"),
    *(Record(T - 1000 + number, KEY, what) for number, what in enumerate(What)),
]

BLOCKED = Decision(Phase.BLOCKED, 0, QUOTA, T - 65, T + 30, 4, T + 120, borrowed=True, unknown_errors=2)
ALTERNATIVE = Offering(
    name=AWAY, of="a", number=2, machine_type="a2-ultragpu-1g", zones=(ZONE_C,),
    differs_in=frozenset({"zones", "machine_type", "spot", "reservation"}), after=300, max_nodes=6,
    features=("gpu",), accounts=("physics",), qos=("high",),
    machine=Machine(cpus=12, cores=6, memory=174080, gpus=1, gpu_type="nvidia-a100-80gb"),
    derived=True, price=5.07, extra=3.25,
)
UNUSABLE = Offering(
    name="a on us-central1-b reservation r", of="a", nodes="hpc-a-0", instance_prefix="hpc-a",
    machine_type="n1-standard-8", accelerators="nvidia-tesla-t4:1", local_ssds=2, zones=(ZONE_B,), spot=True,
    reservation="r", flex_start=True, placement=True, differs_in=frozenset({"zones", "reservation"}),
    fault="a flex-start VM is neither spot nor reserved",
)
ROWS = [
    Row(
        Nodeset(name="a", nodes="hpc-a-[0-15]", machine_type="a2-highgpu-1g", zones=(ZONE_A,), spot=True),
        BLOCKED, waiting=2, wanted=True, excluded=8, note="every node is excluded",
        alternatives=(
            AlternativeRow(ALTERNATIVE, Decision(), "hpc-a-[3-4]", 7200.5, dollars=6.5, queued="hpc-a-1"),
            AlternativeRow(UNUSABLE, BLOCKED, unused_because="it is at its max_nodes"),
        ),
        attempts=(SentAttempt(AWAY, "hpc-a-[3-4]", T - 40),), preemptions={POOL: 3}, saved=5, unhooked=True,
        held_back=1, attempts_until=T - 1,
    ),
    Row(
        Nodeset(
            name="group", instance_prefix="group", machine_type="n1-standard-8", accelerators="nvidia-tesla-t4:1",
            local_ssds=2, zones=(ZONE_A, ZONE_B), reservation="r", placement=True,
        ),
        Decision(Phase.PROBING, 1, Evidence(T - 100, Cause.RESERVATION, cluster="hpc"), T - 100, T - 2),
    ),
    Row(Nodeset(name="drilled", nodes="hpc-d-0", flex_start=True), Decision(Phase.OVERRIDDEN, 0, OPENED, T - 900)),
    Row(Nodeset(name="healthy", nodes="hpc-h-0"), Decision()),
    Row(Nodeset(name="silent", nodes="hpc-s-0"), Decision(Phase.RECOVERING, 2, EVERY_TRACK.silent.latest, T - 700)),
    *(
        Row(Nodeset(name=cause.value), Decision(Phase.RECOVERING, 2, Evidence(T - 10, cause), T - 10))
        for cause in Cause
    ),
]
REPORT = Report(
    cluster="hpc", time=T, ping=True, version="0.3.0", observe_only=True, problem="squeue timed out", rows=ROWS,
    stranded=["gpu"], spending=Spending(412.75, 80.5, 500, holds_jobs_back=True), circuits=BY_NODESET,
    records=RECORDS, later_records=[Record(T - 3, KEY, What.SAVED, count=2)],
)
SENT = Report.model_validate_json(REPORT.model_dump_json())

NOTES = [
    CloudKnowledge(CIRCUITS, {POOL: ["hpc", "other"]}),
    Meters(
        T - 1, (Tally("a", What.WAITED, 2),), tuple(Tally("a", what, 30) for what in What), T - 300,
        What.OBSERVING, T - 7200,
    ),
    LastCircumstances({"a": Circumstances((T - 4,), (T - 50,), T - 200, T - 4000)}),
    PoolFailoverNotes(T - 8, reschedule_due=True),
    GroupNotes(
        ("group-abcd",), {"group": T - 1}, {"group": (T - 60, Size(8, 30000, 1, 5e7))}, {"group-efgh": T - 20},
        {"group-abcd": T - 90},
    ),
    SizingNotes({"group-abcd": T - 90}, ("group-abcd",), {"group-ijkl": T - 70}, ("group-mnop",)),
    Told({"a": T - 65}, {"healthy": T - 30}, {"a": T - 1}, {"stranded gpu": T - 2}, T - 3, T - 30),
    Unsent({"webhook": [writing.notification(SENT)]}),
    Templates({"projects/p/global/instanceTemplates/a": {"machineType": "a2-highgpu-1g"}}),
    MarketNotes(Market(
        {"g2-standard-4": {"zones": [ZONE_A], "guestCpus": 4, "memoryMb": 16384}}, {"us-central1": ["C2_CPUS"]},
        "ZONAL_ONLY", T - 3000,
    )),
    WatchNotes({"hpc-a-0": Change(T - 9, "GCP Error: x", T - 8, "bad disk", standing=True)}),
    FailoverNotes(
        T - 1,
        {
            "a": (Failure(T - 5, "hpc-a-[5-6]", Cause.STOCKOUT, "none left", "hook", True, True),),
            **{cause.value: (Failure(T - 10, cause=cause),) for cause in Cause},
        },
        {"a": T - 40}, {"7": Allocation("hpc-a-[3-4]", 1, T - 45)},
        {"8": Bounce(2, ("a", "b"), {"a": T - 5}, ("a",), despite_exclusion=True)}, {"8": T - 4}, {"8": T - 5},
    ),
    Preemptions(
        {"hpc-a-7": T - 80}, ((T - 80, "hpc-a-7", "a"),), ((T - 80, "a"),), {"9": (Loss(1, "hpc-a-7", T - 80),)}
    ),
    CommentNotes(T - 6, {"7": "waiting for capacity"}),
    Position(131077, 4096),
    Idle({"hpc-a-3": T - 100}, T - 1),
    ReasonHistory({"hpc-a-0": (Reason(T - 400, "bad disk", "alice", ended=True),)}),
    Progress(T - 15, {"hpc-a-[0-7]": ("cluster", "block", "rack")}, unconfirmed=True),
]

LAUNCHES = {
    # It gives its VM back, and its node has been recalled.
    "hpc-a-0": Launch(
        T - 100, Stage.WANTED, T - 10, ELSEWHERE, ZONE_C, asked=T - 95, job="7", job_seen=T - 99, hooked=True,
        request="q", attempts=("stockout", "success"), timer=T - 100, recalled=T - 9, leftover=ELSEWHERE,
        given_back=True,
    ),
    # It is queued at Google.
    "hpc-a-1": Launch(
        T - 200, Stage.ASKED, T - 190, FLEX, asked=T - 190, job="10", job_seen=T - 199, extra=0.75, until=T + 7000,
        run_for=7200, hooked=True, request="q", carrier="q2", attempts=("partial", "queued"), timer=T - 50,
    ),
    # An administrator's `try`.
    "hpc-a-2": Launch(
        T - 60, Stage.CREATED, T - 40, RESERVED, ZONE_B, T - 58, T - 40, spare=True, probe=RESERVED, trial=True,
        hooked=True, request="q", attempts=("success",), timer=T - 60,
    ),
    "hpc-a-3": Launch(
        T - 3600, Stage.UP, T - 3500, ON_DEMAND, ZONE_C, T - 3590, T - 3570, "11", T - 3599, extra=3.25,
        until=T + 10800, hooked=True, request="q", attempts=("quota", "on-demand"), timer=T - 3600,
    ),
    # Slurm has been told of its failure, and does not show that yet.
    "hpc-a-5": Launch(
        T - 30, Stage.FAILED, T - 5, asked=T - 29, job="8", job_seen=T - 29, hooked=True, request="q", carrier="q3",
        attempts=("quota",), timer=T - 30, owed=True, told=T - 5,
    ),
    # A script went on alone.
    "hpc-a-6": Launch(T - 70, Stage.WANTED, T - 20, hooked=True, request="q", timer=T - 20, unsure=True),
    # Its spot VM has been preempted.
    "hpc-a-7": Launch(
        T - 5000, Stage.ENDING, T - 75, SPOT, ZONE_B, T - 4990, T - 4970, "9", T - 4999, listed_as_spot=True,
        ending=Ending(T - 80, True, {"9": 1}), hooked=True, request="q", attempts=("success",), timer=T - 5000,
    ),
    # A probe of the own choice, whose key is stored as {}.
    "hpc-a-8": Launch(T - 3, Stage.ASKED, T - 3, asked=T - 3, spare=True, probe=OfferingKey()),
    # The hook saw neither of these.
    "hpc-b-0": Launch(T - 12, Stage.ASKED, T - 12, asked=T - 12, despite_exclusion=True),
    "hpc-b-1": Launch(T - 9000, Stage.GONE, T - 200, asked=T - 9000, created=T - 8980),
}
ATTEMPTS = [
    Attempt(
        "partial", "a", FLEX, "hpc-a-1", T - 198, True, f"zones/{ZONE_A}/operations/o", T - 192, Cause.STOCKOUT,
        'né "x"', ({"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "none left"},), ZONE_A, partial=True,
    ),
    Attempt("on-demand", "a", ON_DEMAND, "hpc-a-3", T - 3590, answered=T - 3570, cause=Cause.SUCCESS, zone=ZONE_C),
    Attempt("queued", "a", FLEX, "hpc-a-1", T - 190, operation=f"zones/{ZONE_A}/operations/p"),
    *(Attempt(cause.value, "a", ELSEWHERE, "hpc-a-0", T - 95, answered=T - 90, cause=cause) for cause in Cause),
]


def fill(ledger):
    for node, launch in LAUNCHES.items():
        ledger.put(node, launch)
    for attempt in ATTEMPTS:
        ledger.set("attempts", attempt.id, attempt)
    ledger.set("requests", "q", BulkInsert(f"zones/{ZONE_A}", {"count": 1, "perInstanceProperties": {"hpc-a-0": {}}}))
    ledger.set("denials", "8", Denial("a", T - 300, {"a": T - 5}, lent_requeue=True))
    ledger.note(
        read_at=T - 1, followed=("a", "b"), excluded=("hpc-b-[0-7]",), vm_ended=T - 200,
        cause_awaited={"hpc-b-2": T - 7}, unhooked=("b",), saved={"a": 5}, boot_seconds={"a": 95.5},
        failed_at={"a": T - 5}, made_at={AWAY: T - 3570}, node_seconds={AWAY: 7200.5}, dollars={AWAY: 6.5},
        set_aside={UNUSABLE.name: Lesson(T - 1000, "its disk type is not offered there", 2745614147)},
        spent={"2026-12": 96.25, "2027-01": 412.75},
    )


CONFIGS = {
    "toolkit": {
        "cluster": "hpc", "scheduler": "slurm", "platform": "cluster-toolkit", "state_dir": "/var/lib/hpc",
        "bin_dir": "/opt/slurm/bin", "toolkit_config": "/slurm/scripts/config.yaml", "project": "p", "lease": 600,
        "probe": "job", "observe_only": True,
        "nodesets": {
            "a": {
                "name": "a", "nodes": "hpc-a-[0-15]", "machine_type": "n1-standard-8",
                "accelerators": "nvidia-tesla-t4:1", "local_ssds": 2, "zones": [ZONE_A], "spot": True, "placement": True,
                "alternatives": [
                    {
                        "zones": [ZONE_C], "machine_type": "a2-ultragpu-1g", "spot": False, "reservation": "r",
                        "after": 300, "max_nodes": 6, "features": ["gpu"], "accounts": ["physics"], "qos": ["high"],
                    },
                    {"flex_start": True},
                ],
            },
            "b": {"nodes": "hpc-b-[0-7]", "reservation": "r"},
            "c": {"nodes": "hpc-c-[0-7]", "flex_start": True},
        },
        "alternatives": {
            "allow": ["zones", "machines", "flex-start", "on-demand"], "max_price": 1.5, "after_preemptions": 3,
        },
        "budget": {"per_month": 500},
        "prices": {"g2-standard-4 spot": 0.28},
        "cloud": {"project": "ops", "database": "circuits", "topic": "agent-hpc", "shared_evidence": False},
        "metrics": {"textfile": "/var/lib/metrics/hpc.prom", "port": 9464},
        "notify": {
            "webhook": "https://chat.example/hook", "webhook_file": "/etc/hpc/webhook", "command": ["/bin/cat", "-"],
        },
        "reasons": {"restore": False, "format": "{reason} | {marker}"},
        "topology": {
            "file": "/etc/slurm/topology.conf", "shape": "block", "block_sizes": [2, 4],
            "placement_file": "/etc/hpc/placement.json", "kubernetes_labels": ["rack"], "window": 30, "max_wait": 900,
        },
        "power": {"suspend_time": 120},
    },
    "htcondor": {
        "cluster": "pool", "scheduler": "htcondor", "project": "p", "probe": "node",
        "nodesets": {
            "a": {
                "instance_prefix": "group", "zones": [ZONE_A], "region": "us-central1", "cpus": 8, "memory": 30000,
                "gpus": 1, "os": "windows", "fallbacks": ["b"], "min_idle": 1, "max_size": 50,
            },
            "b": {"zones": [ZONE_B], "cpus": 8, "memory": 30000, "os": "linux"},
        },
        "sizing": {"idle_time": 60, "token_dir": "/etc/hpc/tokens"},
    },
    "parallelcluster": {"cluster": "hpc", "platform": "parallelcluster"},
    "soperator": {
        "cluster": "hpc", "platform": "soperator",
        "topology": {"file": "/etc/slurm/topology.conf", "shape": "tree", "kubernetes_labels": ["rack"]},
    },
}
# fmt: on

if __name__ == "__main__":
    folder = Path(__file__).parent
    writing.write_state(folder, REPORT, NOTES, CIRCUITS, RECORDS)
    writing.write_ledger(folder, fill)
    writing.write_report(folder, REPORT)
    writing.write_override(folder, Override(circuits=CIRCUITS, records=RECORDS))
    for name, keys in CONFIGS.items():
        writing.write_last_config(folder, name, keys)
    writing.write_json(folder / "notification.json", writing.notification(SENT))
    # No demand is noted for an agent that only observes, so there is a second cluster.
    acting = SENT.model_copy(
        update={"cluster": "acting", "ping": False, "observe_only": False, "rows": ROWS[:1]}
    )
    documents = writing.firestore_documents(acting) | writing.firestore_documents(SENT, CIRCUITS, RECORDS)
    writing.write_json(folder / "firestore.json", documents)
