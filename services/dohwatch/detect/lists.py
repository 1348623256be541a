"""What a network's owner tells the detector about their network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address

from dohwatch.detect.allow import AllowList, Network
from dohwatch.detect.names import Resolvers
from dohwatch.detect.result import Connection


class Ranges:
    """A set of addresses, given as ranges."""

    def __init__(self, networks: Iterable[Network] = ()) -> None:
        self._networks = tuple(networks)
        self._holds = lru_cache(maxsize=1 << 12)(self._search)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def __contains__(self, address: str) -> bool:
        return bool(self._networks) and self._holds(address)

    def _search(self, address: str) -> bool:
        parsed = ip_address(address)
        return any(parsed in network for network in self._networks)


@dataclass(frozen=True)
class Lists:
    resolvers: Resolvers = field(default_factory=Resolvers)
    allow: AllowList = field(default_factory=AllowList)
    proxies: Ranges = field(default_factory=Ranges)  # whose clients' CONNECT targets are believed
    own_resolvers: Ranges = field(default_factory=Ranges)

    def allows(self, row: Connection) -> bool:
        """Whether the row is ordinary DNS that the network's owner has sanctioned. A tunnel never is."""
        if row.verdict != "dns" or not (self.allow or self.own_resolvers):
            return False
        destination = self.destination(row)
        if destination is None:
            return False
        return destination in self.own_resolvers or self.allow.allows(row.client_ip, destination)

    def destination(self, row: Connection) -> str | None:
        """The address at which the connection ended, if that is known.

        A client can send `CONNECT` to any server of its own, so only a named proxy is believed to have
        obeyed. And since the destination is what counts, allowing a proxy allows nothing through it.
        """
        if not row.target:
            return row.server_ip
        if row.server_ip not in self.proxies:
            return None
        try:
            return str(ip_address(row.target.rpartition(":")[0].strip("[]")))
        except ValueError:  # the proxy was asked for a name
            return None
