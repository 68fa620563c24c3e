"""Cluster Toolkit's nodesets, from its config.yaml and their instance templates."""

import multiprocessing
import time
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from capacity_circuit.errors import Problem, first_error
from capacity_circuit.model import Nodeset
from circuit_agent.config import Config
from circuit_agent.scheduler import Notes

DEFAULT_PATH = Path("/slurm/scripts/config.yaml")
RETRY = 300
Json = dict[str, Any]


@dataclass(frozen=True)
class Blueprint:
    cluster: str
    nodesets: dict[str, Json]  # TPU and dynamic nodesets are listed apart, and left alone.
    path: Path
    bin_dir: str = ""

    @property
    def templates(self) -> list[str]:
        return sorted({link for one in self.nodesets.values() if (link := one.get("instance_template"))})

    def describe(self, templates: Mapping[str, Json]) -> list[Nodeset]:
        """A nodeset whose template is not given has no machine type, and so shares no evidence."""
        found = []
        for name, one in self.nodesets.items():
            try:
                if size := int(one.get("node_count_static") or 0) + int(
                    one.get("node_count_dynamic_max") or 0
                ):
                    nodes = f"{self.cluster}-{name}-[0-{size - 1}]"
                    found.append(_nodeset(name, nodes, one, templates.get(one.get("instance_template", ""))))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                said = first_error(error) if isinstance(error, ValidationError) else repr(error)
                raise Problem(f"{self.path}: nodeset.{name}: {said}") from None
        return found


def _nodeset(name: str, nodes: str, settings: Json, template: Json | None) -> Nodeset:
    return Nodeset(
        name=name,
        nodes=nodes,
        zones=settings.get("zone_policy_allow") or (),
        reservation=settings.get("reservation_name") or settings.get("future_reservation") or "",
        flex_start=(settings.get("dws_flex") or {}).get("enabled") or False,
        placement=settings.get("enable_placement") or False,
        **(shape({**template, **(settings.get("instance_properties") or {})}) if template else {}),
    )


def shape(properties: Json) -> Json:
    """The part of a pool that an instance template decides."""
    scheduling, gpus = properties.get("scheduling") or {}, properties.get("guestAccelerators") or ()
    return {
        "machine_type": properties["machineType"].rpartition("/")[2],
        "accelerators": ".".join(
            f"{gpu['acceleratorType'].rpartition('/')[2]}:{gpu['acceleratorCount']}" for gpu in gpus
        ),
        "local_ssds": sum(disk.get("type") == "SCRATCH" for disk in properties.get("disks") or ()),
        "spot": bool(scheduling.get("preemptible")) or scheduling.get("provisioningModel") == "SPOT",
    }


def read_blueprint(path: Path) -> Blueprint:
    try:
        found = yaml.safe_load(path.read_bytes())
        nodesets = {str(name): dict(one) for name, one in (found["nodeset"] or {}).items()}
        return Blueprint(
            found["slurm_cluster_name"].strip(), nodesets, path, str(found.get("slurm_bin_dir") or "")
        )
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise Problem(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Problem(
            f"{path}: not Cluster Toolkit's config.yaml, which has slurm_cluster_name and nodeset"
        ) from None


def read_templates(links: list[str]) -> dict[str, Json]:
    """The properties that matter of some instance templates, global or regional."""
    try:
        from capacity_circuit.compute import API_ERRORS, DEADLINE, as_json, client
    except ModuleNotFoundError:
        raise Problem("reading instance templates needs the package's [gcp] extra") from None
    found = {}
    for link in links:
        try:
            parts = link[link.index("projects/") :].split("/")
            region = {"region": parts[3]} if parts[2] == "regions" else {}
            api = client("RegionInstanceTemplates" if region else "InstanceTemplates")
            template = api.get(project=parts[1], instance_template=parts[-1], timeout=DEADLINE, **region)
        except (*API_ERRORS, IndexError, ValueError) as error:
            raise Problem(f"cannot read instance template {link}: {error}") from None
        properties = as_json(template)["properties"]
        # The rest includes start-up scripts, which have no place in a file that anyone may read.
        found[link] = {key: properties.get(key) for key in ("machineType", "guestAccelerators", "scheduling")}
        found[link]["disks"] = [{"type": disk.get("type")} for disk in properties.get("disks", ())]
    return found


@dataclass(frozen=True)
class Templates:
    by_link: dict[str, Json] = field(default_factory=dict)  # A template never changes.


class Discovery:
    """The config's own nodesets, and whichever others the Toolkit has just now."""

    def __init__(self, config: Config, notes: Notes) -> None:
        self.config, self.notes = config, notes
        self.problem = ""
        self._nodesets: list[Nodeset] | None = None
        self._read: tuple[int, Templates] | None = None
        self._missing: list[str] = []
        self._fetch: Future[dict[str, Json]] | None = None
        self._fetched_at = -inf

    def __call__(self) -> list[Nodeset]:
        own, path = list[Nodeset](self.config.nodesets.values()), self.config.toolkit_config
        if path is None:
            return own
        try:
            self._refresh(path)
            self._fetch_templates()
        except Problem as problem:
            if self._nodesets is None:
                raise
            self.problem = str(problem)  # The Toolkit rewrites the file in place: keep what was known.
        others = [one for one in self._nodesets or () if one.name not in self.config.nodesets]
        return own + [one for one in others if all(one.names.isdisjoint(mine.names) for mine in own)]

    def _refresh(self, path: Path) -> None:
        version = (path.stat().st_mtime_ns if path.exists() else 0), self.notes.recall("templates", Templates)
        if version != self._read:
            blueprint = read_blueprint(path)
            self._nodesets, self._read, self.problem = blueprint.describe(version[1].by_link), version, ""
            self._missing = [link for link in blueprint.templates if link not in version[1].by_link]

    def _fetch_templates(self) -> None:
        """Only pools need them. Another process fetches them, since the client would triple our memory."""
        if self._fetch and self._fetch.done():
            fetch, self._fetch = self._fetch, None
            if error := fetch.exception():
                raise Problem(str(error))
            self.notes.remember(
                "templates", Templates(self.notes.recall("templates", Templates).by_link | fetch.result())
            )
            self._fetched_at, self._missing = -inf, []
        elif (
            self.config.cloud
            and self._missing
            and not self._fetch
            and time.monotonic() - self._fetched_at > RETRY
        ):
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._fetch, self._fetched_at = pool.submit(read_templates, self._missing), time.monotonic()
            pool.shutdown(wait=False)
