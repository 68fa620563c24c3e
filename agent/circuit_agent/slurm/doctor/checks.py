"""`doctor`'s checks of Slurm."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from math import inf
from pathlib import Path

from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import fold
from capacity_circuit.model import Nodeset
from capacity_circuit.offering import apart
from circuit_agent.base import paths
from circuit_agent.base.commands import CommandFailed
from circuit_agent.base.fault import Fault
from circuit_agent.config import Config, Topology
from circuit_agent.machines.market import Market
from circuit_agent.platforms import PLATFORMS, recognise
from circuit_agent.platforms.platform import Platform
from circuit_agent.platforms.toolkit.config_yaml import (
    config_beside,
    log_folder,
    read_blueprint,
    restarts_for_topology,
)
from circuit_agent.slurm.client import Client
from circuit_agent.slurm.doctor import launches, money, restarts
from circuit_agent.slurm.power import NEVER, suspend_times
from circuit_agent.slurm.snapshot import Settings, Snapshot
from circuit_agent.slurm.topology.file import obstacle
from circuit_agent.slurm.topology.placement import read_placement
from circuit_agent.slurm.topology.plan import plugin_loaded


def examine(
    config: Config, nodesets: Sequence[Nodeset], client: Client, market: Market, now: float
) -> Iterator[Fault]:
    nodesets, alternatives = apart(nodesets)
    snapshot = client.read(now).knowing(nodesets)
    yield from _nodes(snapshot, nodesets)
    hook_faults = list(launches.hook(config, nodesets, snapshot.settings))
    # A later Toolkit only reconfigures slurmctld for a new topology.
    restarts_for_it = not config.toolkit_config or restarts_for_topology(config.toolkit_config)
    yield from _platform(config, snapshot.settings, nodesets if hook_faults and restarts_for_it else ())
    yield from _own_breaker(config)
    yield from _version(snapshot.settings, hooked=bool(config.toolkit_config) and not hook_faults)
    yield from _rights(client, snapshot.settings)
    if not PLATFORMS[config.platform].own_failover:
        yield from _fallbacks(snapshot, nodesets, alternatives.keys(), config)
    yield from launches.alternatives(config, nodesets, alternatives, snapshot)
    yield from money.examine(config.budget, nodesets, alternatives, snapshot)
    yield from launches.dns(alternatives, market)
    yield from hook_faults
    yield from _power(config, snapshot, nodesets)
    if config.topology:
        yield from _topology(config, config.topology, snapshot.settings, nodesets)
    platform = (
        PLATFORMS[config.platform] if restarts_for_it else PLATFORMS[config.platform].without_restarts()
    )
    yield from _log(snapshot.settings, platform, log_folder(config.toolkit_config))


def _nodes(snapshot: Snapshot, nodesets: Sequence[Nodeset]) -> Iterator[Fault]:
    for nodeset in nodesets:
        if unknown := nodeset.names - snapshot.nodes:
            text = f"Nodeset {nodeset.name} names nodes that are in no partition of Slurm's: {fold(unknown)[:200]}."
            fix = f"Correct nodesets.{nodeset.name}.nodes."
            yield Fault("config", text, fix, fatal=unknown == nodeset.names)


def _platform(config: Config, settings: Settings, unhooked: Sequence[Nodeset]) -> Iterator[Fault]:
    """The hook keeps a probe out of its nodeset's placement group."""
    program = settings.values.get("ResumeProgram", "")
    found = recognise(program)
    if program.startswith(f"{paths.CONFIG.parent}/"):
        text = f"Slurm's ResumeProgram, {program}, is no longer installed. On a new controller, no node would power up."
        yield Fault("platform", text, "Take that ResumeProgram out of slurm.conf and the blueprint.")
    elif program and not found and not config_beside(program) and config.platform == "cluster-toolkit":
        text = (
            f"Slurm's ResumeProgram, {program}, is the site's own, so no node is launched another way, and its errors"
            " are not read. A nodeset is excluded only after three launches have reached ResumeTimeout."
        )
        fix = "When a launch fails, have it run: scontrol update nodename=NODES state=down reason='GCP Error: TEXT'"
        yield Fault("platform", text, f"{fix}. Then pass --ignore platform.")
    if found and found != config.platform:
        text = f"This cluster is {found}'s, and the config is for {config.platform}."
        yield Fault("platform", text, f'Put platform = "{found}" at the top of the config.', fatal=True)
    placed_probes = (
        config.toolkit_config and config.probe == "node" and any(one.placement for one in unhooked)
    )
    if placed_probes and not paths.SYNC_DROP_IN.exists():
        text = (
            "A probe's VM can change the topology, as a job's does, and the Toolkit then restarts slurmctld."
        )
        yield Fault("restarts", text, PLATFORMS["cluster-toolkit"].topology_fix)


def _own_breaker(config: Config) -> Iterator[Fault]:
    if config.toolkit_config and read_blueprint(config.toolkit_config).own_breaker:
        text = "The Toolkit's own capacity_circuit_breaker is on. The nodes that it drains get no probe, and no alternative."
        yield Fault(
            "platform", text, "Turn it off in the controller's settings in the blueprint, and deploy that."
        )


def _version(settings: Settings, *, hooked: bool) -> Iterator[Fault]:
    version, values = settings.version, settings.values
    if not settings.has_comments:
        text = f"Slurm {values['SLURM_VERSION']} has no comments on reservations, so login nodes cannot show the cause."
        yield Fault("version", text, "Upgrade Slurm to 24.11 or newer.", fatal=version < (22, 5))
    requeues = "requeue_on_resume_failure" in values.get("SchedulerParameters", "").lower()
    if version >= (25, 5) and not requeues and not hooked:
        text = "A --no-requeue job that meets a stockout ends as NODE_FAIL, though it never started."
        yield Fault("requeue", text, "Add requeue_on_resume_failure to SchedulerParameters in slurm.conf.")


