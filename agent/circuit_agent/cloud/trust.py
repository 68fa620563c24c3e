"""Whether only the controller can speak as the agent."""

from collections.abc import Iterator, Mapping

from circuit_agent.base.fault import Fault
from circuit_agent.base.merge import Json

DEFAULT_COMPUTE = "-compute@developer.gserviceaccount.com"
_FIX = "Give the controller a service account of its own, and name that in Terraform's clusters."


def account_faults(account: str, templates: Mapping[str, Json]) -> Iterator[Fault]:
    """`templates` are by nodeset."""
    sharers = [
        name
        for name, one in templates.items()
        if any(its.get("email") == account for its in one.get("serviceAccounts") or ())
    ]
    if sharers:
        names = ", ".join(sharers[:10])
        said = f"The nodes of {names} run as {account}, as the controller does, so any job can speak as the agent."
        yield Fault("account", said, _FIX)
    elif account.endswith(DEFAULT_COMPUTE):
        said = f"The controller runs as {account}. Any VM of the project may have that account, and it is often an Editor."
        yield Fault("account", said, _FIX)
