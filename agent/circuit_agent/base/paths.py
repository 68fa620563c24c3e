"""Where things are by default."""

from pathlib import Path

CONFIG_VARIABLE = "CAPACITY_CIRCUIT_CONFIG"
CONFIG = Path("/etc/capacity-circuit/config.toml")
STATE_DIR = Path("/var/lib/capacity-circuit")
TOOLKIT_CONFIG = Path("/slurm/scripts/config.yaml")
SYNC_DROP_IN = Path("/etc/systemd/system/slurmcmd.service.d/capacity-circuit.conf")
