"""`init`: a first config, with comments."""

import json
import os
import pwd
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import click

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset, region_of
from capacity_circuit.text import plain
from circuit_agent.base import paths
from circuit_agent.base.instance_templates import read_templates
from circuit_agent.base.merge import Json
from circuit_agent.cli import options
from circuit_agent.config import Alternatives, Way, load
from circuit_agent.daemon.build import installed_scheduler
from circuit_agent.machines.market import Market, read_market
from circuit_agent.platforms.toolkit import config_yaml
from circuit_agent.platforms.toolkit.alternatives import Original
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.slurm import first_config

_ALLOW: tuple[Way, ...] = ("zones", "machines", "on-demand")
_SIGNATURE = "# Until this file is edited, `init --refresh` may rewrite it. "


def _assignments(keys: Mapping[str, object]) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in keys.items()]  # JSON's values are TOML's too.


def _tables(nodesets: Iterable[Nodeset], hints: Iterable[str] = ()) -> list[str]:
    lines = []
    for nodeset in nodesets:
        keys = nodeset.model_dump(exclude_defaults=True, exclude={"name"})
        lines += ["", f"[nodesets.{nodeset.name}]", *_assignments(keys), *hints]
    return lines


def _would_find(original: Original) -> list[str]:
    found = [one for one in derive(original, Alternatives(allow=_ALLOW)) if not one.fault]
    ways = [
        f"{machine} {bought}"
        for machine, bought in dict.fromkeys((one.machine_type, one.bought) for one in found)
    ]
    zones = ", ".join(sorted({one.key.zone for one in found}))
    return [f"#   {original.own.name}: {', '.join(ways)}, in {zones}"] if found else []


def _render(
    keys: Mapping[str, object], body: list[str], cloud_project: str | None, prefix: str, *, observe_only: bool
) -> str:
    topic = f"{prefix}-agent-{keys['cluster']}"
    cloud = [
        "[cloud]",
        *_assignments({"project": cloud_project or "my-project", "database": prefix, "topic": topic}),
    ]
    lines = [
        "# capacity-circuit's config. The agent notices a change by itself.",
        *_assignments(keys),
        "",
        "# For a first week, decide and record but change nothing:",
        f"{'' if observe_only else '# '}observe_only = true",
        *body,
        "",
        "# To share evidence between clusters, and see it in the Cloud Console. Terraform outputs this section.",
        *(cloud if cloud_project else [f"# {line}" for line in cloud]),
    ]
    return _signed("\n".join(lines) + "\n")


def _signed(text: str) -> str:
    """Ending the first week is not an edit."""
    rest = re.sub(r"(?m)^(# *)?observe_only *=.*\n", "", text)
    return f"{text}\n{_SIGNATURE}{crc32(rest.encode()):08x}\n"


def _unedited(path: Path) -> bool:
    text = path.read_text(errors="replace")
    return text == _signed(text.rpartition(f"\n{_SIGNATURE}")[0])


def _create_closed(path: Path) -> None:
    """It may come to hold a webhook's URL, so only the agent's group may read it. Others get the agent's own copy."""
    path.touch()
    path.chmod(0o640)
    with suppress(KeyError, PermissionError):
        user = os.environ.get("AGENT_USER") or ("condor" if installed_scheduler() == "htcondor" else "slurm")
        os.chown(path, -1, pwd.getpwnam(user).pw_gid)


