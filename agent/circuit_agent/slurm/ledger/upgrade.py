"""Filling a new ledger from the notes and the launch records that release 0.2.0 stored."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from capacity_circuit.hostlist import expand
from capacity_circuit.offering import OfferingKey, nodeset_named
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.merge import Json
from circuit_agent.slurm.ledger import Launch, Ledger, Stage

_REPLACED = ("vms 1", "launcher 1")
_NAME = re.compile(
    r"\S+ on (\S+)(?: (?!spot|on-demand|reservation|unreserved)(\S+))?"
    r"(?: (spot|on-demand))?(?: reservation (\S+)|( unreserved))?"
)


def upgrade_launches(store: SqliteStore, folder: Path, ledger: Ledger) -> None:
    notes = store.notes()
    if not ledger.summary.read_at and "slurm failover 1" in notes:
        failover, vms, launcher = (
            json.loads(notes.get(name, "{}")) for name in ("slurm failover 1", *_REPLACED)
        )
        _from_notes(failover, vms, launcher, ledger)
        for record in sorted(_records(folder), key=lambda one: one["began"]):
            _from_record(record, ledger)
        ledger.save()
    if any(name in notes for name in _REPLACED):
        for path in folder.glob("*"):
            if path.suffix in (".json", ".lock") or path.name in ("agent", "news"):
                path.unlink()
            elif path.is_dir():  # With copies of the Toolkit's config, which has secrets.
                shutil.rmtree(path, ignore_errors=True)
        with store.transaction():
            for name in _REPLACED:
                store.forget_note(name)


def _key(circuit: str) -> OfferingKey:
    if not (found := _NAME.fullmatch(circuit)):
        return OfferingKey()
    zone, machine_type, model, reservation, unreserved = found.groups()
    return OfferingKey(
        zone, machine_type or "", model == "spot" if model else None, "" if unreserved else reservation
    )


def _from_notes(failover: Json, vms: Json, launcher: Json, ledger: Ledger) -> None:
    read_at = failover.get("read_at", 0)
    for hostlist in failover.get("with_vm", ()):
        ledger.begin(expand(hostlist), Launch(read_at, Stage.UP, read_at, created=read_at))
    ledger.begin(expand(failover.get("ending", "")), Launch(read_at, Stage.ENDING, read_at, created=read_at))
    for node, time in failover.get("failed_nodes", {}).items():
        ledger.put(node, Launch(time, Stage.FAILED, time))
    for node, old in failover.get("launches", {}).items():
        stage, began = Stage.CREATED if old.get("created") else Stage.ASKED, old["began"]
        despite = old.get("despite_exclusion", False)
        ledger.put(
            node,
            Launch(
                began,
                stage,
                began,
                asked=began,
                created=began * (stage is Stage.CREATED),
                despite_exclusion=despite,
            ),
        )
    for node, old in failover.get("spare_vms", {}).items():
        if node not in ledger.launches or old.get("booted"):
            booted = old.get("booted", 0)
            ledger.put(
                node, Launch(old["launched"], Stage.UP if booted else Stage.ASKED, booted, created=booted)
            )
        ledger.update([node], spare=True)
    for node, (circuit, _) in launcher.get("probes", {}).items():
        ledger.update([node], offering=_key(circuit), probe=_key(circuit))
    for node, old in (item for some in vms.get("by_nodeset", {}).values() for item in some.items()):
        key, ended = _key(old["origin"][0]), old.get("ended")
        if node not in ledger.launches:
            ledger.put(node, Launch(read_at, Stage.GONE if ended else Stage.UP, read_at, created=read_at))
        if not ended or ledger.launches[node].stage is Stage.GONE:
            ledger.update(
                [node], offering=key, zone=key.zone, created=ledger.launches[node].created or read_at
            )
    ledger.note(
        read_at=read_at,
        followed=tuple({*failover.get("failures", ()), *map(nodeset_named, vms.get("by_nodeset", ()))}),
        excluded=tuple(failover.get("excluded", ())),
        vm_ended=failover.get("vm_ended", 0),
        cause_awaited=failover.get("cause_awaited", {}),
        failed_at={name: some[-1]["time"] for name, some in failover.get("failures", {}).items() if some}
        | failover.get("tries_failed_at", {}),
        boot_seconds=vms.get("boot_times", {}),
        node_seconds=vms.get("node_seconds", {}),
    )


def _records(folder: Path) -> Iterator[Json]:
    for path in folder.glob("*.*.json"):
        with suppress(OSError, ValueError):
            yield json.loads(path.read_text())


def _from_record(record: Json, ledger: Ledger) -> None:
    """The notes have all but the launches that were under way."""
    for request in record["requests"]:
        last = request["tries"][-1] if request["tries"] else None
        if request["stage"] == "done" and not (
            last and last["ended"] > ledger.summary.read_at and last["created"]
        ):
            continue
        if last and not last["error"]:
            stage, key = Stage.CREATED if last["created"] else Stage.ASKED, _key(last["choice"])
            launch = Launch(
                record["began"], stage, last["began"], key, key.zone, last["began"], last["ended"]
            )
        else:  # Its failure was being held back from Slurm, so the hook takes it up.
            launch = Launch(
                record["began"],
                Stage.WANTED,
                record["began"],
                hooked=True,
                timer=record["began"],
                unsure=True,
            )
        for node in request["nodes"]:
            ledger.put(node, launch)
