"""What Slurm alone can tell `init`."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import fold, ordered
from capacity_circuit.model import Nodeset
from circuit_agent.base import paths
from circuit_agent.platforms import commands_folder, recognise
from circuit_agent.platforms.toolkit.config_yaml import config_beside
from circuit_agent.slurm import words
from circuit_agent.slurm.client import Client

_UNITS_PATH = ("/usr/local/bin", "/usr/bin")
HINTS = [
    "# Only sharing between clusters needs these:",
    '# machine_type = "a2-highgpu-1g"',
    '# zones = ["us-central1-a"]',
]


def _number(node: str) -> str:
    return node.removeprefix(node.rstrip("0123456789")) or "0"


def toolkit_config(now: float) -> Path | None:
    """Where Slurm's scripts are tells where it is. Before slurmctld first starts, it is in the usual place."""
    if paths.TOOLKIT_CONFIG.exists():
        return paths.TOOLKIT_CONFIG
    with suppress(Problem):
        values = Client(commands_folder()).settings(now).values
        return config_beside(values.get("ResumeProgram", "")) or config_beside(
            values.get("SuspendProgram", "")
        )
    return None


def describe_cluster(now: float) -> tuple[dict[str, object], list[Nodeset], list[str]]:
    """No command lists a nodeset's members, so cloud nodes are grouped by name, hardware and partitions."""
    folder = commands_folder()
    snapshot = Client(folder).read(now)
    cluster = snapshot.settings.values.get("ClusterName", "cluster")
    groups = defaultdict[str, dict[tuple[object, ...], list[str]]](lambda: defaultdict(list))
    hardware = {node: one for one, nodes in snapshot.settings.hardware.items() for node in nodes}
    for node in snapshot.having("cloud") - snapshot.having(*words.DYNAMIC):
        stem = node.rstrip("0123456789").removeprefix(f"{cluster}-").strip("-_.")
        sort = hardware.get(node), frozenset(snapshot.partitions_of([node]))
        groups[re.sub(r"[^\w-]", "-", stem) or "nodes"][sort].append(node)
    # Where one range of names has several sorts, each is named for its first node, which a resize leaves alone.
    nodesets = [
        Nodeset(name=stem if len(sorts) == 1 else f"{stem}-{_number(ordered(nodes)[0])}", nodes=fold(nodes))
        for stem, sorts in sorted(groups.items())
        for nodes in sorted(sorts.values(), key=min)
    ]
    keys: dict[str, object] = {"cluster": cluster}
    if platform := recognise(snapshot.settings.values.get("ResumeProgram", "")):
        keys["platform"] = platform
    if folder and str(folder) not in _UNITS_PATH:
        keys["bin_dir"] = str(folder)
    return keys, nodesets, HINTS if platform in (None, "cluster-toolkit") else []
