"""Merging one JSON object over another."""

from typing import Any

Json = dict[str, Any]


def merged(base: Any, changes: Any) -> Any:
    """A null stays, since in a request it removes the template's value."""
    if not isinstance(changes, dict) or not isinstance(base, dict):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}
