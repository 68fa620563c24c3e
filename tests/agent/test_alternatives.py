"""From the config to alternatives, and from a VM's audit entry to the choice that made it."""

import subprocess
import sys

import pytest

from capacity_circuit.classify import SUCCESS, classify
from capacity_circuit.decision import Decision
from capacity_circuit.errors import Problem
from capacity_circuit.events import Event
from capacity_circuit.report import AlternativeRow, Row
from capacity_circuit.scope import choice_made
from circuit_agent.config import AlternativeConfig, load
from circuit_agent.platforms.toolkit.alternatives import changes, resolve
from circuit_agent.resume.launch import requests
from circuit_agent.slurm.choices import misfit
from circuit_agent.slurm.snapshot import Hardware, Settings, Snapshot
from tests.helpers import ZONE_A, ZONE_B, ZONE_C, T, nodeset

TOP = 'cluster = "hpc"\ntoolkit_config = "/x/config.yaml"\n'
TABLE = "[[nodesets.a.alternatives]]\n"
L4 = {
    "guestCpus": 12,
    "memoryMb": 49152,
    "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}],
}


def resolved(own, *tables, template=None):
    return resolve(
        own, [AlternativeConfig(**one) for one in tables], template or {}, {"g2": L4 | {"zones": [ZONE_A]}}
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'cluster = "hpc"\n{TABLE}spot = false', "add toolkit_config"),
        (f"{TOP}[nodesets.a.alternatives]\nspot = false", "use two brackets"),
        (f'{TOP}{TABLE}after = "10m"', "say how it differs"),
        (f'{TOP}{TABLE}zone = ["{ZONE_C}"]', "did you mean zones"),
        (f'{TOP}{TABLE}spot = false\nafter = "soon"', "not a duration"),
        (f"{TOP}{TABLE}spot = false\nmax_nodes = 0", "greater than 0"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(Problem, match=said):
        load(tmp_path / "c.toml")


def test_each_zone_is_a_choice_and_one_that_changes_nothing_is_none():
    found = resolved(nodeset(spot=True), {"zones": [ZONE_A, ZONE_B, ZONE_C]}, {"spot": True}, {"spot": False})
    assert [(one.label, one.number, one.dearer) for one in found] == [
        (ZONE_B, 1, False),
        (ZONE_C, 1, False),
        (f"{ZONE_A} on-demand", 3, True),
    ]


def test_a_reservation_has_to_be_left_on_purpose():
    kept, left = resolved(nodeset(reservation="r"), {"zones": [ZONE_C]}, {"reservation": ""})
    assert ('add reservation = ""' in kept.fault, left.fault, left.dearer) == (True, "", True)
    assert changes(left)["reservation_name"] == ""
    assert (
        changes(left)["instance_properties"]["reservationAffinity"]["consumeReservationType"]
        == "NO_RESERVATION"
    )


@pytest.mark.parametrize(
    ("cpus", "memory", "gres", "said"),
    [
        (6, 40000, (("gpu", "", 1),), ""),
        (6, 40000, (("gpu", "nvidia_l4", 1),), ""),
        (12, 40000, (), "it has 6 CPUs"),
        (6, 49152, (), "MiB of memory"),
        (6, 40000, (("gpu", "", 2),), "it has 1 GPUs"),
        (6, 40000, (("gpu", "a100", 1),), "defined with a100"),
    ],
)
def test_a_machine_that_slurm_would_drain_is_never_launched(cpus, memory, gres, said):
    (other,) = resolved(
        nodeset(), {"machine_type": "g2"}, template={"advancedMachineFeatures": {"threadsPerCore": 1}}
    )
    settings = Settings(hardware={Hardware(cpus, memory, frozenset(), gres): nodeset().names})
    found = misfit(other, nodeset(), Snapshot(T, [], {}, settings=settings))
    assert (said in found, bool(found)) == (True, bool(said))


def test_an_audit_entry_counts_only_for_the_one_choice_that_it_can_be_about():
    elsewhere, other_machine = resolved(nodeset(), {"zones": [ZONE_C]}, {"machine_type": "g2"})
    rows = tuple(AlternativeRow(one, Decision()) for one in (elsewhere, other_machine))
    row = Row(nodeset(), Decision(), alternatives=rows).masked()

    def made(zone, diagnosis):
        return choice_made(Event(T, diagnosis, "audit log", ("hpc-a-0",), zone), row)

    assert (row.nodeset.owns("hpc-a-0"), row.unmasked.owns("hpc-a-0")) == (False, True)
    assert (made(ZONE_C, SUCCESS), made(ZONE_A, SUCCESS)) == (elsewhere, None)
    assert made(ZONE_A, classify("ZONE_RESOURCE_POOL_EXHAUSTED vmType=g2")) == other_machine


def test_jobs_that_share_a_node_are_launched_together():
    jobs = [{"job_id": 1, "nodes_alloc": "a-[0-1],warm"}, {"job_id": 2, "nodes_alloc": "a-[1-2]"}]
    found = requests(["a-0", "a-1", "a-2", "a-3"], jobs)
    assert [(one.nodes, one.jobs, one.peers) for one in found] == [
        (["a-0", "a-1", "a-2"], ["1", "2"], ["warm"]),
        (["a-3"], [], []),
    ]


def test_the_resume_program_starts_without_the_heavy_libraries():
    code = "import sys, circuit_agent.resume.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"pydantic", "click", "rich", "google.auth"}.isdisjoint(loaded)
