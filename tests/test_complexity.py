"""No function has a complexity over 15, as `radon cc` counts it."""

from pathlib import Path

from radon.complexity import cc_visit
from radon.visitors import Function

ROOT = Path(__file__).parents[1]
LIMIT = 15
# These have one that is older than the limit. Take a file off when it is fixed, and add none.
OLDER = {
    "agent/circuit_agent/base/explain.py",
    "agent/circuit_agent/base/instance_templates.py",
    "agent/circuit_agent/cli/doctor.py",
    "agent/circuit_agent/cli/init.py",
    "agent/circuit_agent/cloud/sharing.py",
    "agent/circuit_agent/config.py",
    "agent/circuit_agent/htcondor/failover/plan.py",
    "agent/circuit_agent/htcondor/matching.py",
    "agent/circuit_agent/htcondor/sizing/plan.py",
    "agent/circuit_agent/htcondor/why.py",
    "agent/circuit_agent/notify/news.py",
    "agent/circuit_agent/platforms/toolkit/discovery.py",
    "agent/circuit_agent/platforms/toolkit/faults.py",
    "agent/circuit_agent/replay/reader.py",
    "agent/circuit_agent/slurm/demand.py",
    "agent/circuit_agent/slurm/doctor/checks.py",
    "agent/circuit_agent/slurm/doctor/launches.py",
    "agent/circuit_agent/slurm/drain_watch.py",
    "agent/circuit_agent/slurm/preemptions.py",
    "agent/circuit_agent/slurm/reasons.py",
    "agent/circuit_agent/slurm/why/__init__.py",
    "agent/circuit_agent/slurm/why/jobs.py",
    "lab/sim/promises.py",
    "lab/sim/scenario.py",
    "lab/sim/slurm.py",
    "lab/toolkit/api.py",
    "shared/capacity_circuit/entries.py",
    "shared/capacity_circuit/launch_log.py",
    "shared/capacity_circuit/scope.py",
    "shared/capacity_circuit/service/entries.py",
    "shared/capacity_circuit/service/reports.py",
}


def too_complex(path):
    return any(
        isinstance(block, Function) and block.complexity > LIMIT for block in cc_visit(path.read_text())
    )


def test_no_file_has_a_function_that_is_too_complex_but_the_older_ones():
    sources = [
        path
        for folder in ("agent", "shared", "functions", "lab", "deploy")
        for path in (ROOT / folder).rglob("*.py")
    ]
    assert {str(path.relative_to(ROOT)) for path in sources if too_complex(path)} == OLDER
