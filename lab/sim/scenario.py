"""All that is settled before a seed runs, so that it meets the same world with the agent and without."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from circuit_agent.slurm.snapshot import Wish

KINDS = (
    "shared partitions",
    "exclusive partitions",
    "no fallback",
    "several zones",
    "quota that frees",
    "slow launches",
    "silent launches",
    "reservations",
    "clock steps",
    "several clusters",
    "alternatives",
    "spot and flex-start",
)
TROUBLE = 400  # Seconds in which jobs arrive and things go wrong. After that, all capacity is back.
ACCOUNTS = ("genomics", "vision")
NODES = 4  # In each nodeset.
PLENTY = 1000
TIME_LIMIT = 120  # Of every job.
EXTRA = 3600  # Dollars for an hour of on-demand, above spot.
OTHER_ZONE, THIRD_ZONE = "us-central1-c", "us-central1-d"
NEW_ZONE = "us-central1-f"  # It always has room.
FLEX_START: dict[str, object] = {"flex_start": True}


def on_demand(zone: str) -> str:
    """The pool that a spot nodeset falls back on. Any other is known by its zone."""
    return f"{zone} on-demand"


class Arrival(NamedTuple):
    time: float
    partition: str
    size: int
    runs_for: float
    reservation: str
    sort: str = "batch"  # Or no-requeue, or srun.
    wish: Wish = Wish.ANY
    # If it has waited this long for VMs at Google, its owner cancels it and submits it again.
    patience: float = 0
    priority: int = 0
    hold: tuple[float, float] | None = (
        None  # How long after its arrival its owner holds it, and for how long.
    )
    account: str = ""


class Drain(NamedTuple):
    time: float
    node: str
    lasts: float


class Shortage(NamedTuple):
    zone: str
    start: float
    end: float
    room: int  # For this many VMs.


class Booking(NamedTuple):
    """Compute Engine's reservation for nodeset a. One that ends is replaced when the trouble is over."""

    begins: float
    ends: float


@dataclass(frozen=True)
class ClusterScenario:
    name: str
    exclusive: bool
    later_toolkit: bool
    accounting: bool
    has_logs: bool
    probe: str
    cut_off: bool  # From the cloud.
    quota: int  # VMs
    silent_until: float  # Before then, the VMs of nodeset a never register.
    reservation_flags: str
    skew: float
    clock_step: tuple[float, float] | None  # When, and by how much.
    first_sync: float
    arrivals: list[Arrival]
    drains: list[Drain]
    alternatives: list[dict[str, object]]  # Of nodeset a, which is then spot.
    # The rest are only where there is a hook.
    hooked: bool = False
    budget: float | None = None  # Dollars.
    account_budgets: Mapping[str, float] = field(default_factory=dict)
    preemptions: Sequence[float] = ()  # When a spot VM is taken back.
    wrong_answers: bool = False  # And late ones.
    edits: Sequence[
        float
    ] = ()  # When the alternatives change places in the config, and the dearer one moves zone.
    redeploy: float | None = None  # When nodeset a is moved to a zone that has room.
    # These are with or without the hook.
    refused: bool = False  # Until `silent_until`, the VMs of nodeset a do register, with too little memory.
    booking: Booking | None = None
    one_nodeset_each: bool = False  # In its partitions, as the Toolkit has them.


@dataclass(frozen=True)
class Scenario:
    kind: str
    zones: dict[str, list[str]]  # By nodeset.
    shortages: list[Shortage]
    launch_takes: float
    failure_takes: float
    boot_takes: float
    deletion_takes: float
    clusters: list[ClusterScenario]


def calm_cluster(name: str) -> ClusterScenario:
    """As the Toolkit builds one, with the hook, and with no job and no fault."""
    return ClusterScenario(
        name,
        exclusive=True,
        later_toolkit=True,
        accounting=True,
        has_logs=True,
        probe="node",
        cut_off=True,
        quota=PLENTY,
        silent_until=0,
        reservation_flags="",
        skew=0,
        clock_step=None,
        first_sync=1,
        arrivals=[],
        drains=[],
        alternatives=[],
        hooked=True,
        one_nodeset_each=True,
    )


def draw_scenario(seed: int) -> Scenario:
    draw, kind = random.Random(f"scenario {seed}"), KINDS[seed % len(KINDS)]
    zones = {"a": ["us-central1-a", *["us-central1-c"] * (kind == "several zones")], "b": ["us-central1-b"]}
    short = [] if kind in ("quota that frees", "silent launches") else zones["a"]
    short = [*short, *zones["b"] * (draw.random() < 0.2)]
    short += (
        [OTHER_ZONE, on_demand(zones["a"][0]), THIRD_ZONE][: draw.randint(0, 3)] if kind in KINDS[-2:] else []
    )
    launch_takes = draw.uniform(3, 15)
    return Scenario(
        kind,
        zones,
        [shortage for zone in short for shortage in _shortages(zone, draw)],
        launch_takes,
        failure_takes=draw.uniform(45, 120) if kind == "slow launches" else launch_takes,
        boot_takes=draw.uniform(10, 60),
        deletion_takes=draw.uniform(10, 70),
        clusters=[
            _with_accounts(
                _with_bad_days(
                    _with_hook(_cluster(name, kind, draw), random.Random(f"hook {seed} {name}")), kind
                )
            )
            for name in ("xyz" if kind == "several clusters" else "x")
        ],
    )


def _shortages(zone: str, draw: random.Random) -> Iterator[Shortage]:
    start = draw.choice([0, 0, draw.uniform(0, TROUBLE / 2)])
    while start < TROUBLE:
        end = min(TROUBLE, start + draw.uniform(10, 1.5 * TROUBLE))
        yield Shortage(zone, start, end, draw.choice([0, 0, 0, 1, 2]))
        start = end + draw.uniform(10, TROUBLE)


