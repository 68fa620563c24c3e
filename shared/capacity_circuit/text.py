"""Times, durations and outside text, as people read them."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache


def plain(text: str) -> str:
    """Spell out control characters, so that outside text cannot start a line or drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def iso(time: float | None) -> str | None:
    return None if time is None else f"{_minute(time // 60)}:{int(time % 60):02}Z"


@lru_cache(maxsize=64)  # `replay` prints millions of times, mostly in order.
def _minute(minutes: float) -> str:
    return f"{moment(minutes * 60):%Y-%m-%dT%H:%M}"


def when(time: float) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M:%S} UTC"


def span(seconds: float) -> str:
    """A duration in its largest two units: 45s, 3m05s, 2h10m, 4d03h."""
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h"
    if hours:
        return f"{hour}h{minute:02}m"
    return f"{minute}m{second:02}s" if minutes else f"{second}s"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"


def month(time: float) -> str:
    return f"{moment(time):%Y-%m}"


def month_bounds(time: float) -> tuple[float, float]:
    """When its calendar month in UTC begins, and when the next does."""
    first = moment(time).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return first.timestamp(), (first + timedelta(days=32)).replace(day=1).timestamp()
