"""Tools that the lab cannot always install for itself."""

import os
import shutil
from functools import cache
from pathlib import Path

EMULATORS = "install Java, google-cloud-cli-firestore-emulator and google-cloud-cli-pubsub-emulator"


def emulator_jars() -> tuple[Path, Path] | None:
    """Firestore's and Pub/Sub's. They are run directly, since gcloud probes the network."""
    gcloud = shutil.which("gcloud")
    named = os.environ.get("CLOUDSDK_ROOT_DIR")
    for home in (
        [named] if named else [gcloud and Path(gcloud).resolve().parents[1], "/usr/lib/google-cloud-sdk"]
    ):
        firestore = Path(home or "/", "platform/cloud-firestore-emulator/cloud-firestore-emulator.jar")
        pubsub = sorted(Path(home or "/", "platform/pubsub-emulator/lib").glob("*-all.jar"))
        if firestore.exists() and pubsub and shutil.which("java"):
            return firestore, pubsub[-1]
    return None


@cache
def missing() -> dict[str, str]:
    """By test marker, how to get what is missing."""
    return {} if emulator_jars() else {"cloud": f"for Google's emulators, {EMULATORS}"}
