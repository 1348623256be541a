"""What a connection's name, ALPN, port and address say. Evidence beside the model, never input to it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from dohwatch.detect import resolvers
from dohwatch.detect.result import Basis, Protocol
from dohwatch_flows.addresses import packed

DNS_PORT = 853
# Such as doh.a.example or eu-dns2.a.example. Anyone can pick one, so the model may still object.
_RESOLVER_LIKE = re.compile(r"(?:^(?:dot|resolver)|(?:^|[.-])(?:o?doh|doq|r?dns))\d*(?:-[^.]*)?\..*\.")
_HTTP = frozenset({"h2", "http/1.1", "http/1.0", "h3", *(f"h3-{draft}" for draft in range(27, 35))})
_DNS = frozenset({"dot", "doq", *(f"doq-i{draft:02}" for draft in range(12))})


class NameEvidence(NamedTuple):
    decides: Basis | None = None  # set if this alone makes the connection DNS
    suggests: Basis | None = None  # set if this makes it DNS once the model leans that way
    reason: str = ""
    protocol: Protocol | None = None  # which it would be, if DNS
    listed: bool = False
    relay: str | None = None  # a service that carries other traffic, DNS included, out of sight
    cover: bool = False  # the name is the public one of many sites that hide theirs with ECH


NO_NAME_EVIDENCE = NameEvidence()


class Resolvers:
    """Known resolvers: the built-in ones and these. A name covers its subdomains."""

    def __init__(self, names: Iterable[str] = (), addresses: Iterable[str] = ()) -> None:
        self._known = dict.fromkeys([*resolvers.NAMES, *names], "a known resolver") | resolvers.OBLIVIOUS
        self._addresses = frozenset(map(packed, [*resolvers.ADDRESSES, *addresses]))
        self._cached = lru_cache(maxsize=1 << 14)(self._evidence)

    def evidence(
        self, sni: str | None, alpn: Sequence[str], port: int | None, quic: bool, address: bytes | None = None
    ) -> NameEvidence:
        offered, http = not _DNS.isdisjoint(alpn), not _HTTP.isdisjoint(alpn)
        return self._cached(sni, offered, http, port, quic, address in self._addresses)

    def _evidence(
        self, sni: str | None, offered: bool, http: bool, port: int | None, quic: bool, public: bool
    ) -> NameEvidence:
        name = (sni or "").lower().rstrip(".")
        labels = name.split(".")
        suffixes = (".".join(labels[first:]) for first in range(len(labels)))
        known = next((self._known[suffix] for suffix in suffixes if suffix in self._known), None)
        direct: Protocol = "doq" if quic else "dot"
        protocol: Protocol | None = None
        if offered or (port == DNS_PORT and not http):
            protocol = direct
        elif http or port == 443:
            protocol = "doh"

        if known:
            return NameEvidence("name", None, f"the server's name is {known}", protocol, listed=True)
        # A client that offers HTTP as well has not said which it will speak.
        if offered and not http:
            return NameEvidence("alpn", None, f"the client asked for ALPN {direct}", direct, public)
        if port == DNS_PORT:
            return NameEvidence(
                "port", None, f"port {DNS_PORT} is reserved for encrypted DNS", protocol, public
            )
        if name in resolvers.RELAYS:
            return NameEvidence(relay=resolvers.RELAYS[name], protocol=protocol)
        if offered:
            return NameEvidence(None, "alpn", "the client offered a DNS ALPN", protocol, public)
        if _RESOLVER_LIKE.search(name):
            return NameEvidence(None, "name", "the server is named like a resolver", protocol, public)
        if public:
            return NameEvidence(None, "model", "the address is a known resolver's", protocol, listed=True)
        return NameEvidence(protocol=protocol)