def _from_toolkit(path: Path) -> tuple[dict[str, object], list[str], str]:
    """The top-level keys, the rest of the file, and a warning."""
    blueprint, warning = config_yaml.read_blueprint(path), ""
    templates, market = dict[str, Json](), Market()
    try:
        templates = read_templates(blueprint.templates)
        regions = {region_of(zone) for one in blueprint.describe({}) for zone in one.zones}
        market = read_market(blueprint.project, regions, time.time())
    except Problem as problem:
        warning = f"{problem}. Only alternatives, and sharing between clusters, need machine types."
    originals = [
        Original(one, blueprint.properties(one.name, templates), market)
        for one in blueprint.describe(templates)
    ]
    found = [line for one in originals for line in _would_find(one)]
    body = [
        "",
        "# The agent follows toolkit_config, so nodesets that are added or resized later need no edit here.",
        "# These are today's. To override one, remove the # from its lines.",
        *(f"# {line}".rstrip() for line in _tables(blueprint.describe(templates))),
        "",
        "# To launch a node another way when its own has run out, remove the # from these five lines:",
        "# [alternatives]",
        *(f"# {line}" for line in _assignments({"allow": _ALLOW})),
        "# [budget]",
        "# per_month = 500  # The most dollars that those may cost above the nodesets' own choices.",
        '# assume_time_limit = "24h"  # For a job that has no time limit.',
        *(["# Today that would find:", *found] if found else []),
    ]
    keys: dict[str, object] = {"cluster": blueprint.cluster, "toolkit_config": str(path.resolve())}
    return keys | ({"bin_dir": blueprint.bin_dir} if blueprint.bin_dir else {}), body, warning


def _from_scheduler(
    keys: Mapping[str, object], nodesets: list[Nodeset], hints: list[str]
) -> tuple[dict[str, object], list[str], str]:
    return dict(keys), _tables(nodesets, hints), "" if nodesets else "Found no nodeset. Add yours by hand."


@click.command()
@click.option(
    "--toolkit-config",
    type=click.Path(path_type=Path),
    help="[default: the one beside Slurm's ResumeProgram]",
)
@click.option("--project", help="For HTCondor: the project of its instance groups.")
@click.option("--cloud-project", help="The project that Terraform deployed to. Adds the [cloud] section.")
@options.prefix_option
@click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    help=f"Where the agent keeps its state. [default: {paths.STATE_DIR}]",
)
@click.option("--print", "only_print", is_flag=True, help="Print the config instead of writing it.")
@click.option("--observe-only", is_flag=True, help="The agent is to decide and record, and change nothing.")
@click.option(
    "--refresh", is_flag=True, help="Bring the nodesets up to date, unless the file has been edited."
)
@options.config_option
def init(
    toolkit_config: Path | None,
    project: str | None,
    cloud_project: str | None,
    prefix: str,
    state_dir: Path | None,
    *,
    only_print: bool,
    observe_only: bool,
    refresh: bool,
) -> None:
    """Write a first config, from Cluster Toolkit's or from the scheduler alone. Never overwrites an edit.

    \b
    Example:
      sudo capacity-circuit init --observe-only
    """
    path = options.config_path()
    if path.exists() and refresh:
        before = load(path)
        if not _unedited(path):
            if observe_only and not before.observe_only:
                raise Problem(f"{path} has been edited, so put observe_only = true at its top yourself")
            click.echo(f"{path} has been edited, so it is left as it is.")
            return
        observe_only |= before.observe_only
        toolkit_config, project = toolkit_config or before.toolkit_config, project or before.project
        state_dir = state_dir or (before.state_dir if "state_dir" in before.model_fields_set else None)
        if before.cloud and not cloud_project:
            cloud_project, prefix = before.cloud.project, before.cloud.database
    elif path.exists() and not only_print:
        raise Problem(f"{path} exists already; move it away, or use --print")
    toolkit_config = toolkit_config or first_config.toolkit_config(time.time())
    if toolkit_config and not config_yaml.is_v5(toolkit_config):
        keys, body, warning = _from_toolkit(toolkit_config)
    elif installed_scheduler() == "htcondor":
        if not project:
            raise click.UsageError("For HTCondor, name the project of its instance groups with --project.")
        from circuit_agent.htcondor.first_config import describe_pool

        keys, body, warning = _from_scheduler(*describe_pool(project))
    else:
        keys, body, warning = _from_scheduler(*first_config.describe_cluster(time.time()))
    if state_dir:
        keys["state_dir"] = str(state_dir.absolute())
    text = _render(keys, body, cloud_project, prefix, observe_only=observe_only)
    if warning:
        click.echo(f"Warning: {plain(warning)}", err=True)
    if only_print:
        click.echo(text, nl=False)
        return
    if path.exists() and path.read_text() == text:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            _create_closed(path)
        path.write_text(text)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}; run this as root, or pass --config") from None
    click.echo(f"Wrote {path}. Read it, and then try: capacity-circuit agent --once --dry-run")
