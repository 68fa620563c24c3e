"""Cluster Toolkit's config.yaml."""

import os
import re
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
from circuit_agent.machines.families import is_tpu


@dataclass(frozen=True)
class Blueprint:
    cluster: str
    nodesets: dict[str, Json]  # TPU and dynamic nodesets are listed apart, and left alone.
    path: Path
    bin_dir: str = ""
    project: str = ""
    credentials: str = ""  # The file of a hybrid controller's.
    own_breaker: bool = False  # Whether the Toolkit's own capacity_circuit_breaker is on.

    @property
    def templates(self) -> list[str]:
        return sorted({link for one in self.nodesets.values() if (link := one.get("instance_template"))})

    def template_of(self, nodeset: str) -> str:
        return str(self.nodesets.get(nodeset, {}).get("instance_template", ""))

    def properties(self, nodeset: str, templates: Mapping[str, Json]) -> Json:
        """What matters of its template, with the blueprint's own changes, and its placement groups' maxDistance."""
        settings = self.nodesets.get(nodeset, {})
        given = settings.get("instance_properties") or {}
        changes = {key: given[key] for key in KEPT if key in given}
        if distance := settings.get("placement_max_distance"):
            changes["maxDistance"] = distance
        return dict(merged(templates.get(self.template_of(nodeset), {}), changes))

    @property
    def possible_tpus(self) -> set[str]:
        """The templates that have to be read to tell a slice of TPUs from one of GPUs."""
        return {
            self.template_of(name) for name, one in self.nodesets.items() if one.get("accelerator_topology")
        }

    def in_groups(self, templates: Mapping[str, Json]) -> set[str]:
        """Nodesets whose VMs an instance group makes and repairs, as TPUs' are. They are left to the Toolkit."""
        return {
            name
            for name, settings in self.nodesets.items()
            if str(settings.get("provisioning_engine")).upper() == "MIG"
            or is_tpu(templates.get(self.template_of(name), {}).get("machineType") or "")
        }

    def describe(self, templates: Mapping[str, Json]) -> list[Nodeset]:
        """A nodeset whose template is not given has no machine type, and so shares no evidence."""
        found, in_groups = [], self.in_groups(templates)
        for name, one in self.nodesets.items():
            try:
                size = sum(int(one.get(key) or 0) for key in ("node_count_static", "node_count_dynamic_max"))
                if size and name not in in_groups:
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
    except (
        yaml.YAMLError,
        ValueError,
        RecursionError,
    ) as error:  # A date such as 2027-13-45 gives the second.
        raise Problem(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None


def read_blueprint(path: Path) -> Blueprint:
    found = _load(path)
    try:
        nodesets = {str(name): dict(one) for name, one in (found["nodeset"] or {}).items()}
        return Blueprint(
            found["slurm_cluster_name"].strip(),
            nodesets,
            path,
            bin_dir=str(found.get("slurm_bin_dir") or ""),
            project=str(found.get("project") or ""),
            credentials=str(found.get("google_app_cred_path") or ""),
            own_breaker=bool((found.get("capacity_circuit_breaker") or {}).get("enabled")),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Problem(
            f"{path}: not Cluster Toolkit's config.yaml, which has slurm_cluster_name and nodeset"
        ) from None


def use_its_credentials(path: Path) -> None:
    """A hybrid controller is no VM, so it has only those that the Toolkit is given. An administrator's own come first."""
    with suppress(Problem):  # Whatever needs the file will say what is wrong with it.
        if credentials := read_blueprint(path).credentials:
            os.environ.setdefault("GOOGLE_APPLICATION_CREDENTIALS", credentials)


def restarts_for_topology(path: Path) -> bool:
    """Whether the sync beside it restarts slurmctld for a new topology. Later ones say when a restart is needed."""
    with suppress(OSError):
        return not re.search(
            rb"scontrol_reconfigure\([^\n]*restart=", path.with_name("slurmsync.py").read_bytes()
        )
    return True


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
