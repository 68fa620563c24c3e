"""What Compute Engine says that a project can buy in its regions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from capacity_circuit.errors import Problem
from capacity_circuit.model import region_of
from circuit_agent.base.instance_templates import dns_setting, reading
from circuit_agent.base.merge import Json

_KEPT = ("guestCpus", "memoryMb", "accelerators", "architecture", "isSharedCpu", "bundledLocalSsds")


@dataclass(frozen=True)
class Market:
    # Each has its size, and the `zones` that offer it. A GPU that is attached has only those.
    machine_types: dict[str, Json] = field(default_factory=dict)
    zero_quotas: dict[str, list[str]] = field(default_factory=dict)  # For each region that has been read.
    dns: str = ""  # The project's setting, if that could be read.
    read_at: float = 0

    def zones(self, region: str) -> list[str]:
        everywhere = {zone for one in self.machine_types.values() for zone in one["zones"]}
        return sorted(zone for zone in everywhere if region_of(zone) == region)


def is_opt_in(zone: str) -> bool:
    """An AI zone, such as us-central1-ai1a, may be far from the rest of its region."""
    return zone.rpartition("-")[2].startswith("ai")


def read_market(project: str, regions: Collection[str], now: float) -> Market:
    """Only machine types are needed. The rest only rule things out, and a launch would do that too."""
    found, quotas, dns = defaultdict[str, Json](lambda: {"zones": []}), dict[str, list[str]](), ""
    for region in regions:
        offers = list(_offers("MachineTypes", project, region))
        with suppress(Problem):
            offers += _offers("AcceleratorTypes", project, region)
        for offer in offers:
            found[offer["name"]]["zones"].append(offer["zone"].rpartition("/")[2])
            found[offer["name"]] |= {key: offer[key] for key in _KEPT if offer.get(key)}
        quotas[region] = []
        with suppress(Problem), reading("quotas") as compute:
            its = compute.as_json(
                compute.client("Regions").get(project=project, region=region, **compute.BOUNDED)
            )
            quotas[region] = [one["metric"] for one in its.get("quotas", ()) if not one.get("limit")]
    with suppress(Problem), reading("the project") as compute:
        its = compute.as_json(compute.client("Projects").get(project=project, **compute.BOUNDED))
        dns = dns_setting(its.get("commonInstanceMetadata")) or its.get("vmDnsSetting", "")
    return Market(dict(found), quotas, dns, now)


def _offers(api: str, project: str, region: str) -> Iterator[Mapping[str, str]]:
    with reading(f"what {region} sells") as compute:
        request = {"project": project, "filter": f'zone eq ".*{region}-[a-z0-9]+"'}
        for page in compute.pages(compute.client(api).aggregated_list, request, timeout=30):
            for place in page.get("items", {}).values():
                offers = place.get(api[0].lower() + api[1:], ())
                yield from (one for one in offers if region_of(one["zone"].rpartition("/")[2]) == region)
