"""A server to ask, and what came of asking it."""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal

from dohwatch.runtime.server_text import HOST_NAME, is_address


@dataclass(frozen=True)
class Server:
    host: str  # an address, or a name to look up
    port: int
    name: str | None = None  # for SNI and Host; any text, of which only a valid host name is used
    transport: Literal["tcp", "quic"] | None = None  # None tries both
    over_http: bool | None = None  # DoH, or else DoT and DoQ; None tries both
    path: str = ""  # to try before the usual ones
    via_proxy: bool = False  # the host is only what a client asked a proxy for

    def __post_init__(self) -> None:
        name = (self.name or self.host).lower().rstrip(".")
        object.__setattr__(self, "name", name if HOST_NAME.fullmatch(name) and not is_address(name) else None)

    def __str__(self) -> str:
        if self.name in (None, self.host):
            return authority(self.host, self.port)
        return f"{self.name}:{self.port} at {self.host}"

    def identities(self) -> Iterator[str]:
        """A server that shares one of these with a tunnel's is taken to be the same operator's."""
        yield self.host
        if self.name:
            yield self.name

    def may_ask(self, address: str) -> bool:
        """Traffic must not be able to point a probe at this machine's link, or at many hosts at once."""
        parsed = ip_address(address)
        parsed = getattr(parsed, "ipv4_mapped", None) or parsed
        if parsed.is_loopback:
            return not self.via_proxy  # there it meant the proxy's machine, and not this one
        broadcast = str(parsed) == "255.255.255.255"
        return not (parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified or broadcast)


@dataclass(frozen=True)
class Proof:
    server: Server
    address: str
    how: str  # such as "DoH over HTTP/2, GET /dns-query"
    rcode: str

    def list_line(self) -> str:
        """For a `--resolvers` file.

        Most resolvers answer under any name, and a client can choose its own. So a name counts everywhere
        only if looking it up led to the resolver, and otherwise only at the address that answered.
        """
        name, port = self.server.name, self.server.port
        if name is None:
            entry = self.address
        elif name == self.server.host and "." in name:
            entry = f"{self.address} {name}"
        else:
            entry = f"{name}:{port} at {self.address}"
        return f"{entry}  # answered {self.rcode} on port {port}: {self.how}"


@dataclass(frozen=True)
class Unproven:
    server: Server
    causes: tuple[str, ...]  # what happened to each protocol that was tried


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
