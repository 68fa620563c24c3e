"""Google's own client for Compute Engine, aimed at the stand-in. It needs none of our packages."""

from functools import cache
from importlib import import_module
from typing import Any

PORT = 8080


@cache
def compute_service(version: str = "beta") -> Any:
    discovery = import_module("googleapiclient.discovery")
    document = import_module("googleapiclient.discovery_cache").get_static_doc("compute", version)
    document = document.replace("https://compute.googleapis.com/", f"http://127.0.0.1:{PORT}/")

    def request(_: object, *args: object, **options: object) -> object:
        """Each has a connection of its own, since the scripts use threads."""
        return discovery.HttpRequest(import_module("httplib2").Http(), *args, **options)

    anonymous = import_module("google.auth.credentials").AnonymousCredentials()
    return discovery.build_from_document(document, credentials=anonymous, requestBuilder=request)


def listing_of_vms(project: str) -> Any:
    """The request that the service would build. Tests send it thousands of times, and the service is slow to load."""
    http = import_module("googleapiclient.http")
    return http.HttpRequest(
        http.build_http(),
        import_module("googleapiclient.model").JsonModel().response,
        f"http://127.0.0.1:{PORT}/compute/beta/projects/{project}/aggregated/instances?alt=json",
        methodId="compute.instances.aggregatedList",
    )
