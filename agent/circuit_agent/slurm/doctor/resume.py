"""`doctor`'s checks of the resume program and of alternatives."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from capacity_circuit.alternatives import Alternative
from capacity_circuit.model import Nodeset
from circuit_agent.base import paths
from circuit_agent.base.fault import Fault
from circuit_agent.config import Config
from circuit_agent.resume import scripts
from circuit_agent.slurm.choices import misfit
from circuit_agent.slurm.snapshot import Snapshot

PATIENCE = 60
ADD_THE_HOOK = (
    f"Add ResumeProgram={paths.RESUME_STUB} to slurm.conf, after `include cloud.conf`, and to the blueprint's"
    " slurm_conf_tpl. Then run: scontrol reconfigure"
)


def examine(
    config: Config,
    nodesets: Sequence[Nodeset],
    alternatives: Mapping[str, Sequence[Alternative]],
    snapshot: Snapshot,
) -> Iterator[Fault]:
    for nodeset in nodesets:
        for number, text in _useless(config, nodeset, alternatives.get(nodeset.name, ()), snapshot):
            yield Fault(
                "alternatives", text, f"Correct or remove alternative {number} of nodesets.{nodeset.name}."
            )
    program = snapshot.settings.values.get("ResumeProgram", "")
    hooked = snapshot.settings.names_resume_program
    if alternatives and not hooked:
        yield Fault(
            "resume", f"No alternative is used, since Slurm's ResumeProgram is {program}.", ADD_THE_HOOK
        )
    if hooked and not config.toolkit_config:
        fix = f'Add toolkit_config = "{paths.TOOLKIT_CONFIG}" at the top of the config.'
        yield Fault("resume", "The resume program leaves every launch to the Toolkit.", fix)
    if config.toolkit_config and (hooked or alternatives):
        yield from _toolkit_obeys(config.toolkit_config, config.state_dir)


def _useless(
    config: Config, nodeset: Nodeset, alternatives: Sequence[Alternative], snapshot: Snapshot
) -> Iterator[tuple[int, str]]:
    """What is wrong with each, after its number in the config."""
    for one in alternatives:
        if fault := misfit(one, nodeset, snapshot):
            yield one.number, f"Alternative {one.label} of {nodeset.name} is never launched: {fault}."
    tables = config.nodesets[nodeset.name].alternatives if nodeset.name in config.nodesets else ()
    for number in range(1, len(tables) + 1):
        if all(one.number != number for one in alternatives):
            yield (
                number,
                f"Alternative {number} of {nodeset.name} only repeats its own choice, or an earlier one.",
            )


def _toolkit_obeys(toolkit_config: Path, state_dir: Path) -> Iterator[Fault]:
    """Given a name that is no node's, the script reads its config, has scontrol expand the name, and stops."""
    toolkit, began = scripts.Scripts(toolkit_config), time.monotonic()
    try:
        with tempfile.TemporaryDirectory(dir=state_dir if os.access(state_dir, os.W_OK) else None) as folder:
            toolkit.launch(run := Path(folder, "run"), ["capacity-circuit-doctor"], {}, "doctor", None)
            while toolkit.exit_code(run) is None and time.monotonic() - began < PATIENCE:
                time.sleep(0.1)
            honoured = {"SLURM_CONFIG_YAML": scripts.obeyed(run), "slurm_bin_dir": any(scripts.calls(run))}
    except (OSError, yaml.YAMLError) as error:
        yield Fault(
            "resume",
            f"The Toolkit's resume.py could not be run: {error}.",
            "Check toolkit_config, and run doctor as Slurm's user.",
        )
        return
    if ignored := next((setting for setting, it_was in honoured.items() if not it_was), ""):
        text = f"This Toolkit's resume.py did not honour {ignored}, so a failure cannot be kept from Slurm."
        yield Fault(
            "resume",
            text,
            "Remove our ResumeProgram line from slurm.conf, or upgrade Cluster Toolkit.",
            fatal=True,
        )
