"""Runs one of the Toolkit's own scripts, with Google cut off: python -m lab.toolkit.real FOLDER SCRIPT [HOSTLIST]

This runs in a Python that has the Toolkit's libraries, and of ours only the lab.
"""

import argparse
import os
import runpy
import socket
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

from lab.toolkit.client import compute_service


def main(folder: str, script: str, *arguments: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The Toolkit's scripts may run only where loopback is the only network.")
    sys.path.insert(0, folder)
    sys.argv = [f"{folder}/{script}.py", *arguments]
    for name in ("", ".storage", ".secretmanager", ".tpu_v2"):
        sys.modules[f"google.cloud{name}"] = MagicMock()
    util = import_module("util")

    def get_metadata(path: str, **_: object) -> str:
        if path != "instance/attributes/slurm_instance_role":
            raise util.MetadataNotFoundError(path)
        return "controller"

    vars(util).update(
        compute_service=compute_service,
        get_metadata=get_metadata,
        fetch_config=lambda: (False, None),
        install_custom_scripts=lambda **_: None,
    )
    # It writes nothing outside the folder that its config names.
    home = Path(
        import_module("yaml").safe_load(Path(os.environ["SLURM_CONFIG_YAML"]).read_text())["output_dir"]
    )
    for places in (util.dirs, util.slurmdirs):
        places.update({name: home / name for name in places if name != "scripts"})
    cache = import_module("file_cache")
    vars(cache).update(cache=lambda _: cache.NoCache())
    vars(import_module("repair")).update(REPAIR_FILE=home / "repairs.json")
    if script == "slurmsync":  # As a program it takes a lock in /tmp, which labs would share.
        util.init_log_and_parse(argparse.ArgumentParser())
        import_module(script).main()
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
