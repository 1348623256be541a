"""What an application says, before any protocol frames it."""

from collections.abc import Iterator
from typing import NamedTuple

ABSENT = -1  # in place of a body, for a side that says nothing


class Exchange(NamedTuple):
    """A request and its response. Sizes are bytes and times are milliseconds."""

    wait: float  # since the last request, or since its response if `in_turn`
    in_turn: bool
    body: int
    answer: int
    service: float = 0.0  # that the server takes
    path: int = 0  # characters of the request's headers that belong to this request alone
    head: int = 0  # and of the response's
    repeated: bool = False  # the path was sent before, so header compression may know it


Talk = Iterator[Exchange]
