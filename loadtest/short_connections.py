"""Writes a capture of short, made-up DoH connections, each from another client or to another server.

Every connection is then a finding of its own, which is the worst case for what a scan does once for each.
"""

import ssl
import struct
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from math import gcd
from pathlib import Path
from random import Random
from typing import Literal

import numpy as np

from dohwatch_flows.packets import SECOND_US, Link

CONNECTIONS = 300_000
LOOKUPS = 8  # in a connection: a query and an answer each
_QUERY_BYTES, _ANSWER_BYTES = 154, (120, 320)  # queries are padded, as browsers pad them
_AT_ONCE = 500  # connections at most, whose packets interleave
_FIRST_S, _TURN_S = 1_700_000_000, 2
_CLIENT, _SERVER, _ADDRESSES = 0x0A000000, 0x64400000, 1 << 22
_NAME, _NAME_DIGITS = "r0000000.example.net", 7
_FIN, _SYN, _ACK = 0x01, 0x02, 0x10
_ETHERNET = bytes.fromhex("020000000002 020000000001 0800")
_SOURCE_AT = 16 + len(_ETHERNET) + 12  # in a pcap record
_CHANGE_CIPHER = bytes.fromhex("140303000101")
# Of TLS 1.3, with its version and a key share as the only extensions.
_SERVER_HELLO = (
    bytes.fromhex("160303005a 02000056 0303")
    + bytes(range(32))
    + bytes.fromhex("00 1301 00 002e 002b00020304 00330024001d0020")
    + bytes(range(32))
)


def _client_hello() -> bytes:
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=_NAME).do_handshake()
    return sent.read()


def _segments(hello: bytes, random: Random) -> Iterator[tuple[bool, int, bytes]]:
    """Whether each is from the client, its flags and its payload."""

    def record(size: int) -> bytes:
        return b"\x17\x03\x03" + size.to_bytes(2) + random.randbytes(size)

    yield from [(True, _SYN, b""), (False, _SYN | _ACK, b""), (True, _ACK, b""), (True, _ACK, hello)]
    yield False, _ACK, _SERVER_HELLO + _CHANGE_CIPHER + record(1200)
    yield True, _ACK, _CHANGE_CIPHER + record(53)
    for _ in range(LOOKUPS):
        yield True, _ACK, record(_QUERY_BYTES)
        yield False, _ACK, record(random.randint(*_ANSWER_BYTES))
    yield from [(True, _FIN | _ACK, b""), (False, _FIN | _ACK, b"")]


def _packets(number: int, hello: bytes, random: Random) -> Iterator[tuple[int, int, bool, bytes]]:
    """For each packet of one connection: its time, the connection's number, its sender and its record."""
    ts_us, sent = number * 1000, {True: random.getrandbits(31), False: random.getrandbits(31)}
    for from_client, flags, payload in _segments(hello, random):
        ts_us += random.randint(200, 60_000) if from_client else random.randint(8_000, 30_000)
        ports = (20_000 + number, 443)[:: 1 if from_client else -1]
        acknowledged = sent[not from_client] if flags & _ACK else 0
        tcp = struct.pack("!HHIIBBH4x", *ports, sent[from_client], acknowledged, 5 << 4, flags, 65535)
        frame = _ETHERNET + struct.pack("!BxH4xBB10x", 0x45, 40 + len(payload), 64, 6) + tcp + payload
        sent[from_client] += len(payload) + bool(flags & (_SYN | _FIN))
        header = struct.pack("<4I", *divmod(ts_us, SECOND_US), len(frame), len(frame))
        yield ts_us, number, from_client, header + frame


def write(
    distinct: Literal["clients", "servers"], path: Path, connections: int = CONNECTIONS, seed: int = 0
) -> int:
    """Each server has a name of its own too. Returns how many connections were written."""
    hello, random, at_once = _client_hello(), Random(seed), gcd(connections, _AT_ONCE)
    packets = sorted(packet for number in range(at_once) for packet in _packets(number, hello, random))
    *columns, records = zip(*packets, strict=True)
    times_us, numbers, from_client = map(np.array, columns)
    starts = np.cumsum([0, *map(len, records[:-1])])
    name_at = np.array([record.find(_NAME.encode()) for record in records])
    hellos, turn = name_at >= 0, np.frombuffer(bytearray(b"".join(records)), np.uint8)

    def put(at: np.ndarray, values: np.ndarray) -> None:
        octets = values.view(np.uint8).reshape(len(at), -1)
        turn[at[:, None] + np.arange(octets.shape[1])] = octets

    # In rising order, addresses would turn ndpiReader's trees of flows into lists, which is unfair to it.
    shuffled = np.random.default_rng(seed).choice(_ADDRESSES, connections, replace=False)
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, Link.ETHERNET))
        for count, first in enumerate(range(0, connections, at_once)):
            clients, servers = (first + numbers, 0 * numbers)[:: 1 if distinct == "clients" else -1]
            put(starts, (_FIRST_S + count * _TURN_S + times_us // SECOND_US).astype("<u4"))
            put(starts + _SOURCE_AT + 4 * ~from_client, (_CLIENT + shuffled[clients]).astype(">u4"))
            put(starts + _SOURCE_AT + 4 * from_client, (_SERVER + shuffled[servers]).astype(">u4"))
            put((starts + name_at + 1)[hellos], np.char.zfill(servers[hellos].astype("S7"), _NAME_DIGITS))
            file.write(turn.data)
    return connections


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("distinct", choices=["clients", "servers"])
    parser.add_argument("path", type=Path)
    parser.add_argument("connections", type=int, nargs="?", default=CONNECTIONS)
    parser.add_argument("--seed", type=int, default=0)
    write(**vars(parser.parse_args()))
