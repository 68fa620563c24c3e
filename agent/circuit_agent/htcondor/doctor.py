"""`doctor`'s checks of an HTCondor pool."""

import os
import pwd
import re
from collections.abc import Iterator, Sequence

from circuit_agent.base.fault import Fault
from circuit_agent.config import Config
from circuit_agent.htcondor.client import PoolClient
from circuit_agent.htcondor.sizing.autoscaler import GUARD, Autoscaler, unsized
from circuit_agent.platforms.toolkit.htcondor import autoscaler_conflict


def examine(config: Config, client: PoolClient, problems: Sequence[str]) -> Iterator[Fault]:
    for problem in problems:
        fix = "Check its name, its region or zone, project, and the permission compute.instanceGroupManagers.get."
        yield Fault("config", f"Cannot read {problem}.", fix, fatal=True)
    if not config.project and not config.cloud:
        text = "The agent has no way to learn that capacity has run out."
        yield Fault("config", text, "Set project, or add [cloud].", fatal=True)
    user = next((one.pw_name for one in pwd.getpwall() if one.pw_uid == os.geteuid()), "")
    if user not in re.findall(r"[\w.-]+", client.run("condor_config_val", "-schedd", "QUEUE_SUPER_USERS")):
        text = "This user is not one of QUEUE_SUPER_USERS, who may edit others' jobs."
        yield Fault("rights", text, "Run the agent, and doctor, as one of them.", fatal=True)
    yield from _fallbacks(config)
    if config.sizing:
        yield from _sizing(config, client)


def _fallbacks(config: Config) -> Iterator[Fault]:
    backups = {name for nodeset in config.nodesets.values() for name in nodeset.fallbacks}
    for name, nodeset in config.nodesets.items():
        alike = [one.name for one in config.nodesets.values() if one.os == nodeset.os and one.name != name]
        last_resort = name in backups and not nodeset.fallbacks
        if not last_resort and set(alike).isdisjoint(nodeset.fallbacks):
            text = f"{name} has no {nodeset.os} fallback, so its idle jobs wait when its capacity runs out."
            what = " or ".join(alike[:5]) or f"another {nodeset.os} group to the pool, to the config, and"
            yield Fault(
                "fallback", text, f"Add {what} to nodesets.{name}.fallbacks, or pass --ignore fallback."
            )


def _sizing(config: Config, client: PoolClient) -> Iterator[Fault]:
    if why_not := client.cannot_retire():
        fix = f"Run doctor as the agent's user. If you did, run install.sh again: it puts a token in {client.tokens}."
        yield Fault("sizing", f"Run as this user, the agent would grow no group: {why_not}.", fix, fatal=True)
    for name in config.nodesets:
        if (conflict := autoscaler_conflict(name)) and not Autoscaler(config.state_dir).guarded(name):
            fix = f"Put what `capacity-circuit htcondor-file autoscaler-guard` prints in {GUARD}."
            fix += " Then run: systemctl daemon-reload"
            yield Fault("sizing", f"The agent does not size {name}: {conflict}.", fix, fatal=True)
    for complaint in unsized(() if config.observe_only else config.nodesets):
        fix = "Take autoscaler_runner out of the blueprint, as in toolkit-htcondor.yaml, and deploy again."
        yield Fault("sizing", f"{complaint}.", fix, fatal=True)
