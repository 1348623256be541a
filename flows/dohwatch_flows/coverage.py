"""Where every packet went, so that an empty result always has a reason."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from dohwatch_flows.slices import Flag


class Kind(IntEnum):
    """Each packet is counted under exactly one of these."""

    TLS = 0
    QUIC = 1
    PLAIN_DNS = 2
    DNSCRYPT = 3
    # These are not examined.
    VPN = 4
    OTHER_TCP = 5
    OTHER_UDP = 6
    OTHER_IP = 7
    NON_IP = 8
    # The rest could not be decoded.
    CUT_PAYLOAD = 9
    UNKNOWN_LINK = 10
    CUT_HEADER = 11
    MALFORMED = 12
    LONE_FRAGMENT = 13
    ENCRYPTED_LINK = 14

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def examined(self) -> bool:
        return self <= Kind.DNSCRYPT

    @property
    def undecodable(self) -> bool:
        return self >= Kind.CUT_PAYLOAD


_LABELS = {
    Kind.TLS: "TLS",
    Kind.QUIC: "QUIC",
    Kind.PLAIN_DNS: "plain DNS",
    Kind.DNSCRYPT: "DNSCrypt",
    Kind.VPN: "VPN",
    Kind.OTHER_TCP: "other TCP",
    Kind.OTHER_UDP: "other UDP",
    Kind.OTHER_IP: "other IP",
    Kind.NON_IP: "not IP",
    Kind.CUT_PAYLOAD: "payload cut by the snap length",
    Kind.UNKNOWN_LINK: "unsupported link type",
    Kind.CUT_HEADER: "headers cut by the snap length",
    Kind.MALFORMED: "malformed headers",
    Kind.LONE_FRAGMENT: "fragments of an incomplete packet",
    Kind.ENCRYPTED_LINK: "encrypted link layer",
}


class Count(NamedTuple):
    packets: int
    bytes: int


class Largest(NamedTuple):
    label: str  # such as "UDP port 51820", "IP protocol 50", "EtherType 0x88e5" or "link type 147"
    packets: int


@dataclass(frozen=True, slots=True)
class Coverage:
    """A snapshot. A connection's packets are counted when it ends, so it is complete after `finish`."""

    counts: dict[Kind, Count]  # only the kinds that occurred
    connections: int  # TLS and QUIC
    flagged: dict[Flag, int]  # how many of those carry each flag; only the flags that occurred
    evictions: int  # flows of any kind ended early, because the table was full
    notices: list[str]  # one line each, for the user
    damaged: int = 0  # inputs that were cut, damaged or broken, or that vanished before they were read
    unexamined: Largest | None = None  # what holds most of the packets that were not examined or decoded

    @property
    def packets(self) -> int:
        return sum(count.packets for count in self.counts.values())
