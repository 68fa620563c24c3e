"""Making one VM and deleting it at once, which is the only way to learn that a pool has room."""

from collections.abc import Callable
from pathlib import Path

from circuit_agent.base.instance_templates import reading
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.config_yaml import read_blueprint
from circuit_agent.platforms.toolkit.requests import BulkInsert

WAITS = 5  # For its Operation. Google holds each for up to two minutes.


def make_and_delete(toolkit_config: Path, nodeset: str, insert: BulkInsert, request_id: str) -> Json:
    """The `zone` in which it was made and why it is `undeleted`, or Google's `errors`. Raises Problem."""
    with reading("whether a nodeset's own choice has room") as compute:
        blueprint = read_blueprint(toolkit_config)
        if template := blueprint.template_of(nodeset):  # The request may be older than the last redeploy.
            insert = BulkInsert(insert.place, insert.body | {"sourceInstanceTemplate": template})
        call = compute.rest(blueprint.project)
        operation = call("POST", f"{insert.place}/instances/bulkInsert?requestId={request_id}", insert.body)
        operation = _finished(operation, insert.place, call)
        places = operation.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {})
        errors = operation.get("error", {}).get("errors", [])
        for place, counts in places.items():
            zone = place.rpartition("/")[2]
            if counts.get("createdVmCount"):
                deletion = _finished(
                    call("DELETE", f"zones/{zone}/instances/{insert.nodes[0]}"), f"zones/{zone}", call
                )
                refusals = deletion.get("error", {}).get("errors", ())
                return {"zone": zone, "undeleted": "; ".join(str(one.get("message")) for one in refusals)}
            # A bulkInsert's own error is only that too few were made.
            group = operation.get("operationGroupId")
            for one in call("GET", f'zones/{zone}/operations?filter=operationGroupId = "{group}"').get(
                "items", ()
            ):
                errors += (
                    one.get("error", {}).get("errors", ()) if one.get("operationGroupId") == group else ()
                )
        return {
            "errors": [
                {"code": one.get("code") or one.get("reason"), "message": one.get("message", "")}
                for one in errors
            ]
        }


def _finished(operation: Json, place: str, call: Callable[..., Json]) -> Json:
    for _ in range(WAITS):
        if operation.get("status", "DONE") != "DONE":
            waited = call("POST", f"{place}/operations/{operation['name']}/wait")
            operation = waited if "status" in waited else operation
    return operation
