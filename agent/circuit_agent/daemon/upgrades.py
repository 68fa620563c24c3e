"""Turning the notes of earlier releases into today's. A note whose fields are renamed gets a new name."""

import json

from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.merge import Json

# By old note: the notes that replace it, each with its fields and their old names.
_SPLIT = {
    "slurm": {
        "slurm failover 1": {
            "read_at": "seen",
            "without_vm": "cold",
            "failed_nodes": "failed",
            "cause_awaited": "blanks",
            "spare_vms": "probes",
            "last_probe_times": "probed",
            "moved_jobs": "lifted",
        },
        "slurm drain watch 1": {"changes": "touched"},
    },
    "htcondor": {
        "htcondor groups 1": {"read_at": "read", "created": "created", "vm_sizes": "sizes"},
        "htcondor failover 1": {"rescheduled": "rescheduled", "reschedule_due": "reschedule_due"},
        "htcondor sizing 1": {
            "changed_at": "first_seen",
            "created": "created",
            "spare_since": "spare_since",
            "retired": "retired",
        },
    },
}


def _reshaped_for_failover(old: Json) -> Json:
    """Requeues are left behind: they were read from slurmctld's log, which anyone can write in."""
    return {
        "launches": {node: {"began": time} for node, time in old.get("launches", {}).items()},
        "failures": {
            name: [{"time": time} for time in times] for name, times in old.get("failures", {}).items()
        },
    }


def upgrade(store: SqliteStore) -> None:
    store.index_history_by_end()
    notes = store.notes()
    for old_name in _SPLIT.keys() & notes.keys():
        old = json.loads(notes[old_name])
        with store.transaction():
            for name, fields in _SPLIT[old_name].items():
                renamed = {new: old[was] for new, was in fields.items() if was in old}
                if name == "slurm failover 1":
                    renamed |= _reshaped_for_failover(old)
                store.note(name, json.dumps(renamed))
            store.forget_note(old_name)
