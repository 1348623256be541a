"""Blocks as a file for nftables, for Suricata, or for a resolver. Each replaces the one before it whole."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from dohwatch.detect.times import time_text
from dohwatch.lists.blocks import Block, Domain, Endpoint, Name, NameAt, Pair

# A rule's number follows from its text, so that it stays the same from one export to the next.
FIRST_SID, SIDS = 1_853_000_000, 100_000_000


class BlockFormat(NamedTuple):
    kinds: tuple[type, ...]  # the blocks that it can express
    comment: str
    body: Callable[[Sequence[Block], float], Iterator[str]]

    def text(self, blocks: Sequence[Block], now: float) -> str:
        heading = f"{self.comment} Written by `dohwatch findings export` at {time_text(now)} UTC."
        return "\n".join([heading, *self.body(blocks, now), ""])


def _nftables(blocks: Sequence[Block], _: float) -> Iterator[str]:
    yield from ("table inet dohwatch", "delete table inet dohwatch", "table inet dohwatch {")
    rules = []
    for version, family in ((4, "ip"), (6, "ip6")):
        for kind, name, ends in ((Endpoint, "resolvers", ["daddr"]), (Pair, "plain_dns", ["saddr", "daddr"])):
            own = [each for each in blocks if isinstance(each, kind) and (":" in each[0]) == (version == 6)]
            yield f"\tset {name}_v{version} {{"
            yield f"\t\ttype {f'ipv{version}_addr . ' * len(ends)}inet_service"
            if own:  # nft refuses an empty list
                yield from (
                    "\t\telements = {",
                    *(f"\t\t\t{' . '.join(map(str, each))}," for each in own),
                    "\t\t}",
                )
            yield "\t}"
            key = "".join(f"{family} {end} . " for end in ends)
            rules.append(f"\t\tmeta l4proto {{ tcp, udp }} {key}th dport @{name}_v{version} counter reject")
    for hook in ("forward", "output"):
        yield from (f"\tchain {hook} {{", f"\t\ttype filter hook {hook} priority filter; policy accept;")
        yield from (*rules, "\t}")
    yield "}"


def _suricata(blocks: Sequence[Block], _: float) -> Iterator[str]:
    used = set()
    for block in blocks:
        for rule in _rules(block):
            sid = FIRST_SID + crc32(rule.encode()) % SIDS
            while sid in used:
                sid += 1
            used.add(sid)
            yield f"drop {rule} classtype:policy-violation; sid:{sid}; rev:1;)"


def _rules(block: Block) -> Iterator[str]:
    """Each without its action and its last options."""
    if isinstance(block, Domain):
        match = f'dns.query; dotprefix; content:".{block.name}"; nocase; endswith;'
        yield f'dns any any -> any any (msg:"DOHWATCH Tunnel in plain DNS through {block.name}"; {match}'
    elif isinstance(block, Name | NameAt):
        server = block.address if isinstance(block, NameAt) else "any"
        for protocol in ("tls", "quic"):
            match = f'{protocol}.sni; content:"{block.name}"; nocase; bsize:{len(block.name)};'
            yield f'{protocol} any any -> {server} any (msg:"DOHWATCH Encrypted DNS to {block.name}"; {match}'
    else:
        client = block.client if isinstance(block, Pair) else "any"
        for protocol in ("tcp", "udp"):
            ends = f"{client} any -> {block.address} {block.port}"
            yield f'{protocol} {ends} (msg:"DOHWATCH DNS to the outside resolver {block.address}";'


def _rpz(blocks: Sequence[Block], now: float) -> Iterator[str]:
    """Without an origin, so that it loads under whatever name the resolver gives the zone."""
    yield "$TTL 60"
    yield f"@ IN SOA localhost. nobody.localhost. {int(now)} 3600 600 2592000 60"
    yield "@ IN NS localhost."
    owners = {block.name for block in blocks if isinstance(block, Name | Domain)}
    owners |= {f"*.{block.name}" for block in blocks if isinstance(block, Domain)}
    yield from (f"{owner} IN CNAME ." for owner in sorted(owners, key=lambda name: name.split(".")[::-1]))


FORMATS = {
    "nftables": BlockFormat((Endpoint, Pair), "#", _nftables),
    "suricata": BlockFormat((Endpoint, Pair, Name, NameAt, Domain), "#", _suricata),
    "rpz": BlockFormat((Name, Domain), ";", _rpz),
}