def _rights(client: Client, settings: Settings) -> Iterator[Fault]:
    """Slurm checks who is asking before it finds that there is no such reservation."""
    try:
        client.run("scontrol", "delete", "reservationname=capacity-circuit.doctor")
    except CommandFailed as failure:
        if "Invalid user id" in str(failure) or "denied" in str(failure):
            user = settings.values.get("SlurmUser", "slurm").partition("(")[0]
            fix = f"Run the agent, and doctor, as {user}."
            yield Fault("rights", "This user may not change Slurm's reservations.", fix, fatal=True)


def _fallbacks(
    snapshot: Snapshot, nodesets: Sequence[Nodeset], with_alternatives: Collection[str], config: Config
) -> Iterator[Fault]:
    """Flex-start queues for capacity, and static nodes keep theirs, so neither needs one."""
    for name, nodes in sorted(snapshot.partitions.items()):
        members = [one for one in nodesets if not nodes.isdisjoint(one.names)]
        sources = {one.pools.get(zone, f"{one.name} {zone}") for one in members for zone in one.zones or [""]}
        provided_for = nodes <= snapshot.settings.static or any(
            one.flex_start or one.name in with_alternatives for one in members
        )
        if len(sources) == 1 and not provided_for and not nodes.difference(*(one.names for one in members)):
            text = f"Partition {name} has no fallback: a stockout in {', '.join(one.name for one in members)} stops it."
            fix = "Add a nodeset with another zone or machine type"
            if config.alternatives.allow:
                fix = f"See what is ruled out, with: capacity-circuit alternatives {members[0].name}"
            elif config.toolkit_config:
                allow = [
                    "zones",
                    "machines",
                    *["on-demand"] * bool(members[0].reservation or members[0].spot),
                ]
                fix = (
                    "Add [alternatives] to the config, with allow"
                    f" = {json.dumps(allow)}, and [budget], with per_month = 500"
                )
            yield Fault("fallback", text, f"{fix}, or pass --ignore fallback.")


def _power(config: Config, snapshot: Snapshot, nodesets: Sequence[Nodeset]) -> Iterator[Fault]:
    settings = snapshot.settings
    soonest = min([settings.suspend_time, *settings.suspend_times.values()])
    if not settings.values.get("ResumeProgram") or soonest == inf:
        fix = f"Set ResumeProgram and a SuspendTime in slurm.conf. For never, write SuspendTime={NEVER}, not -1."
        yield Fault("power", "Slurm's power saving is off, so no node can ever power up.", fix, fatal=True)
        return
    if "CLOUD" in settings.spared_states:
        text = "SuspendExcStates=CLOUD keeps every cloud node up for ever."
        yield Fault("power", text, "Remove CLOUD from it in slurm.conf.")
    if unknown := settings.static - snapshot.nodes:
        text = f"SuspendExcNodes names {fold(unknown)[:200]}, which is in no partition and no nodeset of the config."
        text += " That could stand for any node, so the agent powers none down."
        yield Fault(
            "power", text, "Name the nodes themselves in slurm.conf, or add the nodeset to the config."
        )
    for nodeset in nodesets:
        times = suspend_times(snapshot, (nodeset.names & snapshot.nodes) - snapshot.static).keys()
        if config.power is None and times and max(times) >= NEVER:
            fix = "Set SuspendTime on its partitions, or add [power] to the config to say what you mean."
            yield Fault("power", f"Idle nodes of {nodeset.name} never power down.", fix)
        elif config.power and times and min(times) < (wanted := min(NEVER, config.power.seconds)):
            text = f"Slurm powers {nodeset.name} down after {min(times):.0f} s, which is sooner than power.suspend_time."
            yield Fault("power", text, f"Set SuspendTime={wanted:.0f} on its partitions in slurm.conf.")


def _topology(
    config: Config, topology: Topology, settings: Settings, nodesets: Sequence[Nodeset]
) -> Iterator[Fault]:
    try:
        read_placement(config, topology, nodesets)
    except Problem as unread:
        yield Fault("topology", f"No placement: {unread}.", "Correct its source in [topology].", fatal=True)
    if not os.access(folder := topology.file.parent, os.W_OK):
        fix = "Make the folder, and let the agent's user write there."
        yield Fault("topology", f"This user cannot write in {folder}.", fix, fatal=True)
    if problem := obstacle(topology.file):
        fix = "Turn off the other program's topology, or remove [topology]."
        yield Fault("topology", f"{problem}.", fix, fatal=True)
    elif not plugin_loaded(topology, settings):
        fix = f"Once the file exists, set TopologyPlugin=topology/{topology.shape} in slurm.conf."
        yield Fault("topology", f"Slurm does not use {topology.file}.", fix)


def _log(settings: Settings, platform: Platform, platforms_logs: Path) -> Iterator[Fault]:
    log = settings.values.get("SlurmctldLogFile", "")
    if log and os.access(log, os.R_OK):
        yield from restarts.examine(Path(log), platform, Path(log).parent / platforms_logs)
    else:
        fix = "Set SlurmctldLogFile in slurm.conf, and run this on the controller as Slurm's user."
        yield Fault(
            "log", "slurmctld's log cannot be read here, so the agent has to poll, and sees less.", fix
        )
