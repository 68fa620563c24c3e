"""The one exception that reaches a person, as a line of text."""

from pydantic import ValidationError

_FIXES = {"missing": "missing; add it", "tuple_type": 'write it as a list, like ["one", "two"]'}


class Problem(Exception):
    """Something that a person can fix. The message says what, and how."""


def first_error(error: ValidationError) -> str:
    """One line for a failed validation: the key, then what is wrong with it."""
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"])
    message = _FIXES.get(first["type"]) or first["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
