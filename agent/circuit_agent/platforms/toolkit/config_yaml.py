"""Cluster Toolkit's config.yaml."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from capacity_circuit.errors import Problem, first_error
from capacity_circuit.model import Nodeset
from circuit_agent.base.instance_templates import KEPT, shape
from circuit_agent.base.merge import Json, merged


@dataclass(frozen=True)
class Blueprint:
    cluster: str
    nodesets: dict[str, Json]  # TPU and dynamic nodesets are listed apart, and left alone.
    path: Path
    bin_dir: str = ""
    project: str = ""

    @property
    def templates(self) -> list[str]:
        return sorted({link for one in self.nodesets.values() if (link := one.get("instance_template"))})

    def template_of(self, nodeset: str) -> str:
        return str(self.nodesets.get(nodeset, {}).get("instance_template", ""))

    def properties(self, nodeset: str, templates: Mapping[str, Json]) -> Json:
        """What matters of its template, with the blueprint's own changes."""
        changes = self.nodesets.get(nodeset, {}).get("instance_properties") or {}
        return dict(
            merged(
                templates.get(self.template_of(nodeset), {}),
                {key: changes[key] for key in KEPT if key in changes},
            )
        )

    def describe(self, templates: Mapping[str, Json]) -> list[Nodeset]:
        """A nodeset whose template is not given has no machine type, and so shares no evidence."""
        found = []
        for name, one in self.nodesets.items():
            try:
                size = sum(int(one.get(key) or 0) for key in ("node_count_static", "node_count_dynamic_max"))
                if size:
                    nodes = f"{self.cluster}-{name}-[0-{size - 1}]"
                    found.append(_nodeset(name, nodes, one, templates.get(self.template_of(name))))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                said = first_error(error) if isinstance(error, ValidationError) else repr(error)
                raise Problem(f"{self.path}: nodeset.{name}: {said}") from None
        return found


def _nodeset(name: str, nodes: str, settings: Json, template: Json | None) -> Nodeset:
    keys = shape(merged(template or {}, settings.get("instance_properties") or {}))
    keys["reservation"] = (
        settings.get("reservation_name") or settings.get("future_reservation") or keys["reservation"]
    )
    keys["flex_start"] |= bool((settings.get("dws_flex") or {}).get("enabled"))
    return Nodeset(
        name=name,
        nodes=nodes,
        zones=settings.get("zone_policy_allow") or (),
        placement=settings.get("enable_placement") or False,
        **(keys if template else {key: keys[key] for key in ("reservation", "flex_start")}),
    )


def _load(path: Path) -> Any:
    import yaml

    try:
        return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise Problem(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None


def read_blueprint(path: Path) -> Blueprint:
    found = _load(path)
    try:
        nodesets = {str(name): dict(one) for name, one in (found["nodeset"] or {}).items()}
        bin_dir, project = (str(found.get(key) or "") for key in ("slurm_bin_dir", "project"))
        return Blueprint(found["slurm_cluster_name"].strip(), nodesets, path, bin_dir, project)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Problem(
            f"{path}: not Cluster Toolkit's config.yaml, which has slurm_cluster_name and nodeset"
        ) from None


def config_beside(program: str) -> Path | None:
    """The Toolkit keeps its config with its scripts, which on a hybrid controller can be anywhere."""
    path = Path(program).with_name("config.yaml") if Path(program).name else None
    with suppress(PermissionError):
        return path if path and path.exists() and path.with_name("resume.py").exists() else None
    return None


def is_v5(path: Path) -> bool:
    """The Toolkit's forerunner has its nodes within its partitions."""
    with suppress(Problem, AttributeError, KeyError, TypeError):
        return any("partition_nodes" in one for one in _load(path)["partitions"].values())
    return False


def log_folder(path: Path | None) -> Path:
    """Of the scripts' logs. A relative one is from that of slurmctld's log, where they are by default."""
    with suppress(Problem, AttributeError, TypeError):
        return Path((path and _load(path).get("slurm_log_dir")) or "")
    return Path()
