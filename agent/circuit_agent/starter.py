"""`init`: a first config, with comments."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from circuit_agent import toolkit
from circuit_agent.templates import read_templates


def _assignments(keys: Mapping[str, object]) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in keys.items()]  # JSON's values are TOML's too.


def _tables(nodesets: Iterable[Nodeset], hints: Iterable[str] = ()) -> list[str]:
    lines = []
    for nodeset in nodesets:
        keys = nodeset.model_dump(exclude_defaults=True, exclude={"name"})
        lines += ["", f"[nodesets.{nodeset.name}]", *_assignments(keys), *hints]
    return lines


def render(keys: Mapping[str, object], body: list[str], cloud_project: str | None, prefix: str) -> str:
    topic = f"{prefix}-agent-{keys['cluster']}"
    cloud = [
        "[cloud]",
        *_assignments({"project": cloud_project or "my-project", "database": prefix, "topic": topic}),
    ]
    lines = [
        "# capacity-circuit's config. Restart the agent after a change.",
        *_assignments(keys),
        "",
        "# For a first week, decide and record but change nothing:",
        "# observe_only = true",
        *body,
        "",
        "# To share evidence between clusters, and see it in the Cloud Console. Terraform outputs this section.",
        *(cloud if cloud_project else [f"# {line}" for line in cloud]),
    ]
    return "\n".join(lines) + "\n"


def from_toolkit(path: Path) -> tuple[dict[str, object], list[str], str]:
    """The top-level keys, the rest of the file, and a warning."""
    blueprint, warning = toolkit.read_blueprint(path), ""
    try:
        templates = read_templates(blueprint.templates)
    except Problem as problem:
        templates, warning = {}, f"{problem}. Only sharing between clusters needs machine types."
    body = [
        "",
        "# The agent follows toolkit_config, so nodesets that are added or resized later need no edit here.",
        "# These are today's. To override one, remove the # from its lines.",
        *(f"# {line}".rstrip() for line in _tables(blueprint.describe(templates))),
    ]
    keys: dict[str, object] = {"cluster": blueprint.cluster, "toolkit_config": str(path.resolve())}
    return keys | ({"bin_dir": blueprint.bin_dir} if blueprint.bin_dir else {}), body, warning


def from_scheduler(
    keys: Mapping[str, object], nodesets: list[Nodeset], hints: list[str]
) -> tuple[dict[str, object], list[str], str]:
    return dict(keys), _tables(nodesets, hints), "" if nodesets else "Found no nodeset. Add yours by hand."
