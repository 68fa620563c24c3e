"""Sending one message. No error quotes a webhook's URL, which is a secret."""

import json
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from capacity_circuit.errors import Problem
from circuit_agent.config import Notify, webhook_url

TIMEOUT = 20
Message = dict[str, Any]


def receivers(settings: Notify) -> dict[str, Callable[[Message], None]]:
    """By the config's key. Each raises Problem."""
    found: dict[str, Callable[[Message], None]] = {}
    if settings.webhook:
        found["webhook"] = partial(_post, settings.webhook)
    if settings.webhook_file:
        found["webhook_file"] = partial(_post_to_secret, settings.webhook_file)
    if settings.command:
        found["command"] = partial(_run, settings.command)
    return found


def secret_url(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return webhook_url(file.read(10_000))
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Problem(f"{path}: not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise Problem(f"{path}: {error}") from None


def _post_to_secret(path: Path, message: Message) -> None:
    _post(secret_url(path), message)


def _post(url: str, message: Message) -> None:
    # These are slow to import, and most agents have no webhook.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    body = json.dumps({"text": message["text"]}).encode()
    try:
        urlopen(
            Request(url, body, {"Content-Type": "application/json; charset=UTF-8"}), timeout=TIMEOUT
        ).close()
    except HTTPError as error:
        raise Problem(f"it answered HTTP {error.code}") from None
    except OSError as error:
        raise Problem(str(getattr(error, "reason", error))) from None
    except (HTTPException, ValueError) as error:
        raise Problem(f"the URL or the answer is malformed ({type(error).__name__})") from None


def _run(command: Sequence[str], message: Message) -> None:
    try:
        done = subprocess.run(
            command,
            input=json.dumps(message).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Problem(f"{command[0]} did not end in {TIMEOUT} s") from None
    except (OSError, ValueError) as error:
        raise Problem(f"{command[0]} could not be run: {error}") from None
    if done.returncode:
        raise Problem(
            f"{command[0]} exited with {done.returncode}: {done.stderr.decode(errors='replace').strip()[-200:]}"
        )
