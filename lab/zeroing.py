"""Zeroes what is random in a capture, so that it compresses well and still meters the same.

What remains: TLS's record headers and hellos, QUIC's headers and Initial packets, and all of plain DNS.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable

from aioquic.buffer import Buffer
from aioquic.quic.packet import QuicPacketType, is_long_header, pull_quic_header

from lab.link import Packet
from lab.scenario import DNS_PORT

_TCP, _UDP = 6, 17
_SYN, _ACK = 0x02, 0x10
_UDP_HEADER = 8
_RECORD = struct.Struct("!BHH")
_CHANGE_CIPHER_SPEC, _HANDSHAKE = 20, 22
_CLIENT_HELLO = 1
_MESSAGE_HEADER = 4
_RANDOM_EXTENSIONS = (35, 41, 51, 0xFE0D)  # tickets, pre-shared keys, key shares and ECH
_SHORT_HEADER = 21  # flags and the longest connection ID

Segments = list[tuple[int, memoryview]]  # of one direction: offsets in its stream, and views of the payloads


def zeroed(packets: Iterable[Packet]) -> list[Packet]:
    """Checksums are zeroed too, sequence numbers start at zero, and TCP's bare ACKs are dropped.

    The packets must be IPv4 and in order, with each TCP connection from its SYN.
    """
    kept: list[tuple[float, bytearray]] = []
    streams: defaultdict[tuple[bytes, int], Segments] = defaultdict(list)
    first_sequence: dict[bytes, int] = {}
    for seen, original in packets:
        packet = bytearray(original)
        packet[10:12] = bytes(2)
        segment = memoryview(packet)[(packet[0] & 0xF) * 4 :]
        if packet[9] == _UDP:
            _zero(segment[6:_UDP_HEADER])
            if DNS_PORT not in struct.unpack_from("!HH", segment):
                _zero_quic(segment[_UDP_HEADER:])
        elif packet[9] == _TCP:
            header = (segment[12] >> 4) * 4
            if segment[13] == _ACK and len(segment) == header:
                continue
            sender, receiver = bytes(packet[12:16] + segment[:2]), bytes(packet[16:20] + segment[2:4])
            sequence, acknowledged = struct.unpack_from("!II", segment, 4)
            if segment[13] & _SYN:
                first_sequence[sender + receiver] = sequence
            first = first_sequence.get(sender + receiver, 0)
            sequence = (sequence - first) % (1 << 32)
            acknowledged = (acknowledged - first_sequence.get(receiver + sender, 0)) % (1 << 32)
            struct.pack_into("!II", segment, 4, sequence, acknowledged * bool(segment[13] & _ACK))
            segment[14:header] = b"\xff\xff".ljust(header - 14, b"\0")  # the window, checksum and options
            if len(segment) > header and DNS_PORT not in struct.unpack_from("!HH", segment):
                streams[sender + receiver, first].append((sequence - 1, segment[header:]))
        if not int.from_bytes(packet[6:8]) & 0x3FFF:  # only fragments need their ID
            packet[4:6] = bytes(2)
        kept.append((seen, packet))
    for segments in streams.values():
        _zero_tls(segments)
    return [(seen, bytes(packet)) for seen, packet in kept]


def _zero(part: memoryview) -> None:
    part[:] = bytes(len(part))


def _zero_tls(segments: Segments) -> None:
    stream = memoryview(bytearray(max(offset + len(payload) for offset, payload in segments)))
    for offset, payload in segments:
        stream[offset : offset + len(payload)] = payload
    end = 0
    while end + _RECORD.size <= len(stream):
        is_first, (kind, _, length) = end == 0, _RECORD.unpack_from(stream, end)
        end += _RECORD.size + length
        body = stream[end - length : end]
        if kind == _HANDSHAKE and is_first:
            _zero_hello(body)
        elif kind != _CHANGE_CIPHER_SPEC:
            _zero(body[_MESSAGE_HEADER:] if kind == _HANDSHAKE else body)
    for offset, payload in segments:
        payload[:] = stream[offset : offset + len(payload)]


def _zero_hello(hello: memoryview) -> None:
    """Its random, session ID and keys. The name, ALPN, versions and ciphers stay."""
    random = _MESSAGE_HEADER + 2
    session = random + 32 + 1
    at = session + hello[session - 1]
    _zero(hello[random : session - 1])
    _zero(hello[session:at])
    if hello[0] == _CLIENT_HELLO:
        at += 2 + int.from_bytes(hello[at : at + 2])
        at += 1 + hello[at]
    else:
        at += 3
    at, end = at + 2, at + 2 + int.from_bytes(hello[at : at + 2])
    while at < min(end, len(hello)):
        kind, length = struct.unpack_from("!HH", hello, at)
        at += 4 + length
        if kind in _RANDOM_EXTENSIONS:
            _zero(hello[at - length : at])


def _zero_quic(datagram: memoryview) -> None:
    while datagram and is_long_header(datagram[0]):
        buffer = Buffer(data=bytes(datagram))
        header = pull_quic_header(buffer)
        if header.packet_type is not QuicPacketType.INITIAL:
            _zero(datagram[buffer.tell() : header.packet_length])
        datagram = datagram[header.packet_length :]
    _zero(datagram[_SHORT_HEADER:])
