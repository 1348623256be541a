"""Captures of made-up plain DNS: look-ups of ever new names, and a tunnel among every so many clients."""

import struct
from base64 import b32encode
from pathlib import Path
from random import Random

from dohwatch_flows.packets import SECOND_US, Link

RESOLVER = "192.0.2.53"
_FIRST_CLIENT, _FIRST_US, _APART_US = 0x0A000000, 1_700_000_000 * SECOND_US, 500
_QUERIES_A_CLIENT, _CLIENTS_A_TUNNEL = 50, 10
_SITES = 5000
_TYPE_A = b"\0\1\0\1"


def _datagram(ts_us: int, client: bytes, port: int, message: bytes, order: int) -> bytes:
    addresses = (client, bytes(map(int, RESOLVER.split("."))))[::order]
    ip = struct.pack("!BxH4xBBxx4s4s", 0x45, 28 + len(message), 64, 17, *addresses)
    packet = ip + struct.pack("!HHHxx", *(port, 53)[::order], 8 + len(message)) + message
    return struct.pack("<4I", *divmod(ts_us, SECOND_US), len(packet), len(packet)) + packet


def lookups(path: Path, packets: int) -> int:
    random, queries = Random(0), max(packets // 2, 1)
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, Link.RAW))
        for query in range(queries):
            number, ts_us = query // _QUERIES_A_CLIENT, _FIRST_US + query * _APART_US
            labels = [b"www", b"site%d" % random.randrange(_SITES), b"com"]
            if number % _CLIENTS_A_TUNNEL == 0:
                labels = [b32encode(random.randbytes(35)).lower(), b"t", b"tunnel%d" % number, b"net"]
            question = b"".join(bytes([len(label)]) + label for label in labels) + b"\0" + _TYPE_A
            answer = b"\xc0\x0c" + _TYPE_A + struct.pack("!IH", 60, 4) + random.randbytes(4)
            client, port, id_ = (_FIRST_CLIENT + number).to_bytes(4), 20_000 + query % 40_000, query % 65_536
            asked = struct.pack("!HHH6x", id_, 0x0100, 1) + question
            answered = struct.pack("!HHHH4x", id_, 0x8180, 1, 1) + question + answer
            file.write(_datagram(ts_us, client, port, asked, 1))
            file.write(_datagram(ts_us + _APART_US // 2, client, port, answered, -1))
    return 2 * queries
