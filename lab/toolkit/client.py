"""Google's own client for Compute Engine, aimed at the stand-in. It needs none of our packages."""

from importlib import import_module
from typing import Any

PORT = 8080


def compute_service(version: str = "beta") -> Any:
    discovery = import_module("googleapiclient.discovery")
    document = import_module("googleapiclient.discovery_cache").get_static_doc("compute", version)
    document = document.replace("https://compute.googleapis.com/", f"http://127.0.0.1:{PORT}/")

    def request(_: object, *args: object, **options: object) -> object:
        """Each has a connection of its own, since the scripts use threads."""
        return discovery.HttpRequest(import_module("httplib2").Http(), *args, **options)

    anonymous = import_module("google.auth.credentials").AnonymousCredentials()
    return discovery.build_from_document(document, credentials=anonymous, requestBuilder=request)
