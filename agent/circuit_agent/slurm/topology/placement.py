"""Where nodes really are: by node, the switches above it from the top down."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import expand
from capacity_circuit.model import Nodeset
from circuit_agent.base.commands import Commands
from circuit_agent.config import Config, Topology

Placement = dict[str, tuple[str, ...]]


def read_placement(config: Config, settings: Topology, nodesets: Sequence[Nodeset]) -> Placement:
    if settings.placement_file:
        return _from_file(settings.placement_file)
    if settings.kubernetes_labels:
        return _from_kubernetes(settings.kubernetes_labels)
    return _from_compute(config.project, sorted({zone for nodeset in nodesets for zone in nodeset.zones}))


def _from_file(path: Path) -> Placement:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Problem(f"{path}: not UTF-8; save it as UTF-8") from None
    found: Placement = {}
    for number, line in enumerate(lines, 1):
        try:
            match line.partition("#")[0].split():
                case [nodes, switches]:
                    place = tuple(filter(None, switches.split("/")))
                    if any(found.setdefault(node, place) != place for node in expand(nodes)):
                        raise ValueError("it places a node that an earlier line placed elsewhere")
                case [_, *_]:
                    raise ValueError("write a hostlist and its switches, like: hpc-a-[0-3] spine1/leaf2")
        except ValueError as error:
            raise Problem(f"{path}:{number}: {error}") from None
    return found


def _from_kubernetes(labels: Sequence[str]) -> Placement:
    """A Slurm node is a pod of that name, or else a Kubernetes node of that name."""
    try:
        items = json.loads(Commands()("kubectl", "get", "nodes,pods", "--output=json"))["items"]
        hosts = {
            item["metadata"]["name"]: tuple(item["metadata"]["labels"][label] for label in labels)
            for item in items
            if item["kind"] == "Node" and item["metadata"].get("labels", {}).keys() >= set(labels)
        }
        pods = {
            item["metadata"]["name"]: item["spec"].get("nodeName") for item in items if item["kind"] == "Pod"
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Problem(f"cannot understand kubectl's output: {error!r}") from None
    return hosts | {pod: hosts[host] for pod, host in pods.items() if host in hosts}


def _from_compute(project: str, zones: Sequence[str]) -> Placement:
    try:
        from capacity_circuit.compute import API_ERRORS, client, pages
    except ModuleNotFoundError:
        raise Problem("placement from Compute Engine needs the package's [gcp] extra") from None
    if not zones:
        raise Problem("placement from Compute Engine needs each nodeset's zones in the config")
    fields = [("x-goog-fieldmask", "nextPageToken,items.name,items.resourceStatus.physicalHost")]
    try:
        api = client("Instances")
        instances = [
            one
            for zone in zones
            for page in pages(api.list, {"project": project, "zone": zone}, metadata=fields)
            for one in page["items"]
        ]
    except API_ERRORS as error:
        raise Problem(f"cannot list the instances of {project}: {error}") from None
    # A physical host is /CLUSTER/RACK/HOST, and the host itself is no switch.
    hosts = {one["name"]: one.get("resourceStatus", {}).get("physicalHost", "") for one in instances}
    return {name: tuple(re.findall(r"[^/]+", host)[:-1]) for name, host in hosts.items()}
