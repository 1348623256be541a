"""Requests and responses, in the one form that every stack is given."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from lab.scenario import LabError

Headers = dict[str, str]

DNS_MESSAGE = "application/dns-message"


@dataclass(frozen=True)
class Request:
    """A stack that does not speak HTTP sends the body alone."""

    body: bytes = b""
    method: str = "POST"
    path: str = "/"
    headers: Headers = field(default_factory=dict)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Headers
    body: bytes
    later: AsyncIterator[bytes] | None = None  # the rest of a streamed body


# Gives the body of the response, and raises if there is none or it reports an error.
Send = Callable[[Request], Awaitable[bytes]]


def checked(status: int | str, body: bytes) -> bytes:
    if not 200 <= int(status) < 300:
        raise LabError(f"status {status}: {body[:80]!r}")
    return body
