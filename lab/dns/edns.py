"""EDNS options and padding, edited on the wire so that a tunnel tool's odd messages pass unharmed."""

import struct
from dataclasses import dataclass
from random import Random

_OPT = struct.Struct("!BHHIH")  # root name, type, UDP size, flags, length of the options
_OPT_TYPE, _UDP_BYTES, _DNSSEC_OK = 41, 4096, 0x8000
_ADDITIONAL_COUNT = slice(10, 12)
_OPTION_HEADER = 4
CLIENT_SUBNET, COOKIE, PADDING = 8, 10, 12


def option(code: int, value: bytes) -> bytes:
    return struct.pack("!HH", code, len(value)) + value


@dataclass(frozen=True)
class Edns:
    options: bytes = b""
    dnssec: bool = False
    block: int = 0  # pad to a multiple of this (RFC 8467)
    random_padding: int = 0  # or by up to this many bytes

    def added_to(self, message: bytes, rng: Random) -> bytes:
        """`message` must end in an empty OPT record, which is replaced, or have none."""
        additional = int.from_bytes(message[_ADDITIONAL_COUNT])
        if additional and _OPT.unpack(message[-_OPT.size :])[:2] == (0, _OPT_TYPE):
            message, additional = message[: -_OPT.size], additional - 1
        options = self.options
        if self.block:
            unpadded = len(message) + _OPT.size + len(options) + _OPTION_HEADER
            options += option(PADDING, bytes(-unpadded % self.block))
        elif self.random_padding:
            options += option(PADDING, bytes(rng.randrange(self.random_padding)))
        edited = bytearray(message)
        edited[_ADDITIONAL_COUNT] = (additional + 1).to_bytes(2)
        flags = _DNSSEC_OK if self.dnssec else 0
        return bytes(edited) + _OPT.pack(0, _OPT_TYPE, _UDP_BYTES, flags, len(options)) + options


def framed(message: bytes) -> bytes:
    """With the length in front, as on TCP, TLS and QUIC."""
    return len(message).to_bytes(2) + message
