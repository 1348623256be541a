"""What the meter hands out: slices of connections, each with its connection's facts so far."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from dohwatch_flows.batch import FlowBatch


class Flag(IntFlag):
    """Ways in which a capture shows less than the whole connection."""

    MID_STREAM = 1  # the handshake was not seen
    ONE_WAY = 2  # only one side's packets were seen
    SNAPPED = 4  # the snap length cut off record headers or the ClientHello
    GAPS = 8  # missing packets hid some records
    EVICTED = 16  # ended early, because the flow table was full


FACTS = np.dtype(
    [
        ("connection", np.int64),  # unique within one meter
        ("lookup", np.int64),  # not 0 if plain DNS had given the client the server's address
        ("ts", np.float64),  # first packet, in seconds since 1970
        ("last_ts", np.float64),
        ("packets", np.int64),
        ("bytes", np.int64),  # whole frames, as they were on the wire
        ("bytes_up", np.int64),  # those that the client sent
        ("bytes_down", np.int64),
        # The client's connections to new addresses during this one, and those that followed an answer.
        ("new_connections", np.int32),
        ("followed", np.int32),
        ("client_ip", "V16"),  # IPv4 as ::ffff:a.b.c.d; see `addresses.address_text`
        ("server_ip", "V16"),
        ("slice", np.int32),  # 0, 1, 2... within the connection
        ("tunnel", np.uint32),  # VNI, GRE key, TEID or MPLS label of the first packet; 0 if none
        ("vlan", np.uint16),  # innermost VLAN of the first packet; 0 if none
        ("client_port", np.uint16),
        ("server_port", np.uint16),
        ("flags", np.uint8),  # `Flag` bits
        ("last", np.bool_),  # true for exactly one slice of each connection, which may hold no records
    ],
    align=True,
)


class Names(Struct, frozen=True, array_like=True, gc=False):
    """What a client said in the clear. Each name is printable ASCII; other bytes appear as `\\xNN`."""

    sni: str | None = None  # in lower case
    alpn: tuple[str, ...] = ()  # as offered
    target: str | None = None  # "host:port" asked of an HTTP or SOCKS proxy
    looked_up: str | None = None  # for want of those, the name for which plain DNS gave the address
    ech: bool = False  # whether the hello has an encrypted inner one. Browsers also send false ones


@dataclass(frozen=True, slots=True)
class Slices:
    """Row `i` of each field describes one slice. A connection's slices come in order."""

    flows: FlowBatch
    facts: NDArray[np.void]  # of dtype `FACTS`
    names: list[Names]

    def __len__(self) -> int:
        return len(self.facts)

    def part(self, first: int, end: int) -> Self:
        return type(self)(self.flows.part(first, end), self.facts[first:end], self.names[first:end])
