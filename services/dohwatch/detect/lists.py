"""What a network's owner tells the detector about their network."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from ipaddress import ip_address

from msgspec import Struct

from dohwatch.detect.allow import AllowList
from dohwatch.detect.matching import Network, destination_of, range_text
from dohwatch.detect.names import Resolvers
from dohwatch.detect.result import Connection


class Ranges:
    """A set of addresses, given as ranges."""

    def __init__(self, networks: Iterable[Network] = ()) -> None:
        self._networks = tuple(networks)
        self._holds = lru_cache(maxsize=1 << 12)(self._search)

    def __bool__(self) -> bool:
        return bool(self._networks)

    def __contains__(self, address: object) -> bool:
        return bool(self._networks) and isinstance(address, str) and self._holds(address)

    def texts(self) -> list[str]:
        return list(map(range_text, self._networks))

    def _search(self, address: str) -> bool:
        parsed = ip_address(address)
        return any(parsed in network for network in self._networks)


@dataclass(frozen=True)
class Lists:
    resolvers: Resolvers = field(default_factory=Resolvers)
    allow: AllowList = field(default_factory=AllowList)
    proxies: Ranges = field(default_factory=Ranges)  # whose clients' CONNECT targets are believed
    own_resolvers: Ranges = field(default_factory=Ranges)

    @cached_property
    def allows_any(self) -> bool:
        return bool(self.allow or self.own_resolvers)

    def allows(self, row: Connection) -> bool:
        """Whether the row is ordinary DNS that the network's owner has sanctioned. A tunnel never is."""
        if row.verdict != "dns" or not self.allows_any:
            return False
        if destination_of(row, self.proxies).address in self.own_resolvers:
            return True
        return bool(self.allow) and self.allow.allows(row, self.proxies)

    def sanctions(self) -> "Sanctions":
        servers = {range_text(rule.server) for rule in self.allow.rules if rule.server}
        names = {rule.name for rule in self.allow.rules if rule.name}
        return Sanctions(self.own_resolvers.texts(), self.proxies.texts(), sorted(servers), sorted(names))


class Sanctions(Struct):
    """What an agent was told is in order, and so must never be blocked. This is stored."""

    own_resolvers: list[str] = []  # addresses and ranges, as are the next two
    proxies: list[str] = []
    servers: list[str] = []  # that the allow-list or a mark sanctions, if only for some clients
    names: list[str] = []  # likewise. One that starts with `*.` stands for the names below it
    domains: list[str] = []  # of sanctioned tunnels in plain DNS
