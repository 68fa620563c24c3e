"""What Slurm alone can tell `init`."""

import re
from collections import defaultdict

from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from circuit_agent.slurm.client import Client

HINTS = [
    "# Only sharing between clusters needs these:",
    '# machine_type = "a2-highgpu-1g"',
    '# zones = ["us-central1-a"]',
]


def describe_cluster(now: float) -> tuple[dict[str, object], list[Nodeset], list[str]]:
    """No command lists a nodeset's members, so cloud nodes are grouped by name."""
    snapshot = Client(None).read(now)
    cluster = snapshot.settings.values.get("ClusterName", "cluster")
    groups = defaultdict(list)
    for node in snapshot.having("cloud") - snapshot.having("dynamic_norm", "dynamic_future"):
        stem = node.rstrip("0123456789").removeprefix(f"{cluster}-").strip("-_.")
        groups[re.sub(r"[^\w-]", "-", stem) or "nodes"].append(node)
    nodesets = [Nodeset(name=name, nodes=fold(nodes)) for name, nodes in sorted(groups.items())]
    return {"cluster": cluster}, nodesets, HINTS
