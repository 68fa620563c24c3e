"""Turning the notes of earlier releases into today's. A note whose fields are renamed gets a new name."""

import json

from capacity_circuit.sqlite_store import SqliteStore

# By old note: the notes that replace it, each with its fields and their old names.
_SPLIT = {
    "slurm": {
        "slurm failover 1": {
            "read_at": "seen",
            "without_vm": "cold",
            "launch_started": "launches",
            "failed_nodes": "failed",
            "cause_awaited": "blanks",
            "failure_times": "failures",
            "requeues": "requeues",
            "moved_jobs": "lifted",
            "probe_nodes": "probes",
            "last_probe_times": "probed",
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


def upgrade(store: SqliteStore) -> None:
    notes = store.notes()
    for old_name in _SPLIT.keys() & notes.keys():
        old = json.loads(notes[old_name])
        with store.transaction():
            for name, fields in _SPLIT[old_name].items():
                store.note(name, json.dumps({new: old[was] for new, was in fields.items() if was in old}))
            store.forget_note(old_name)
