"""The meter's 16-byte addresses as text, and the Community ID of a connection."""

import struct
from binascii import b2a_base64
from functools import lru_cache
from hashlib import sha1
from socket import AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP, inet_ntop, inet_pton

import numpy as np
from numpy.typing import NDArray

IPV4_PREFIX = bytes(10) + b"\xff\xff"
_SEED = bytes(2)
_PROTOCOL_AND_PORTS = struct.Struct("!BxHH")


def as_addresses(halves: NDArray[np.int64]) -> NDArray[np.void]:
    """From the kernels' form, two numbers an address."""
    return halves.astype(">i8").view("V16")[:, 0]


@lru_cache(maxsize=1 << 12)
def address_text(address: bytes) -> str:
    packed = address.removeprefix(IPV4_PREFIX)
    return inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed)


def packed(text: str) -> bytes:
    """The reverse of `address_text`."""
    return inet_pton(AF_INET6, text if ":" in text else f"::ffff:{text}")


def community_id(client_ip: bytes, client_port: int, server_ip: bytes, server_port: int, quic: bool) -> str:
    """Version 1 with seed 0: the key that Zeek, Suricata and Wireshark give the same connection."""
    if (client_ip, client_port) > (server_ip, server_port):
        return community_id(server_ip, server_port, client_ip, client_port, quic)
    addresses = client_ip.removeprefix(IPV4_PREFIX) + server_ip.removeprefix(IPV4_PREFIX)
    rest = _PROTOCOL_AND_PORTS.pack(IPPROTO_UDP if quic else IPPROTO_TCP, client_port, server_port)
    digest = sha1(_SEED + addresses + rest, usedforsecurity=False).digest()
    return "1:" + b2a_base64(digest, newline=False).decode()
