"""Filling a new ledger from the notes and the launch records that release 0.2.0 stored."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capacity_circuit.hostlist import expand
from capacity_circuit.offering import OfferingKey, nodeset_named
from capacity_circuit.sqlite_store import SqliteStore
from circuit_agent.base.merge import Json
from circuit_agent.slurm.ledger import Ledger
from circuit_agent.slurm.ledger.launch import Launch, Purpose, Stage, Stray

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
        for record in sorted(_records(folder), key=lambda record: record["began"]):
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


def _launches_in(failover: Json) -> dict[str, Launch]:
    read_at, launches = failover.get("read_at", 0), dict[str, Launch]()
    for hostlist in failover.get("with_vm", ()):
        launches |= dict.fromkeys(expand(hostlist), Launch(read_at, Stage.UP, read_at, created=read_at))
    ending = Launch(read_at, Stage.ENDING, read_at, created=read_at)
    launches |= dict.fromkeys(expand(failover.get("ending", "")), ending)
    for node, time in failover.get("failed_nodes", {}).items():
        launches[node] = Launch(time, Stage.FAILED, time)
    for node, old in failover.get("launches", {}).items():
        began = old["began"]
        launch = Launch(
            began, since=began, asked=began, despite_exclusion=old.get("despite_exclusion", False)
        )
        launches[node] = replace(launch, stage=Stage.CREATED, created=began) if old.get("created") else launch
    for node, old in failover.get("spare_vms", {}).items():
        booted = old.get("booted", 0)
        if node not in launches or booted:
            launches[node] = Launch(
                old["launched"], Stage.UP if booted else Stage.ASKED, booted, created=booted
            )
        launches[node] = replace(launches[node], spare=True)
    return launches


def _add_offerings(launches: dict[str, Launch], vms: Json, launcher: Json, read_at: float) -> None:
    for node, (circuit, _) in launcher.get("probes", {}).items():
        if node in launches:
            key = _key(circuit)
            launches[node] = replace(launches[node], offering=key, probe=key, purpose=Purpose.PROBE)
    for node, old in (item for nodes in vms.get("by_nodeset", {}).values() for item in nodes.items()):
        key, stage = _key(old["origin"][0]), Stage.GONE if old.get("ended") else Stage.UP
        launch = launches.setdefault(node, Launch(read_at, stage, read_at, created=read_at))
        if stage is Stage.UP or launch.stage is Stage.GONE:
            launches[node] = replace(launch, offering=key, zone=key.zone, created=launch.created or read_at)


def _from_notes(failover: Json, vms: Json, launcher: Json, ledger: Ledger) -> None:
    read_at, launches = failover.get("read_at", 0), _launches_in(failover)
    _add_offerings(launches, vms, launcher, read_at)
    for node, launch in launches.items():
        ledger.load(node, launch)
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
            launch = Launch(record["began"], stage, last["began"], offering=key, zone=key.zone)
            launch = replace(launch, asked=last["began"], created=last["ended"])
        else:  # Its failure was being held back from Slurm, so the hook takes it up.
            launch = Launch(
                record["began"],
                Stage.WANTED,
                record["began"],
                hooked=True,
                timer=record["began"],
                stray=Stray.UNHEARD,
            )
        for node in request["nodes"]:
            ledger.load(node, launch)
