"""An endless invented zone. Answers follow from the name, so real resolvers can chase and cache them."""

import base64
from dataclasses import dataclass, field
from random import Random

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from dns.rrset import RRset

from dohwatch_models.simulation.draw import size, weighted
from lab.dns import names
from lab.draw import HEX, token, word
from lab.scenario import WEB_NETWORK

_ALIAS_SHARE, _MISSING_SHARE, _SIGNED_SHARE = 0.42, 0.04, 0.25
_ADDRESS_COUNTS = {1: 50, 2: 20, 3: 5, 4: 14, 6: 4, 8: 6, 12: 1}
# How many names have a record of the type; the others give an empty answer with a SOA.
_HAVE_TYPE = {"A": 0.98, "AAAA": 0.45, "HTTPS": 0.2, "MX": 0.7, "TXT": 0.8, "SRV": 0.3, "PTR": 0.6}
_HAVE_TYPE |= {"NS": 0.9, "DNSKEY": 0.6, "DS": 0.4}
_LONGEST_CHAIN = 5
_UNLISTED_SHARE = 0.85  # of what a block list is asked about


@dataclass
class Zone:
    seed: str
    addresses: dict[str, str] = field(default_factory=dict)  # of the lab's own servers
    lists_servers: bool = False  # adds NS records to answers, as older resolvers do

    def answer(self, query: dns.message.Message) -> dns.message.Message:
        response = dns.message.make_response(query, recursion_available=True, pad=0)
        name = query.question[0].name.to_text().lower()
        kind = dns.rdatatype.to_text(query.question[0].rdtype)
        if address := self.addresses.get(name.rstrip(".")):
            response.answer = [_records(name, "A", [address])] if kind == "A" else []
            return response
        is_listing = names.BLOCK_LIST in name.split(".")
        missing_share = _UNLISTED_SHARE if is_listing else _MISSING_SHARE
        if name.count(".") > 1 and self._rng(name, "exists").random() < missing_share:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif is_listing and kind == "A":
            response.answer = [_records(name, kind, ["127.0.0.2"])]
        else:
            response.answer, name = self._follow(name, kind)
        if not response.answer or response.answer[-1].rdtype == dns.rdatatype.CNAME:
            response.authority = [self._of_parent(name, "SOA")]
        elif self.lists_servers and kind != "NS":
            response.authority = [self._of_parent(name, "NS")]
        if query.ednsflags & dns.flags.DO:
            for section in (response.answer, response.authority):
                section += [signature for records in section for signature in self._signatures(records)]
        return response

    def _rng(self, name: str, purpose: str) -> Random:
        return Random(f"{self.seed}/{name}/{purpose}")

    def _follow(self, name: str, kind: str) -> tuple[list[RRset], str]:
        chain: list[RRset] = []
        while len(chain) < _LONGEST_CHAIN and (target := self._alias(name)):
            chain.append(_records(name, "CNAME", [target]))
            name = target
        rng = self._rng(name, kind)
        # A recursive resolver cannot start without the root's servers.
        if rng.random() < _HAVE_TYPE.get(kind, 0) or (name, kind) == (".", "NS"):
            chain.append(_records(name, kind, _values(rng, kind, name)))
        return chain, name

    def _alias(self, name: str) -> str | None:
        rng = self._rng(name, "alias")
        if name == _parent(name) or name.endswith(".arpa.") or rng.random() > _ALIAS_SHARE:
            return None
        while True:
            parent = _parent(name) if rng.random() < 0.25 else f"{names.domain(rng)}."
            target = f"{word(rng, 1, 9)}.{names.host(rng, parent)}"
            if self._rng(target, "exists").random() >= _MISSING_SHARE:
                return target

    def _of_parent(self, name: str, kind: str) -> RRset:
        return _records(_parent(name), kind, _values(self._rng(_parent(name), kind), kind, _parent(name)))

    def _signatures(self, records: RRset) -> list[RRset]:
        """Random bytes of a signature's length: nothing in the lab validates."""
        name = records.name.to_text()
        rng = self._rng(_parent(name), "signed")
        if rng.random() > _SIGNED_SHARE:
            return []
        covered, signature = dns.rdatatype.to_text(records.rdtype), _base64(rng, rng.choice((64, 128, 256)))
        value = f"{covered} 8 2 300 20400101000000 20200101000000 1 {_parent(name)} {signature}"
        return [_records(name, "RRSIG", [value])]


def _parent(name: str) -> str:
    return ".".join(name.split(".")[-3:])


def _records(name: str, kind: str, values: list[str]) -> RRset:
    return dns.rrset.from_text_list(name, size(Random(name), 20, 20_000), "IN", kind, values)


def _base64(rng: Random, length: int) -> str:
    return base64.b64encode(rng.randbytes(length)).decode()


def _values(rng: Random, kind: str, name: str) -> list[str]:
    hosts = rng.sample(range(1, 255), weighted(rng, _ADDRESS_COUNTS))
    provider = f"{names.domain(rng)}." if rng.random() < 0.7 else _parent(name).lstrip(".") or "example."
    match kind:
        case "A":
            return [f"{WEB_NETWORK}.{host}" for host in hosts]
        case "AAAA":
            return [f"2001:db8::{host:x}" for host in hosts]
        case "HTTPS":
            hints = f" ipv4hint={WEB_NETWORK}.1,{WEB_NETWORK}.2 ipv6hint=2001:db8::1,2001:db8::2"
            # The private key number stands in for an ECH configuration of the same length.
            return ["1 . alpn=h3,h2" + rng.choice(("", hints, f"{hints} key65300={token(rng, 71)}"))]
        case "MX":
            return [f"{host} {word(rng, 2, 9)}.{provider}" for host in hosts[:5]]
        case "TXT" if "._domainkey." in name:
            return [f'"v=DKIM1; k=rsa; p={_base64(rng, 162)}" "{_base64(rng, rng.choice((0, 132)))}"']
        case "TXT":
            return [f'"{word(rng, 4, 24)}={token(rng, rng.randint(16, 90))}"' for _ in hosts[:8]]
        case "SRV":
            return [f"{host} 0 443 {names.host(rng, provider)}" for host in hosts[:4]]
        case "PTR":
            return [f"{word(rng, 4, 22)}.{names.host(rng, provider)}"]
        case "NS":
            return [f"ns{number}.{provider}" for number in range(rng.choice((2, 4)))]
        case "DNSKEY":
            return [f"{flags} 3 8 {_base64(rng, rng.choice((64, 132, 260)))}" for flags in (256, 257)]
        case "DS":
            return [f"1 8 2 {token(rng, 64, HEX)}"]
        case _:
            return [f"{word(rng, 2, 8)}.{provider} {word(rng, 3, 18)}.{provider} 1 7200 900 1209600 300"]