def _cluster(name: str, kind: str, draw: random.Random) -> ClusterScenario:
    partitions = ["only-a"] if kind == "no fallback" else ["both", "both", "only-a"]
    arrivals = [
        Arrival(
            draw.uniform(0, TROUBLE),
            draw.choice(partitions),
            draw.choice([1, 1, 1, 2]),
            draw.uniform(20, 100),
            "team" if kind == "reservations" and draw.random() < 0.4 else "",
        )
        for _ in range(draw.randint(2, 7))
    ]
    drains = [
        Drain(
            draw.uniform(0, TROUBLE),
            f"{name}-{draw.choice('ab')}-{draw.randrange(NODES)}",
            draw.uniform(10, 150),
        )
        for _ in range(draw.randint(0, 3))
    ]
    step = draw.uniform(0, TROUBLE), draw.choice([-1, 1]) * draw.uniform(60, 600)
    return ClusterScenario(
        name,
        exclusive=kind == "exclusive partitions" or (kind != "shared partitions" and draw.random() < 0.6),
        later_toolkit=draw.random() < 0.5,
        accounting=draw.random() < 0.5,
        has_logs=draw.random() < 0.9,
        probe="job" if draw.random() < 0.1 else "node",
        cut_off=draw.random() < (0.2 if kind == "several clusters" else 0.5),
        quota=draw.randint(2, 3) if kind == "quota that frees" else PLENTY,
        silent_until=draw.uniform(TROUBLE / 2, 4 * TROUBLE) if kind == "silent launches" else 0,
        reservation_flags=draw.choice(["OVERLAP", "MAINT", "IGNORE_JOBS"]) if kind == "reservations" else "",
        skew=draw.choice([0, -150, 150]) if kind == "clock steps" else 0,
        clock_step=step if kind == "clock steps" else None,
        first_sync=draw.uniform(0, 60),
        arrivals=sorted(arrivals),
        drains=drains,
        alternatives=_alternatives(draw)
        if kind == "alternatives"
        else _for_spot(draw)
        if kind == KINDS[-1]
        else [],
    )


def _with_hook(cluster: ClusterScenario, draw: random.Random) -> ClusterScenario:
    if not cluster.alternatives and draw.random() < 0.5:
        return cluster
    burst = [draw.choice(cluster.arrivals)._replace(size=1)] * draw.choice([0, 0, NODES + 1])
    owners = random.Random(str([arrival[:8] for arrival in cluster.arrivals]))
    teams = random.Random(f"teams {cluster.first_sync}")
    return replace(
        cluster,
        hooked=True,
        arrivals=sorted(
            (_with_priority(_with_owners(one, owners), teams) for one in cluster.arrivals + burst),
            key=lambda arrival: arrival.time,
        ),
        redeploy=teams.uniform(0, TROUBLE) if teams.random() < 0.2 else None,
        budget=owners.choice([None, 300, 800, 1500]) if cluster.alternatives else None,
        preemptions=[
            owners.uniform(0, 2 * TROUBLE) for _ in range(12 * (FLEX_START in cluster.alternatives))
        ],
        wrong_answers=draw.random() < 0.5,
        edits=[draw.uniform(0, TROUBLE) for _ in range(draw.randint(0, 2)) if cluster.alternatives],
    )


def _with_bad_days(cluster: ClusterScenario, kind: str) -> ClusterScenario:
    draw = random.Random(f"bad days {cluster.first_sync}")
    if kind == "silent launches":
        return replace(cluster, refused=draw.random() < 0.4)
    if kind in ("exclusive partitions", "no fallback", "alternatives") and draw.random() < 0.25:
        begins = draw.choice([0, draw.uniform(0, TROUBLE / 2)])
        return replace(cluster, booking=Booking(begins, draw.uniform(begins, 1.5 * TROUBLE)))
    return cluster


def _with_accounts(cluster: ClusterScenario) -> ClusterScenario:
    """One job of one node can cost about $500."""
    if not cluster.budget:
        return cluster
    draw = random.Random(f"accounts {cluster.first_sync}")
    return replace(
        cluster,
        arrivals=[arrival._replace(account=draw.choice(ACCOUNTS)) for arrival in cluster.arrivals],
        account_budgets={ACCOUNTS[0]: draw.choice([50, 650, 1000])},
    )


def _with_owners(arrival: Arrival, draw: random.Random) -> Arrival:
    sort = draw.choice(["batch", "batch", "no-requeue", "srun"])
    return arrival._replace(
        sort=sort, wish=draw.choice([*Wish, *[Wish.ANY] * 5]), patience=30 + 40 * (arrival.time % 7)
    )


def _with_priority(arrival: Arrival, draw: random.Random) -> Arrival:
    held = arrival.sort != "srun" and draw.random() < 0.15
    hold = (draw.uniform(0, 150), draw.uniform(30, 300)) if held else None
    return arrival._replace(priority=draw.randrange(3), hold=hold)


def _for_spot(draw: random.Random) -> list[dict[str, object]]:
    return [*draw.choice([[], _alternatives(draw)]), FLEX_START]


def _alternatives(draw: random.Random) -> list[dict[str, object]]:
    elsewhere: dict[str, object] = {"zones": draw.choice([[OTHER_ZONE], [OTHER_ZONE, THIRD_ZONE]])}
    dearer: dict[str, object] = {
        "spot": False,
        "after": draw.choice([0, 60]),
        "max_nodes": draw.randint(1, 2),
    }
    return draw.choice([[elsewhere], [dearer], [elsewhere, dearer]])
