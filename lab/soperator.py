"""Checks our values fragment against Soperator's own schema: python -m lab.soperator CHECKOUT"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

VALUES = Path(__file__).parents[1] / "deploy/soperator/values.yaml"
_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def faults(value: Any, schema: dict[str, Any], where: str) -> Iterator[str]:
    if not isinstance(value, _TYPES.get(schema.get("type", ""), object)):
        yield f"{where} has to be of type {schema['type']}"
    elif isinstance(value, list):
        for one in value:
            yield from faults(one, schema["items"], where)
    elif isinstance(value, dict):
        yield from (f"{where}.{key} is missing" for key in schema.get("required", ()) if key not in value)
        for key, one in value.items():
            its = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            yield from faults(one, its, f"{where}.{key}") if its else [f"{where}.{key} is not in the schema"]


def main(checkout: str) -> None:
    """The chart copies this list as it is into the SlurmCluster."""
    resource = yaml.safe_load(
        Path(checkout, "config/crd/bases/slurm.nebius.ai_slurmclusters.yaml").read_text()
    )
    schema = resource["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    values = yaml.safe_load(VALUES.read_text())
    for key in ("slurmNodes", "controller", "customInitContainers"):
        schema, values = schema["properties"][key], values[key]
    sys.exit("\n".join(faults(values, schema, "customInitContainers")) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
