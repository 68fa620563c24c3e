"""What Slurm alone can tell `init`."""

import re
from collections import defaultdict

from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from circuit_agent.platforms import commands_folder, recognise
from circuit_agent.slurm.client import Client

_UNITS_PATH = ("/usr/local/bin", "/usr/bin")
HINTS = [
    "# Only sharing between clusters needs these:",
    '# machine_type = "a2-highgpu-1g"',
    '# zones = ["us-central1-a"]',
]


def describe_cluster(now: float) -> tuple[dict[str, object], list[Nodeset], list[str]]:
    """No command lists a nodeset's members, so cloud nodes are grouped by name."""
    folder = commands_folder()
    snapshot = Client(folder).read(now)
    cluster = snapshot.settings.values.get("ClusterName", "cluster")
    groups = defaultdict(list)
    for node in snapshot.having("cloud") - snapshot.having("dynamic_norm", "dynamic_future"):
        stem = node.rstrip("0123456789").removeprefix(f"{cluster}-").strip("-_.")
        groups[re.sub(r"[^\w-]", "-", stem) or "nodes"].append(node)
    nodesets = [Nodeset(name=name, nodes=fold(nodes)) for name, nodes in sorted(groups.items())]
    keys: dict[str, object] = {"cluster": cluster}
    if platform := recognise(snapshot.settings.values.get("ResumeProgram", "")):
        keys["platform"] = platform
    if folder and str(folder) not in _UNITS_PATH:
        keys["bin_dir"] = str(folder)
    return keys, nodesets, HINTS if platform in (None, "cluster-toolkit") else []
