"""The text of a topology file. The same input gives the same bytes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256

import yaml

from capacity_circuit.hostlist import fold
from circuit_agent.config import Topology
from circuit_agent.slurm.snapshot import Nodes

Path = tuple[str, ...]  # From the top switch down.
Listing = list[tuple[str, str]]  # Switches, each with what is directly below it.
HEADER = "# Written by capacity-circuit, which replaces any change.\n"
ROOT, UNKNOWN = "root", "unknown"
NAME = "default"  # As Slurm names the topology of topology.conf.


def switch_paths(nodes: Nodes, placement: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """Every node under `unknown`, and then the placed ones moved. So membership never depends on placement."""
    paths: dict[str, Path] = dict.fromkeys(nodes, (UNKNOWN,))
    placed = {node: tuple(path) for node, path in placement.items() if node in nodes and path}
    parents = {path[:depth] for path in set(placed.values()) for depth in range(1, len(path))}
    for node, path in placed.items():
        if path in parents:
            path = (*path, "own")  # A switch has nodes or switches, never both.
        paths[node] = tuple(_name(path[: depth + 1]) for depth in range(len(path)))
    return paths


def _name(path: Path) -> str:
    """Placement is outside text, and Slurm reads switches' names as hostlists."""
    name = "_".join(path)
    safe = all(re.fullmatch(r"[A-Za-z0-9-]+", part) for part in path) and not re.search(r"\d{9}", name)
    if safe and len(name) <= 48 and name not in (ROOT, UNKNOWN):
        return name
    return f"s{sha256(repr(path).encode()).hexdigest()[:12]}x"


def render(paths: Mapping[str, Path], settings: Topology) -> str:
    members, children = defaultdict(list), defaultdict(set)
    for node, path in paths.items():
        members[path[-1]].append(node)
    for path in set(paths.values()):
        for parent, child in zip((ROOT, *path), path, strict=False):
            children[parent].add(child)
    leaves = [(name, fold(nodes)) for name, nodes in sorted(members.items())]
    branches = [(name, ",".join(sorted(below))) for name, below in sorted(children.items())]
    write = _yaml if settings.file.suffix == ".yaml" else _conf
    return HEADER + write(branches, leaves, settings)


def _conf(branches: Listing, leaves: Listing, settings: Topology) -> str:
    if settings.shape == "block":
        lines = [f"BlockName={name} Nodes={nodes}" for name, nodes in leaves]
        lines.append(f"BlockSizes={','.join(map(str, settings.block_sizes))}")
    else:
        lines = [f"SwitchName={name} Switches={below}" for name, below in branches]
        lines += [f"SwitchName={name} Nodes={nodes}" for name, nodes in leaves]
    return "\n".join(lines) + "\n"


def _yaml(branches: Listing, leaves: Listing, settings: Topology) -> str:
    body: dict[str, object]
    if settings.shape == "block":
        blocks = [{"block": name, "nodes": nodes} for name, nodes in leaves]
        body = {"block_sizes": list(settings.block_sizes), "blocks": blocks}
    else:
        switches = [{"switch": name, "children": below} for name, below in branches]
        body = {"switches": switches + [{"switch": name, "nodes": nodes} for name, nodes in leaves]}
    topology = {"topology": NAME, "cluster_default": True, settings.shape: body}
    return yaml.safe_dump([topology], sort_keys=False, explicit_start=True)


def live_value(path: Path, settings: Topology) -> str:
    return ":".join([NAME, *((ROOT, *path) if settings.shape == "tree" else path[-1:])])
