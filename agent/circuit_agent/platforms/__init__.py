"""The systems that run Slurm in a cloud. All that the agent knows of one is in its module."""

from circuit_agent.platforms.parallelcluster import PARALLELCLUSTER
from circuit_agent.platforms.soperator import SOPERATOR
from circuit_agent.platforms.toolkit import TOOLKIT

# By the config's `platform`.
PLATFORMS = {"cluster-toolkit": TOOLKIT, "parallelcluster": PARALLELCLUSTER, "soperator": SOPERATOR}
