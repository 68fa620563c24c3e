"""Durations, as people type them."""

import re

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = r"(\d{1,6}(?:\.\d+)?) ?(s|m|h|d|w)(?:ec(?:ond)?s?|in(?:ute)?s?|ours?|rs?|ays?|eeks?)? ?"


def parse_duration(text: str, least: int = 1) -> int:
    """Seconds, from 1h30m. Raises ValueError."""
    if re.fullmatch(f"(?:{_PART})+", text := text.strip().lower()):
        seconds = round(sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))
        if least <= seconds <= 400 * 86400:
            return seconds
    raise ValueError(f"{text!r} is not a duration from {least}s to 400d; write it like 45m, 2h or 30d")
