"""What can be blocked to stop a finding without stopping anything else. `block_formats` writes it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from ipaddress import ip_address, ip_network
from typing import NamedTuple, cast

from publicsuffixlist import PublicSuffixList

from dohwatch.detect.finding import FindingRow
from dohwatch.detect.lists import Ranges, Sanctions
from dohwatch.detect.marks import Mark
from dohwatch.detect.matching import SUBDOMAINS, Destination, destination_of, parse_name
from dohwatch.detect.names import DNS_PORT, Resolvers
from dohwatch.detect.result import Connection
from dohwatch_common.errors import InputError
from dohwatch_flows.addresses import packed

HTTPS_PORT = 443
MAX_NAME = 200  # which leaves a policy zone's own name over 50 characters
_INSIDE = Ranges(
    map(
        ip_network,
        ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10"),
    )
)


class Endpoint(NamedTuple):
    """A port, in TCP and UDP, on which an address only resolves."""

    address: str
    port: int


class Pair(NamedTuple):
    """One client's plain DNS to a resolver, which may also be the upstream of the network's own."""

    client: str
    address: str
    port: int


class Name(NamedTuple):
    """A server's name, wherever it leads."""

    name: str


class NameAt(NamedTuple):
    """A name that the client may have made up, at the one address where it was seen."""

    name: str
    address: str


class Domain(NamedTuple):
    """A tunnel's domain, with every name below it. The second field keeps it from equalling a `Name`."""

    name: str
    subdomains: bool = True


Block = Endpoint | Pair | Name | NameAt | Domain


class Plan(NamedTuple):
    blocks: list[Block]
    blocked: int  # how many findings they stop
    left_out: dict[str, list[str]]  # addresses and names, by the reason


class _LeftOut(NamedTuple):
    subject: str
    reason: str


