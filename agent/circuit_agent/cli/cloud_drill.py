"""`doctor --cloud-drill`: where to launch, and asking first."""

from collections.abc import Iterator
from pathlib import Path

import click

from capacity_circuit.errors import Problem
from circuit_agent.base.fault import Fault
from circuit_agent.base.output import say
from circuit_agent.config import Config
from circuit_agent.daemon.database import read_database
from circuit_agent.platforms.toolkit.config_yaml import read_blueprint
from circuit_agent.platforms.toolkit.discovery import discover


def cloud_drill(config: Config, patience: float, entry_file: Path | None, *, agreed: bool) -> Iterator[Fault]:
    from circuit_agent.cloud.drill import Drill

    if config.cloud is None:
        raise Problem("the drill needs a [cloud] section in the config")
    zones = [zone for one in discover(config, read_database(config.state_dir)) for zone in one.zones]
    if not zones:
        raise Problem("the drill needs a nodeset with zones in the config")
    toolkits = read_blueprint(config.toolkit_config).project if config.toolkit_config else ""
    drill = Drill(config.cloud, config.cluster, config.project or toolkits or config.cloud.project, zones[0])
    say(
        f"This asks Compute Engine for one VM, {drill.vm}, in {drill.zone} of {drill.project}. It has no disk and"
        " its machine type does not exist, so it cannot be made, and costs nothing. No circuit opens."
    )
    if not agreed:
        click.confirm("Go on?", abort=True)
    yield from drill.run(patience, say)
    if entry_file and drill.entry:
        try:
            entry_file.write_text(drill.anonymous_entry())
        except OSError as error:
            raise Problem(f"{entry_file}: {error.strerror}") from None
        say(f"Wrote the entry to {entry_file}, with names replaced. Read it before you share it.")
    elif entry_file:
        yield Fault(
            "cloud",
            "The entry was not saved.",
            "Use credentials that may read the logs, or subscribe to the topic.",
        )
