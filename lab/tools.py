"""Tools that the lab cannot always install for itself."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from lab.processes import OFFLINE
from lab.roots import CACHE, obstacle

_PROVIDERS = ("terraform-provider-google=7", "terraform-provider-archive=2", "terraform-provider-time")
_PACKAGES = ("terraform>=1.7", *_PROVIDERS, "tflint")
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


def _conda() -> str | None:
    return shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def terraform() -> dict[str, str]:
    """Installs Terraform, its providers and tflint, once. Returns an environment in which they stay offline."""
    home = CACHE / "terraform"
    settings = home / "offline.tfrc"
    offline = (
        f'# {_PACKAGES}\nprovider_installation {{\n  filesystem_mirror {{ path = "{home}/plugins" }}\n}}\n'
    )
    if not settings.exists() or settings.read_text() != offline:
        print(f"Installing Terraform and its providers from conda-forge into {home}", flush=True)
        shutil.rmtree(home, ignore_errors=True)
        create = [
            _conda() or "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
        ]
        subprocess.run([*create, f"--prefix={home}", *_PACKAGES], check=True)
        settings.write_text(offline)
    # If a test ever misses its mock, the provider has a token, so looks for none, and has nowhere to send it.
    fence = {
        "GOOGLE_OAUTH_ACCESS_TOKEN": "none",
        "GCE_METADATA_HOST": "127.0.0.1:9",
        "HTTPS_PROXY": "http://127.0.0.1:9",
    }
    return {
        **os.environ,
        **OFFLINE,
        **fence,
        "PATH": f"{home}/bin:{os.environ['PATH']}",
        "TF_CLI_CONFIG_FILE": str(settings),
    }


@cache
def missing() -> dict[str, str]:
    """By test marker, how to get what is missing."""
    found = {} if emulator_jars() else {"cloud": f"for Google's emulators, {EMULATORS}"}
    if not _conda() and not (CACHE / "terraform/offline.tfrc").exists():
        found["terraform"] = "install micromamba or conda, and `make test` fetches Terraform with it"
    if why_not := obstacle():
        found |= dict.fromkeys(
            ("slurm", "htcondor", "namespaces"), f"this machine cannot run the lab, since {why_not}"
        )
    if os.geteuid() and not shutil.which("chromium"):
        found["browser"] = "install chromium"
    return found
