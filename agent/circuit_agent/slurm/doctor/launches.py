"""`doctor`'s checks of the hook and of alternatives."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from capacity_circuit.errors import Problem
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import Offering
from circuit_agent.base.fault import Fault
from circuit_agent.config import Config
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.config_yaml import config_beside, is_v5
from circuit_agent.platforms.toolkit.hook import installing
from circuit_agent.slurm.launches.fit import misfit
from circuit_agent.slurm.snapshot import Settings, Snapshot

INSTALL = "Run: sudo capacity-circuit hook install"
GLOBAL_DNS = "add the metadata VmDnsSetting: GlobalOnly to the controller, the login nodes and the nodeset in the blueprint"


def alternatives(
    config: Config,
    nodesets: Sequence[Nodeset],
    by_nodeset: Mapping[str, Sequence[Offering]],
    snapshot: Snapshot,
) -> Iterator[Fault]:
    for name, fault in dict.fromkeys(
        (name, one.fault) for name, its in by_nodeset.items() for one in its if one.derived and one.fault
    ):
        yield Fault(
            "alternatives",
            f"Flex-start is never used for {name}: {fault}.",
            "Ask Google to raise that quota.",
        )
    for nodeset in (one for one in nodesets if one.name in config.nodesets):
        name, its = nodeset.name, by_nodeset.get(nodeset.name, ())
        for number in range(1, len(config.nodesets[name].alternatives) + 1):
            fix, zones = (
                f"Correct or remove alternative {number} of nodesets.{name}.",
                [one for one in its if one.number == number],
            )
            if not zones:
                yield Fault(
                    "alternatives",
                    f"Alternative {number} of {name} only repeats its own choice, or an earlier one.",
                    fix,
                )
            enforced = snapshot.settings.values.get("AccountingStorageEnforce", "").lower()
            for key, needs in (("accounts", "associations"), ("qos", "qos")):
                if zones and getattr(zones[0], key) and needs not in enforced:
                    said = f"Alternative {number} of {name} has {key}, but Slurm lets a job name any."
                    yield Fault("alternatives", said, f"Add {needs} to AccountingStorageEnforce.")
            for one in zones:
                if fault := misfit(one, nodeset.names, snapshot.settings, budgeted=bool(config.budget)):
                    yield Fault(
                        "alternatives",
                        f"Alternative {one.key.label} of {name} is never launched: {fault}.",
                        fix,
                    )


def dns(by_nodeset: Mapping[str, Sequence[Offering]], market: Market) -> Iterator[Fault]:
    """Nodes find the controller by its short name. Reports differ on whether zonal DNS allows that across zones."""
    elsewhere = {
        name: one
        for name, its in by_nodeset.items()
        for one in its
        if "zones" in one.differs_in and not one.fault
    }
    settings = {name: json.loads(one.template).get("dns") or market.dns for name, one in elsewhere.items()}
    if zonal := sorted(
        name for name, setting in settings.items() if not re.search("(?i)global|preferred", setting)
    ):
        setting = f"is {settings[zonal[0]]}" if settings[zonal[0]] else "could not be read"
        yield Fault(
            "dns",
            f"The DNS setting of {', '.join(zonal[:10])} {setting}, so a node in another zone may not find the controller.",
            f"Run: sudo capacity-circuit try {zonal[0]}. If that passes, pass --ignore dns. If not, {GLOBAL_DNS}.",
        )


def hook(config: Config, nodesets: Sequence[Nodeset], settings: Settings) -> Iterator[Fault]:
    """It is loaded as resume.py would load it."""
    loss = "so no node is launched another way, and a stockout ends an srun."
    if config.toolkit_config is None:
        if (found_config := config_beside(settings.values.get("ResumeProgram", ""))) and is_v5(found_config):
            yield Fault(
                "resume",
                f"This is slurm-gcp v5, which has no hook, {loss}",
                "Jobs can still be moved between nodesets. Pass --ignore resume.",
            )
        elif found_config:
            fix = f'Put toolkit_config = "{found_config}" at the top of the config. {INSTALL}'
            yield Fault("resume", f"The config does not name the Toolkit's, {loss}", fix)
        return
    if all(one.flex_start for one in nodesets):
        return
    try:
        found = installing.greet(config.toolkit_config.absolute().parent)
    except Problem as problem:
        yield Fault(
            "resume",
            f"The hook cannot be checked: {problem}.",
            "Check toolkit_config, and run doctor as Slurm's user.",
        )
        return
    if not found.version:
        yield Fault("resume", f"The hook is not in the Toolkit's Python, {loss}", INSTALL)
    elif found.version != installing.version():
        yield Fault("resume", f"The hook in the Toolkit's Python is of another release, {loss}", INSTALL)
    elif found.socket != str(installing.socket_path(config.state_dir)):
        yield Fault("resume", f"The hook looks for the agent at {found.socket}, {loss}", INSTALL)
