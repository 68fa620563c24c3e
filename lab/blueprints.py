"""What `allow` finds for the dynamic nodesets of Cluster Toolkit's examples: python -m lab.blueprints CHECKOUT

Each template is made up from the blueprint's settings and the module's defaults. It exits with 1 if a
request would not fit Google's schema.
"""

import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

from capacity_circuit.model import Nodeset
from circuit_agent.config import Alternatives
from circuit_agent.machines.market import Market
from circuit_agent.platforms.toolkit.alternatives import Original
from circuit_agent.platforms.toolkit.derive import derive
from circuit_agent.platforms.toolkit.requests import BulkInsert
from lab.layout import REGION
from lab.machines import machine_types, schema_errors
from lab.shapes import Json
from lab.toolkit.api import template

POLICY = Alternatives(allow=("zones", "machines", "on-demand"))
REQUEST = BulkInsert(
    "", {"instanceProperties": {"resourcePolicies": ["group"]}, "perInstanceProperties": {"a-0": {}}}
)


def market(zero_quotas: Collection[str] = ()) -> Market:
    zones = [f"{REGION}-{letter}" for letter in "abcf"]
    return Market(
        {one["name"]: one | {"zones": zones} for one in machine_types()}, {REGION: list(zero_quotas)}
    )


def _settings(blueprint: Json) -> Iterator[Json]:
    def filled(value: object) -> object:
        name = re.fullmatch(r"\$\(vars\.(\w+)\)", value) if isinstance(value, str) else None
        return (blueprint.get("vars") or {}).get(name[1]) if name else value

    for module in (one for group in blueprint["deployment_groups"] for one in group["modules"]):
        if module["source"].endswith("slurm-gcp-v6-nodeset"):
            given = (blueprint.get("vars") or {}) | (module.get("settings") or {})
            yield {key: filled(value) for key, value in given.items()}


def originals(checkout: Path) -> Iterator[tuple[Path, Original]]:
    for path in sorted(
        path for folder in ("examples", "community/examples") for path in (checkout / folder).rglob("*.yaml")
    ):
        text = path.read_text()
        for one in _settings(yaml.safe_load(text)) if "deployment_groups:" in text else ():
            if one.get("node_count_dynamic_max", 10) == 0:
                continue
            machine, spot = one.get("machine_type") or "c2-standard-60", one.get("enable_spot_vm") is True
            properties, tier_1 = template(machine, spot=spot), one.get("bandwidth_tier") == "tier_1_enabled"
            properties["disks"][0]["initializeParams"]["diskType"] = one.get("disk_type") or "pd-standard"
            properties["advancedMachineFeatures"] = {"threadsPerCore": 1}
            properties["networkPerformanceConfig"] = {
                "totalEgressBandwidthTier": "TIER_1" if tier_1 else "DEFAULT"
            }
            properties["networkInterfaces"] = [{"nicType": "MRDMA"}] * (
                "rdma" in str(one.get("additional_networks")).lower()
            )
            gpus = one.get("guest_accelerator")
            own = Nodeset(
                name="a",
                machine_type=machine if re.fullmatch(r"[\w-]+", machine) else "",
                accelerators=f"{gpus[0]['type']}:{gpus[0]['count']}"
                if gpus and isinstance(gpus, list)
                else "",
                local_ssds=str(one.get("additional_disks")).count("local-ssd'"),
                zones=(f"{REGION}-a",),
                spot=spot,
                reservation=str(one.get("reservation_name") or ""),
            )
            yield path, Original(own, properties, market())


def main(checkout: str) -> None:
    nodesets = with_machine = with_any = requests = 0
    errors = []
    for path, original in originals(Path(checkout)):
        found = [one for one in derive(original, POLICY) if not one.fault]
        nodesets, with_any, requests = nodesets + 1, with_any + bool(found), requests + len(found)
        with_machine += any(one.machine for one in found)
        for one in found:
            sent = REQUEST.on(one, ["a-0"], whole=True, probe=False).body
            errors += [
                f"{path}: {error}" for error in schema_errors(sent, {"$ref": "BulkInsertInstanceResource"})
            ]
    print(f"{nodesets} dynamic nodesets: {with_any} gain an alternative, and {with_machine} another machine.")
    print(f"{requests} requests, of which {len(errors)} do not fit the schema.", *errors, sep="\n")
    sys.exit(bool(errors) or not nodesets)


if __name__ == "__main__":
    main(*sys.argv[1:])
