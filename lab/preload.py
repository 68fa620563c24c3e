"""What the fork server does once, so that the programs that it starts do not each have to.

Nothing here may start a thread, open a connection, or keep anything that it has read from the environment.
"""

from importlib import import_module

from circuit_agent.cli import COMMANDS
from lab.toolkit.client import compute_service

_MODULES = (
    *(f"circuit_agent.cli.{module}" for module, _ in COMMANDS.values()),
    # The commands import these only when they need them.
    "circuit_agent.cloud.link",
    "circuit_agent.htcondor.scheduler",
    "circuit_agent.slurm.doctor.checks",
    "circuit_agent.slurm.why",
    "google.cloud.compute_v1",
    # The functions.
    "capacity_circuit.service.entries",
    "capacity_circuit.service.reports",
    "functions_framework._cli",
    "gunicorn.app.base",
    # The imitation of the Toolkit's scripts. It is run as __main__, so it must not be imported itself.
    "googleapiclient.discovery",
    "yaml",
)


def everything() -> None:
    for module in _MODULES:
        import_module(module)
    service = compute_service()
    for collection in (service.instances, service.regionInstances, service.zoneOperations):
        collection()  # The client works out each method's help the first time.
