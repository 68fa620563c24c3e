"""capacity-circuit-resume HOSTLIST. On any doubt, the Toolkit's script runs as if we were not there."""

import json
import os
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from threading import Thread

from capacity_circuit.hostlist import expand
from circuit_agent.base import paths
from circuit_agent.base.commands import Commands
from circuit_agent.resume.folder import Folder
from circuit_agent.resume.launch import Launch, requests
from circuit_agent.resume.orders import Orders
from circuit_agent.resume.record import Record
from circuit_agent.resume.scripts import Scripts

USAGE = f"""Usage: capacity-circuit-resume HOSTLIST

Slurm runs this in front of Cluster Toolkit's resume script. Put ResumeProgram={paths.RESUME_STUB}
in slurm.conf, after `include cloud.conf`, and check it with: capacity-circuit doctor"""
TICK = 0.05


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        asked = sys.argv[1:] in (["-h"], ["--help"])
        print(USAGE, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    toolkit_config = paths.TOOLKIT_CONFIG
    with suppress(Exception):  # Whatever is wrong, the nodes have to be launched.
        path = Path(os.environ.get(paths.CONFIG_VARIABLE) or paths.CONFIG)
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        toolkit_config = Path(config.get("toolkit_config", toolkit_config))
        folder = Folder(Path(config.get("state_dir", paths.STATE_DIR)))
        if not config.get("observe_only") and folder.agent_lives() and (orders := folder.orders(time.time())):
            data = os.environ.get("SLURM_RESUME_FILE")  # It is gone once we have exited.
            toolkit = Scripts(Path(orders.toolkit_config), json.loads(Path(data).read_text()) if data else {})
            nodes, run = expand(sys.argv[1]), Commands(toolkit.bin_dir)
            if _detach():
                _resume(nodes, orders, folder, toolkit, run)
            return
    _step_aside(toolkit_config.parent)


def _step_aside(scripts: Path) -> None:
    """Exits with 1 only if the Toolkit's script could not be started, so that the stub tries."""
    wrapper = scripts / "resume_wrapper.sh"
    try:
        subprocess.run([wrapper if wrapper.exists() else scripts / "resume.py", sys.argv[1]], check=False)
    except OSError as error:
        sys.exit(f"capacity-circuit-resume: cannot run {error.filename}: {error.strerror}")


def _detach() -> bool:
    """Returns True in the child. Slurm kills the process group when its program exits, so the parent waits."""
    left_group, says_so = os.pipe()
    if os.fork():
        os.close(says_so)
        os.read(left_group, 1)
        return False
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.close(says_so)
    return True


def _resume(nodes: frozenset[str], orders: Orders, folder: Folder, toolkit: Scripts, run: Commands) -> None:
    """Each nodeset has a thread, so that a slow one delays no other."""
    ours = {name: some for name, one in orders.nodesets.items() if (some := nodes & expand(one.nodes))}
    for name, some in ours.items():
        Thread(target=_launch, args=(name, some, orders, folder, toolkit, run)).start()
    if rest := nodes.difference(*ours.values()):
        Thread(target=toolkit.hand_over, args=(rest,)).start()
    time.sleep(1)
    with suppress(ImportError):
        # Now, so that the next try does not have to wait for it.
        import_module("capacity_circuit.toolkit_log")


def _launch(
    name: str, nodes: frozenset[str], orders: Orders, folder: Folder, toolkit: Scripts, run: Commands
) -> None:
    launch, untouched = None, set(nodes)
    try:
        its = requests(nodes, toolkit.resume_data.get("jobs", ()))
        record = Record(f"{name}.{os.urandom(6).hex()}", name, time.time(), its)
        launch, more = Launch(record, orders.nodesets[name], folder, toolkit, run), True
        while more:
            more = launch.step(time.time())
            if handed := launch.handed_over:
                Thread(target=toolkit.hand_over, args=(handed,)).start()
                launch.handed_over = []
                untouched.difference_update(handed)
            time.sleep(TICK)
    except Exception as error:  # The agent tells Slurm of any failure that is being held back.
        toolkit.say(f"Leaving {name} to the Toolkit: {error!r}")
        if untouched := untouched - (launch.started if launch else set()):
            toolkit.hand_over(untouched)
    finally:
        if launch:
            launch.close()
