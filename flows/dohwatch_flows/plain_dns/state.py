"""What the meter remembers of plain DNS, in arrays whose size is fixed when it starts."""

from typing import NamedTuple


class DnsState(NamedTuple):
    unused: int


def new_dns_state() -> DnsState:
    return DnsState(0)
