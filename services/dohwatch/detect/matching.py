"""Which connections a line of the allow-list or a mark covers.

A server's name is whatever the client says it is. So a rule by name also needs an address: one that the
rule gives, or one that plain DNS gave to that client for that name.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_interface
from typing import Generic, NamedTuple, TypeVar

from dohwatch.detect.finding import finding_id
from dohwatch.detect.result import Connection
from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import quoted

Network = IPv4Network | IPv6Network
Value = TypeVar("Value")

SUBDOMAINS = "*."
_NAME = re.compile(r"(?=.{1,253}$)(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+$)[a-z0-9_-]{1,63}")
_REMEMBERED = 1 << 14


class Selector(NamedTuple):
    """Every part that is given must match."""

    client: Network | None = None
    server: Network | None = None
    port: int | None = None
    name: str | None = None  # `*.example.org` stands for all the names below example.org
    domain: str | None = None  # of a tunnel in plain DNS, with its subdomains
    finding: str | None = None
    tunnels: bool = False  # whether it covers them too


class Destination(NamedTuple):
    """Where a connection ended, as far as that can be believed."""

    address: str | None
    port: int | None
    name: str | None  # as the client gave it
    confirmed: bool  # whether plain DNS or a named proxy led from that name to the server


def destination_of(row: Connection, proxies: Container[str]) -> Destination:
    """A client can send `CONNECT` to any server of its own, so only a named proxy is believed to have obeyed.

    Since the destination is what counts, a rule for a proxy's address covers nothing that goes through it.
    The same holds for the resolver that a tunnel in plain DNS passes on the way to its domain.
    """
    shown = row.sni and _lowered(row.sni)
    if not (row.target or row.domain):
        name = shown or row.looked_up
        return Destination(row.server_ip, row.server_port, name, bool(name) and name == row.looked_up)
    if not row.target or row.server_ip not in proxies:
        return Destination(None, None, shown, False)
    host, _, digits = _lowered(row.target).rpartition(":")
    port = int(digits) if digits.isdecimal() else None
    try:
        return Destination(str(ip_address(host.strip("[]"))), port, shown, False)
    except ValueError:  # the proxy was asked for a name
        name = shown or _lowered(host)
        return Destination(None, port, name, name == _lowered(host))


class Matcher(Generic[Value]):
    """Gives the values of the selectors that cover a row, in a time that does not grow with their number."""

    def __init__(self, entries: Iterable[tuple[Selector, Value]] = ()) -> None:
        # By a selector's most telling word, then by the masks of its two ranges, then by their addresses.
        self._index: dict[str | None, dict[tuple[_Mask, _Mask], _ByAddresses[Value]]] = {}
        self._by_finding = False
        for selector, value in entries:
            word = selector.finding or selector.domain or selector.name
            client, server = selector.client, selector.server
            masks = self._index.setdefault(word, {})
            addresses = masks.setdefault((_mask(client), _mask(server)), defaultdict(list))
            addresses[_first(client), _first(server)].append((selector, value))
            self._by_finding |= bool(selector.finding)
        self._search = lru_cache(_REMEMBERED)(self._find)

    def __bool__(self) -> bool:
        return bool(self._index)

    def covering(self, row: Connection, proxies: Container[str]) -> tuple[Value, ...]:
        finding, tunnel = finding_id(row) if self._by_finding else None, row.verdict == "tunnel"
        return self._search(finding, row.client_ip, destination_of(row, proxies), row.domain, tunnel)

    def _find(
        self, finding: str | None, client: str, destination: Destination, domain: str | None, tunnel: bool
    ) -> tuple[Value, ...]:
        name = destination.name
        names = {name, *(SUBDOMAINS + parent for parent in _parents(name))}
        domains = {domain, *_parents(domain)}
        return tuple(
            value
            for word in {None, finding} | names | domains
            for (clients, servers), addresses in self._index.get(word, {}).items()
            for selector, value in addresses.get(
                (_masked(client, clients), _masked(destination.address, servers)), ()
            )
            if (selector.tunnels or not tunnel)
            and selector.port in (None, destination.port)
            and selector.finding in (None, finding)
            and (not selector.domain or selector.domain in domains)
            and (not selector.name or (selector.name in names and (selector.server or destination.confirmed)))
        )


def is_like_an_address(text: str) -> bool:
    """Whether it is meant for an address or a range, valid or not, and not for a name."""
    return bool(re.fullmatch(r".*[:/].*|[\d.\s-]+", text))


def parse_range(text: str) -> Network:
    """An address, or a range in CIDR form."""
    try:
        given = ip_interface(text.strip().removeprefix("[").removesuffix("]"))
    except ValueError:
        raise InputError(f"{quoted(text)} is not an address or a CIDR range") from None
    if int(given.ip) != int(given.network.network_address):
        raise InputError(f"{quoted(text)} has host bits set: write {given.ip} or {given.network}")
    return given.network


def range_text(network: Network) -> str:
    """A single address has no prefix length."""
    return str(network.network_address if network.num_addresses == 1 else network)


def parse_name(text: str) -> str:
    """A host name in lower case, which may start with `*.`."""
    name = _lowered(text.strip())
    if not _NAME.fullmatch(name.removeprefix(SUBDOMAINS)):
        raise InputError(f"{quoted(text)} is not a host name")
    return name


_Mask = tuple[int, int] | None  # the IP version and the mask's bits; None covers every address
_ByAddresses = defaultdict[tuple[int | None, int | None], list[tuple[Selector, Value]]]


def _mask(network: Network | None) -> _Mask:
    return (network.version, int(network.netmask)) if network else None


def _first(network: Network | None) -> int:
    return int(network.network_address) if network else 0


def _masked(address: str | None, mask: _Mask) -> int | None:
    if mask is None:
        return 0
    parsed = ip_address(address) if address else None
    return int(parsed) & mask[1] if parsed and parsed.version == mask[0] else None


def _parents(name: str | None) -> Iterator[str]:
    while name := (name or "").partition(".")[2]:
        yield name


def _lowered(name: str) -> str:
    return name.lower().removesuffix(".")
