"""Which clients may use which resolvers. It silences ordinary DNS, never a tunnel."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

Network = IPv4Network | IPv6Network


class AllowList:
    """Addresses only: a server's name is whatever the client says it is."""

    def __init__(self, rules: Iterable[tuple[Network, Network]] = ()) -> None:
        """Each rule is a range of clients and the range of their resolver."""
        # By both IP versions and both masks, so that a look-up does not grow with the number of rules.
        self._rules: defaultdict[tuple[int, int, int, int], set[tuple[int, int]]] = defaultdict(set)
        for clients, servers in rules:
            shape = clients.version, servers.version, int(clients.netmask), int(servers.netmask)
            self._rules[shape].add((int(clients.network_address), int(servers.network_address)))
        self._count = sum(map(len, self._rules.values()))
        self.allows = lru_cache(maxsize=1 << 14)(self._allows)

    def __len__(self) -> int:
        return self._count

    def _allows(self, client_ip: str, server_ip: str) -> bool:
        client, server = ip_address(client_ip), ip_address(server_ip)
        versions, client_bits, server_bits = [client.version, server.version], int(client), int(server)
        return any(
            (client_bits & client_mask, server_bits & server_mask) in ranges and own == versions
            for (*own, client_mask, server_mask), ranges in self._rules.items()
        )
