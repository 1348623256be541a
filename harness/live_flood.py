"""Short connections that cost far more to judge than to capture, each from a client that was never seen."""

import struct
from collections.abc import Iterator

import numpy as np

from dohwatch.detect.names import DNS_PORT
from dohwatch_flows.meter import SLICE_RECORDS
from dohwatch_flows.packets import PACKET, Link
from harness.live_link import Chunk

_CHUNK_CONNECTIONS = 256
_FIRST_CLIENT, _SERVER = 0x0A800000, bytes([198, 51, 100, 1])
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
_RECORD = b"\x17\x03\x03\0\x11" + bytes(17)
_STREAM = _RECORD * (SLICE_RECORDS // 2 - 1)
# Whether from the client, the sequence and acknowledgment numbers, the flags and the payload.
_SEGMENTS = (
    (True, 0, 0, _SYN, b""),
    (False, 0, 1, _SYN | _ACK, b""),
    (True, 1, 1, _ACK, _STREAM),
    (False, 1, 1 + len(_STREAM), _ACK, _STREAM),
    (True, 1 + len(_STREAM), 0, _RST, b""),
)
PACKETS_EACH = len(_SEGMENTS)


def _segment(
    port: int, from_client: bool, sequence: int, acknowledged: int, flags: int, payload: bytes
) -> bytes:
    order = 1 if from_client else -1
    ip = struct.pack("!BxH4xBBxx4s4s", 0x45, 40 + len(payload), 64, 6, *(bytes(4), _SERVER)[::order])
    tcp = struct.pack("!HHIIBB6x", *(50000, port)[::order], sequence, acknowledged, 5 << 4, flags)
    return ip + tcp + payload


def flood(connections: int, first: int = 0, port: int = 443) -> Iterator[Chunk]:
    """About so many, numbered from `first`."""
    frames = [_segment(port, *segment) for segment in _SEGMENTS]
    table = np.tile(np.frombuffer(b"".join(frames), np.uint8), (_CHUNK_CONNECTIONS, 1))
    packets = np.zeros(_CHUNK_CONNECTIONS * PACKETS_EACH, PACKET)
    packets["link"], packets["captured"] = Link.RAW, list(map(len, frames)) * _CHUNK_CONNECTIONS
    packets["start"] = packets["captured"].cumsum() - packets["captured"]
    for number in range(first, first + connections, _CHUNK_CONNECTIONS):
        clients = (_FIRST_CLIENT + number + np.arange(_CHUNK_CONNECTIONS)).astype(">u4")
        for start, (from_client, *_) in zip(packets["start"], _SEGMENTS, strict=False):
            at = start + (12 if from_client else 16)
            table[:, at : at + 4] = clients.view(np.uint8).reshape(-1, 4)
        yield table.ravel(), packets


def open_connection(number: int) -> Iterator[Chunk]:
    """One of them, to the port of DNS over TLS and without its end."""
    buffer, packets = next(flood(1, number, DNS_PORT))
    yield buffer, packets[: PACKETS_EACH - 1]
