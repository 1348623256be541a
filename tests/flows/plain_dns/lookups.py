"""DNS messages as bytes, look-ups as packets, and what the meter makes of them."""

import io
import struct
from ipaddress import ip_address
from typing import NamedTuple

from dohwatch_flows.addresses import address_text
from dohwatch_flows.meter import Meter
from tests.flows.traffic import START, counted
from tests.flows.wire import Packet, pcap

A, NS, CNAME, SOA, NULL, PTR, MX, TXT, KEY, AAAA, SRV, OPT = 1, 2, 5, 6, 10, 12, 15, 16, 25, 28, 33, 41
DS, RRSIG, DNSKEY, HTTPS, TKEY, AXFR, PRIVATE = 43, 46, 48, 65, 249, 252, 65399
NXDOMAIN = 3
HOST, RESOLVER = "10.0.0.1", "10.0.0.53"


def wire_name(name):
    labels = name.encode("latin-1").split(b".") if isinstance(name, str) else name
    return b"".join(counted(1, label) for label in labels) + b"\0"


def address(text):
    packed = ip_address(text).packed
    return A if len(packed) == 4 else AAAA, packed


def text(data):
    data = data.encode() if isinstance(data, str) else data
    return TXT, b"".join(counted(1, data[at : at + 255]) for at in range(0, len(data), 255))


def target(kind, name):
    return kind, bytes({MX: 2, SRV: 6}.get(kind, 0)) + wire_name(name)


def message(name, kind, ident=1, flags=0x0100, answers=(), authority=(), additional=()):
    """With no name, it has no question."""
    counts = name is not None, len(answers), len(authority), len(additional)
    question, owner = (
        (b"", b"\0") if name is None else (wire_name(name) + struct.pack("!HH", kind, 1), b"\xc0\x0c")
    )
    records = (
        (b"\0" if each == OPT else owner) + struct.pack("!HHI", each, 1, 60) + counted(2, data)
        for each, data in (*answers, *authority, *additional)
    )
    return struct.pack("!6H", ident, flags, *counts) + question + b"".join(records)


class Lookup(NamedTuple):
    name: str | list[bytes]
    kind: int = A
    answers: list | None = ()  # None if no answer comes
    rcode: int = 0
    authority: list = ()
    extra: list = ()  # the query's additional records
    recursive: bool = True
    repeats_question: bool = True

    def query(self, ident=1):
        return message(self.name, self.kind, ident, self.recursive << 8, additional=self.extra)

    def answer(self, ident=1):
        flags = 0x8000 | self.recursive << 8 | self.rcode
        name = self.name if self.repeats_question else None
        return message(name, self.kind, ident, flags, self.answers, self.authority)


def asked(
    lookups, *, every_s=0.2, client=HOST, server=RESOLVER, port=53, start=START, delay_s=0.02, **packet
):
    """The look-ups over UDP, in the order of time."""
    packets = []
    for index, lookup in enumerate(lookups):
        ts_us, ident = round((start + index * every_s) * 10**6), index % 65536
        ends = (client, 20_000 + index % 40_000), (server, port)
        packets.append(Packet(ts_us, *ends, lookup.query(ident), **packet))
        if lookup.answers is not None:
            packets.append(
                Packet(ts_us + round(delay_s * 10**6), *ends[::-1], lookup.answer(ident), **packet)
            )
    return sorted(packets, key=lambda each: each.ts_us)


def meter_of(*captures, **options):
    """A meter that has read these captures, each a path or a list of packets."""
    meter = Meter(max_flows=1000)
    for each in captures:
        list(meter.read(io.BytesIO(pcap(each, **options)) if isinstance(each, list) else each))
    list(meter.finish())
    return meter


def tunnels_in(*captures, **options):
    return meter_of(*captures, **options).plain_dns.tunnels()


def found_in(*captures, **options):
    return sorted((address_text(each.client_ip), each.domain) for each in tunnels_in(*captures, **options))
