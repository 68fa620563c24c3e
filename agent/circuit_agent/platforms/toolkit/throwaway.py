"""Making one VM and deleting it at once, which is the only way to learn that a pool has room."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

from circuit_agent.base.instance_templates import reading
from circuit_agent.base.merge import Json
from circuit_agent.platforms.toolkit.config_yaml import read_blueprint
from circuit_agent.platforms.toolkit.hook.capacity_circuit_hook import operations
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
        errors = operations.errors_of(operation)
        for zone, made in operations.made_by_zone(operation).items():
            if made:
                deletion = call("DELETE", f"zones/{zone}/instances/{insert.nodes[0]}")
                refusals = operations.errors_of(_finished(deletion, f"zones/{zone}", call))
                return {"zone": zone, "undeleted": "; ".join(str(error.get("message")) for error in refusals)}
            if not operations.gives_a_cause(errors):
                page = call(
                    "GET", f"zones/{zone}/operations?{urlencode(operations.inserts_since(operation))}"
                )
                errors += operations.errors_by_group(page.get("items", ())).get(
                    operation["operationGroupId"], ()
                )
        return {
            "errors": [
                {"code": error.get("code") or error.get("reason"), "message": error.get("message", "")}
                for error in errors
            ]
        }


def _finished(operation: Json, place: str, call: Callable[..., Json]) -> Json:
    for _ in range(WAITS):
        if operation.get("status", "DONE") != "DONE":
            waited = call("POST", f"{place}/operations/{operation['name']}/wait")
            operation = waited if "status" in waited else operation
    return operation