class Blocker:
    """`known` are all the findings there are: one that is not exported may still forbid a block."""

    def __init__(
        self,
        known: Sequence[FindingRow],
        sanctions: Sequence[Sanctions],
        marks: Iterable[Mark],
        resolvers: Resolvers,
        *,
        trust_names: bool = False,
    ) -> None:
        self._resolvers, self._trust_names = resolvers, trust_names
        self._own = _ranges(text for each in sanctions for text in each.own_resolvers)
        self._proxies = _ranges(text for each in sanctions for text in each.proxies)
        self._sanctioned = _ranges(text for each in sanctions for text in each.servers)
        self._addresses: dict[str, str] = {}  # that must stay open, each with the reason
        self._names = {name: "it is sanctioned" for each in sanctions for name in each.names}
        self._domains = {name: "it is sanctioned" for each in sanctions for name in each.domains}
        # Without its address, a sanctioned resolver could be behind any that no other name accounts for.
        self._sanctioned_providers = {_provider(name.removeprefix(SUBDOMAINS)) for name in self._names}
        false = [mark for mark in marks if mark.status == "false"]
        self._false = _ranges(mark.server for mark in false if mark.server)
        self._names |= {mark.name: "it is marked false" for mark in false if mark.name}
        self._domains |= {mark.domain: "it is marked false" for mark in false if mark.domain}
        self._addresses |= {row.server_ip: "it is a proxy" for row in known if row.target}
        for row in known:
            self._protect(row)

    def plan(self, findings: Iterable[FindingRow], kinds: Collection[type]) -> Plan:
        """With only these kinds of block."""
        blocks: dict[Block, None] = {}
        left_out: defaultdict[str, dict[str, None]] = defaultdict(dict)
        blocked = 0
        for row in findings:
            outcomes = list(self._outcomes(row, kinds))
            own = [each for each in outcomes if not isinstance(each, _LeftOut)]
            blocks |= dict.fromkeys(own)
            blocked += bool(own)
            for each in outcomes:
                if isinstance(each, _LeftOut):
                    left_out[each.reason][each.subject] = None
        ordered = sorted(blocks, key=lambda block: (type(block).__name__, block))
        return Plan(ordered, blocked, {reason: list(subjects) for reason, subjects in left_out.items()})

    def _protect(self, row: FindingRow) -> None:
        if not (reason := self._exemption(row)):
            return
        if row.domain:
            self._domains[row.domain] = reason
            return
        self._names |= dict.fromkeys(self._names_of(row), reason)
        if address := self._destination(row).address:
            self._addresses.setdefault(address, reason)

    def _exemption(self, row: FindingRow) -> str | None:
        """Why nothing of this finding may be blocked."""
        if row.status in ("false", "sanctioned"):
            return "it is marked false" if row.status == "false" else "it is sanctioned"
        if row.domain or not (address := self._destination(row).address):
            return None
        if address in self._own or ip_address(address).is_loopback:
            return "it is an own resolver"
        if address in self._sanctioned:
            return "it is sanctioned"
        if row.client_ip in self._own:
            return "an own resolver forwards to it"
        # A scan hides ordinary DNS to an own resolver, but reports a tunnel through one like any other.
        if row.verdict == "tunnel" and address in _INSIDE and not self._own:
            return "it is inside the network, and no --own-resolvers says that it is not one of those"
        return None

    def _outcomes(self, row: FindingRow, kinds: Collection[type]) -> Iterator[Block | _LeftOut]:
        names = self._names_of(row)
        subject = row.domain or next(iter(names), None) or row.target or row.server_ip
        if reason := self._exemption(row):
            yield _LeftOut(subject, reason)
        elif row.protocol == "do53" and row.verdict == "tunnel":
            yield self._by_domain(row.domain, subject, kinds)
        else:
            by_address = self._by_address(row, names) if Endpoint in kinds else []
            by_name = [self._by_name(row, name, kinds) for name in names] if Name in kinds else []
            yield from (by_address + by_name) or [_LeftOut(subject, "the client gave no name for it")]

    def _by_domain(self, domain: str | None, subject: str, kinds: Collection[type]) -> Block | _LeftOut:
        if not (domain or "").strip("."):
            return _LeftOut(subject, "this tunnel on port 53 has no domain; block its client")
        if Domain not in kinds:
            return _LeftOut(subject, "a tunnel in plain DNS is blocked by its domain; use rpz or suricata")
        assert domain is not None
        below = (
            reason
            for name, reason in (*self._names.items(), *self._domains.items())
            if name.endswith(f".{domain}")
        )
        reason = _flaw(domain) or self._name_protection(domain) or next(below, None)
        return _LeftOut(domain, reason) if reason else Domain(domain)

    def _by_address(self, row: FindingRow, names: list[str]) -> list[Block | _LeftOut]:
        address, port, *_ = self._destination(row)
        if address is None or port is None or port > 0xFFFF or "%" in address:
            return [_LeftOut(row.server_ip, "it is a proxy")]
        if reason := self._address_protection(address):
            return [_LeftOut(address, reason)]
        if row.protocol == "do53":
            return [Pair(row.client_ip, address, port)]
        # Without a name, the addresses that a list calls shared would count too.
        dedicated = self._resolvers.evidence("invalid", (), None, False, packed(address)).listed
        if not (dedicated or port == DNS_PORT):
            return [_LeftOut(address, "it may serve more than DNS, so it is blocked by name only")]
        providers = self._sanctioned_providers
        if any(map(self._name_protection, names)) or (
            providers and not (names and providers.isdisjoint(map(_provider, names)))
        ):
            return [_LeftOut(address, "it may also serve a name that is sanctioned or marked false")]
        return [Endpoint(address, each) for each in ({port, HTTPS_PORT, DNS_PORT} if dedicated else {port})]

    def _by_name(self, row: FindingRow, name: str, kinds: Collection[type]) -> Block | _LeftOut:
        evidence = self._resolvers.evidence(name, (), None, False)
        if reason := _flaw(name) or self._name_protection(name):
            return _LeftOut(name, reason)
        if evidence.cover:
            return _LeftOut(name, "it is the cover name of many sites that use ECH")
        end = self._destination(row)
        # The last name that led to an address says little of a connection that gave none itself.
        confirmed = end.confirmed and name == end.name and bool(row.sni or row.target)
        if self._trust_names or confirmed or evidence.decides or evidence.suggests or evidence.relay:
            return Name(name)
        if NameAt in kinds and row.sni and end.address and not self._address_protection(end.address):
            return NameAt(name, end.address)
        return _LeftOut(name, "it may be another site's name; check it, and add --trust-names")

    def _address_protection(self, address: str) -> str | None:
        if address in self._proxies:
            return "it is a proxy"
        return "it is marked false" if address in self._false else self._addresses.get(address)

    def _name_protection(self, name: str) -> str | None:
        parents = [name.split(".", count)[-1] for count in range(1, name.count(".") + 1)]
        reasons = (
            *map(self._names.get, [name, *(SUBDOMAINS + parent for parent in parents)]),
            *map(self._domains.get, [name, *parents]),
        )
        return next(filter(None, reasons), None)

    def _destination(self, row: FindingRow) -> Destination:
        return destination_of(cast(Connection, row), self._proxies)  # it has the fields that are read

    def _names_of(self, row: FindingRow) -> list[str]:
        names = [*row.names, self._destination(row).name]
        return list(dict.fromkeys(name.lower().removesuffix(".") for name in names if name))


def _ranges(texts: Iterable[str]) -> Ranges:
    """A rule that lets one client use any server at all sanctions no server in particular."""
    return Ranges(network for network in map(ip_network, texts) if network.prefixlen)


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


def _provider(name: str) -> str:
    return str(_suffixes().privatesuffix(name) or name)


def _flaw(name: str) -> str | None:
    """Why a name from traffic cannot enter a rule or a zone."""
    try:
        valid = parse_name(name) == name and not name.startswith(SUBDOMAINS) and len(name) <= MAX_NAME
    except InputError:
        valid = False
    # In a policy zone, a name that ends in rpz-ip or the like stands for a range of addresses.
    if not valid or name.rpartition(".")[2].startswith("rpz-"):
        return "it is not a valid host name"
    return "it is a public suffix" if _suffixes().is_public(name) else None
