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

    def _allows(self, client_ip: str, server_ip: str) -> bool:
        client, server = ip_address(client_ip), ip_address(server_ip)
        return any(client in clients and server in servers for clients, servers in self._rules)
