"""Which clients may use which resolvers. It silences ordinary DNS, never a tunnel."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

Network = IPv4Network | IPv6Network


class AllowList:
    """Addresses only: a server's name is whatever the client says it is."""

    def __init__(self, rules: Iterable[tuple[Network, Network]] = ()) -> None:
        """Each rule is a range of clients and the range of their resolver."""
        self._rules = list(rules)
        self.allows = lru_cache(maxsize=1 << 14)(self._allows)

    def __len__(self) -> int:
        return len(self._rules)

    def _allows(self, client_ip: str, server_ip: str, target: str | None = None) -> bool:
        """Behind a proxy the destination counts, so allowing the proxy allows nothing through it."""
        try:
            client = ip_address(client_ip)
            server = ip_address(target.rpartition(":")[0].strip("[]") if target else server_ip)
        except ValueError:  # the proxy was asked for a name
            return False
        return any(client in clients and server in servers for clients, servers in self._rules)
