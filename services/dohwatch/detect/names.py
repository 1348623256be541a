"""What a connection's name, ALPN, port and address say. Evidence beside the model, never input to it."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from dohwatch.detect import resolvers
from dohwatch.detect.name_patterns import looks_like_ech_cover, looks_like_resolver
from dohwatch.detect.result import Basis, Protocol
from dohwatch_flows.addresses import packed

DNS_PORT = 853
_HTTP = frozenset({"h2", "http/1.1", "http/1.0", "h3", *(f"h3-{draft}" for draft in range(27, 35))})
_DNS = frozenset({"dot", "doq", *(f"doq-i{draft:02}" for draft in range(12))})
_KNOWN = "a known resolver"
_ISSUED = {domain: re.compile(shape) for domain, shape in resolvers.ISSUED.items()}


class NameEvidence(NamedTuple):
    decides: Basis | None = None  # set if this alone makes the connection DNS
    suggests: Basis | None = None  # set if this makes it DNS once the model leans that way
    reason: str = ""
    protocol: Protocol | None = None  # which it would be, if DNS
    listed: bool = False
    relay: str | None = None  # a service that carries other traffic, DNS included, out of sight
    cover: bool = False  # the name is the public one of many sites that hide theirs with ECH


NO_NAME_EVIDENCE = NameEvidence()


def speaks_http(alpn: Sequence[str]) -> bool | None:
    """None if the client offered both HTTP and a DNS protocol, or neither."""
    http = not _HTTP.isdisjoint(alpn)
    return http if http == _DNS.isdisjoint(alpn) else None


class Endpoint(NamedTuple):
    """A name that is a resolver's at this address and port. Elsewhere it may be someone else's."""

    name: str
    address: str
    port: int


class Resolvers:
    """Known resolvers: the built-in ones and these.

    Each of `names` covers its subdomains, and each of `hosts` only itself. The `shared_addresses` may also
    serve web sites, as a CDN's do, so they count only for connections that show no name. The `excepted`
    domains are cut out of `names`.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        addresses: Iterable[str] = (),
        *,
        hosts: Iterable[str] = (),
        shared_addresses: Iterable[str] = (),
        endpoints: Iterable[Endpoint] = (),
        excepted: Iterable[str] = (),
    ) -> None:
        self._hosts = dict.fromkeys([*resolvers.NAMES, *hosts], _KNOWN) | resolvers.OBLIVIOUS
        self._domains = dict.fromkeys([*resolvers.NOT_RESOLVERS, *excepted], False)
        self._domains |= dict.fromkeys(names, True)
        self._addresses = frozenset(map(packed, [*resolvers.ADDRESSES, *addresses]))
        self._shared_addresses = frozenset(map(packed, shared_addresses))
        self._endpoints = frozenset((name, packed(address), port) for name, address, port in endpoints)
        self._has_domains = any(self._domains.values())
        # Each under itself. Any other address makes no difference to `evidence`.
        listed = (*self._addresses, *self._shared_addresses, *(address for _, address, _ in self._endpoints))
        self.addresses = dict(zip(listed, listed, strict=True))

    def evidence(
        self,
        sni: str | None,
        alpn: Sequence[str],
        port: int | None,
        quic: bool,
        address: bytes | None = None,
        *,
        own: bool = False,
    ) -> NameEvidence:
        """`own` says that the address is that of one of the network's own resolvers."""
        name = (sni or "").lower().rstrip(".")
        offered, http = not _DNS.isdisjoint(alpn), not _HTTP.isdisjoint(alpn)
        # Block lists name cover names too, to turn ECH off. That does not make every site behind one DNS.
        cover = name in resolvers.ECH_COVERS
        known = None if cover else self._known(name)
        if self._endpoints and not cover and (name, address, port) in self._endpoints:
            known = _KNOWN
        cover = cover or (not known and looks_like_ech_cover(name))
        return _conclude(
            known,
            resolvers.RELAYS.get(name),
            not cover and looks_like_resolver(name, http=http),
            cover,
            own or address in self._addresses or (not name and address in self._shared_addresses),
            offered,
            http,
            port if port in (443, DNS_PORT) else None,
            quic,
        )

    def _known(self, name: str) -> str | None:
        """What the name is, in words, if it is on a list."""
        if known := self._hosts.get(name):
            return known
        label, _, parent = name.partition(".")
        if parent in _ISSUED and _ISSUED[parent].fullmatch(label):
            return _KNOWN
        domain = name if self._has_domains else ""
        while domain:
            if (listed := self._domains.get(domain)) is not None:
                return _KNOWN if listed else None
            domain = domain.partition(".")[2]
        return None


@cache  # the arguments have few values, so servers share their evidence
def _conclude(
    known: str | None,
    relay: str | None,
    resolver_like: bool,
    cover: bool,
    public: bool,
    offered: bool,
    http: bool,
    port: int | None,
    quic: bool,
) -> NameEvidence:
    direct: Protocol = "doq" if quic else "dot"
    protocol: Protocol | None = None
    if offered or (port == DNS_PORT and not http):
        protocol = direct
    elif http or port == 443:
        protocol = "doh"
    base = NameEvidence(protocol=protocol, listed=public, cover=cover)

    if known:
        return base._replace(decides="name", reason=f"the server's name is {known}", listed=True)
    # A client that offers HTTP as well has not said which it will speak.
    if offered and not http:
        return base._replace(decides="alpn", reason=f"the client asked for ALPN {direct}")
    if port == DNS_PORT:
        return base._replace(decides="port", reason=f"port {DNS_PORT} is reserved for encrypted DNS")
    if relay:
        return base._replace(relay=relay, listed=False)
    if offered:
        return base._replace(suggests="alpn", reason="the client offered a DNS ALPN")
    if public:
        return base._replace(suggests="model", reason="the address is a known resolver's")
    if resolver_like:
        return base._replace(suggests="name", reason="the server is named like a resolver")
    return base
