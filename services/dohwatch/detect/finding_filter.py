"""Which stored findings a user asks for."""

import re
from collections.abc import Iterable
from typing import NamedTuple, cast

from dohwatch.detect.finding import STATUSES, Status
from dohwatch.detect.matching import Network, parse_range
from dohwatch.detect.times import parse_time
from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import quoted

MAX_LIMIT = 1_000_000
MEANINGS = {
    "host": "An address or range. It matches a finding's client, its server, or the address behind a proxy.",
    "since": "Last seen at or after this: an ISO date or time (UTC without a zone), or seconds since 1970.",
    "until": "First seen at or before this. A date includes that day.",
    "status": f"Any of {', '.join(STATUSES)}, with commas between. By default all, the open ones first.",
    "community_id": "The Community ID of any of a finding's connections.",
    "limit": "At most this many findings.",
}

_COMMUNITY_ID = re.compile(r"1:[A-Za-z0-9+/]{27}=")
_SPACE_FOR_PLUS = re.compile(r"(?<=:\d\d) (?=\d\d(:?\d\d)?$)")  # a URL's `+` arrives as a space


class FindingFilter(NamedTuple):
    """Every part that is given must match."""

    host: Network | None = None
    since: float | None = None
    until: float | None = None
    status: tuple[Status, ...] = STATUSES
    community_id: str | None = None
    limit: int | None = None

    def parameters(self) -> dict[str, str]:
        """As `parse_filter` reads them."""
        values = self._asdict() | {"status": ",".join(self.status)}
        return {name: str(value) for name, value in values.items() if value is not None}


def parse_filter(parameters: Iterable[tuple[str, str]]) -> FindingFilter:
    """An empty value is as good as none."""
    given: dict[str, str] = {}
    for name, value in parameters:
        if name not in MEANINGS:
            raise InputError(f"there is no filter {quoted(name)}; there are {', '.join(MEANINGS)}")
        if not (value := value.strip()):
            continue
        if name in given and name != "status":
            raise InputError(f"{name}: give it once")
        given[name] = f"{given[name]},{value}" if name in given else value
    since, until = (
        parse_time(_SPACE_FOR_PLUS.sub("+", given[name]), name) if name in given else None
        for name in ("since", "until")
    )
    if since is not None and until is not None and since > until:
        raise InputError("since: it is later than until")
    return FindingFilter(
        _host(given["host"]) if "host" in given else None,
        since,
        until,
        _statuses(given["status"]) if "status" in given else STATUSES,
        _community_id(given["community_id"]) if "community_id" in given else None,
        _limit(given["limit"]) if "limit" in given else None,
    )


def _host(text: str) -> Network:
    try:
        return parse_range(text)
    except InputError as error:
        raise InputError(f"host: {error}") from None


def _statuses(text: str) -> tuple[Status, ...]:
    words = dict.fromkeys(word.strip() for word in text.lower().split(","))
    for word in words.keys() - STATUSES:
        raise InputError(f"status: {quoted(word)} is not one of {', '.join(STATUSES)}")
    return cast(tuple[Status, ...], tuple(words))


def _community_id(text: str) -> str:
    if not _COMMUNITY_ID.fullmatch(community_id := text.replace(" ", "+")):
        raise InputError(f"community_id: {quoted(text)} is not like 1:LQU9qZlK+B5F3KDmev6m5PMibrg=")
    return community_id


def _limit(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_LIMIT):
        raise InputError(f"limit: {quoted(text)} is not a number from 1 to {MAX_LIMIT:,}")
    return int(text)
