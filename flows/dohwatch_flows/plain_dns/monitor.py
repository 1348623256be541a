"""The meter's view of plain DNS, from Python."""

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.plain_dns.state import new_dns_state
from dohwatch_flows.slices import Names


class PlainDns:
    def __init__(self) -> None:
        self.state = new_dns_state()

    def drain(self) -> None:
        """Empty the kernels' output."""

    def restart(self) -> None:
        """The packets that follow are of an unrelated capture."""

    def with_lookups(self, names: list[Names], facts: NDArray[np.void]) -> list[Names]:
        """With the name that was looked up, for each slice whose connection shows none of its own."""
        return names
