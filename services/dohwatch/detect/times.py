"""Points in time as users write them, and as tables show them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import quoted

_LATEST = datetime(5000, 1, 1, tzinfo=UTC).timestamp()  # a larger number counts milliseconds
_SECONDS = re.compile(r"\d+(\.\d*)?")
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?)([smhdw])")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}


def parse_time(given: str | float, field: str) -> float:
    """Seconds since 1970. A time without a zone is in UTC, and `until` a date includes that day."""
    text = str(given).strip()
    with suppress(ValueError):
        day = date.fromisoformat(text)
        return datetime.combine(day, time.max if field.endswith("until") else time.min, UTC).timestamp()
    with suppress(ValueError):
        if not _SECONDS.fullmatch(text):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if float(text) < _LATEST:
            return float(text)
    raise InputError(
        f"{field}: {quoted(text)} is not an ISO date or time, such as 2027-01-31 or 2027-01-31T09:00:00Z, "
        "or a number of seconds since 1970"
    )


def duration_s(text: str) -> float | None:
    """None unless the text is like `90s`, `30m`, `12h`, `7d` or `2w`."""
    found = _DURATION.fullmatch(text.strip())
    return float(found[1]) * _UNIT_S[found[2]] if found else None


def time_text(ts: float) -> str:
    """In UTC, to the second. A damaged capture can hold any number."""
    return datetime.fromtimestamp(min(max(ts, 0), _LATEST), UTC).strftime("%Y-%m-%d %H:%M:%S")


def duration_text(seconds: float) -> str:
    for unit, unit_s in (("d", 24 * 3600), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
