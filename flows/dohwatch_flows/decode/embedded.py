"""Finding an IP packet among bytes whose format is not known, by what its own headers must agree on."""

from enum import IntEnum

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16, be32, find, u8
from dohwatch_flows.decode.headers import TCP, UDP, Headers
from dohwatch_flows.decode.network import Protocol

MAX_WRAPPER_BYTES = 256
MAX_TRAILER_BYTES = 64
IPV4_BYTES, IPV6_BYTES = 20, 40
IPV4_PROTOCOL_AT, IPV6_PROTOCOL_AT = 9, 6
TCP_URGENT = 0x20


class Proof(IntEnum):
    """How well the bytes at some offset pass for an IP packet."""

    NONE = 0
    PLAUSIBLE = 1  # its length fits, which chance can bring about
    TRUNCATED = 2  # a sound header of a longer packet than is here, as in a quote or a sample
    WHOLE = 3


@compiled
def may_hold_packet(data: Bytes, headers: Headers, start: int) -> bool:
    """A quick test, for the many payloads that wrap nothing: is there a TCP or UDP packet near the start?"""
    end = min(start + MAX_WRAPPER_BYTES + IPV4_PROTOCOL_AT, headers.end)
    for protocol in (TCP, UDP):
        at = find(data, protocol, start + IPV6_PROTOCOL_AT, end)
        while at < end:
            for header in (max(at - IPV4_PROTOCOL_AT, start), at - IPV6_PROTOCOL_AT):
                if proof_at(data, headers, header) >= Proof.TRUNCATED:
                    return True
            at = find(data, protocol, at + 1, end)
    return False


@compiled
def search(data: Bytes, headers: Headers, start: int) -> tuple[int, Proof]:
    """The first packet from `start` on that proves itself."""
    for at in range(start, min(start + MAX_WRAPPER_BYTES, headers.end - IPV4_BYTES)):
        proof = proof_at(data, headers, at)
        if proof >= Proof.TRUNCATED:
            return at, proof
    return start, Proof.NONE


@compiled
def packet_end(data: Bytes, headers: Headers, at: int) -> int:
    """Where the packet at this offset says that it ends."""
    if u8(data, at) >> 4 == 4:
        length = be16(data, at + 2)
    else:
        length = be16(data, at + 4) and IPV6_BYTES + be16(data, at + 4)
    return at + length if length else headers.wire_end  # zero where the network card is left to cut segments


@compiled
def proof_at(data: Bytes, headers: Headers, at: int) -> Proof:
    if at + IPV4_BYTES > headers.end:
        return Proof.NONE
    version = u8(data, at) >> 4
    if version == 4:
        return _ipv4_proof(data, headers, at)
    return _ipv6_proof(data, headers, at) if version == 6 else Proof.NONE


@compiled
def _ipv4_proof(data: Bytes, headers: Headers, at: int) -> Proof:
    payload, end = at + (u8(data, at) & 0xF) * 4, packet_end(data, headers, at)
    if not at + IPV4_BYTES <= payload <= min(headers.end, end - 1):
        return Proof.NONE
    total = 0
    for word in range(at, payload, 2):
        total += be16(data, word)
    sound = total % 0xFFFF == 0
    # A host's own packets are captured before its network card fills in the checksum.
    if not sound and be16(data, at + 10) == 0:
        sound = _is_consistent(data, headers, u8(data, at + IPV4_PROTOCOL_AT), payload, end)
    if end > headers.wire_end:
        return Proof.TRUNCATED if sound else Proof.NONE
    if sound and be16(data, at + 2):
        return Proof.WHOLE
    return Proof.PLAUSIBLE if sound or be16(data, at + 10) == 0 else Proof.NONE


@compiled
def _ipv6_proof(data: Bytes, headers: Headers, at: int) -> Proof:
    if at + IPV6_BYTES > headers.end or be32(data, at + 24) | be32(data, at + 36) == 0:  # no destination
        return Proof.NONE
    protocol, end = u8(data, at + IPV6_PROTOCOL_AT), packet_end(data, headers, at)
    payload = at + IPV6_BYTES
    if protocol in (Protocol.HOP_BY_HOP, Protocol.DESTINATION_OPTIONS) and payload + 2 <= headers.end:
        protocol = u8(data, payload)
        payload += 8 + 8 * u8(data, payload + 1)
    if be16(data, at + 4) and _is_consistent(data, headers, protocol, payload, end):
        # The transport header may belong to an IPv4 header that ends at the same place.
        shorter = at + IPV6_BYTES - IPV4_BYTES
        if u8(data, shorter) >> 4 == 4 and _ipv4_proof(data, headers, shorter) >= Proof.TRUNCATED:
            return Proof.NONE
        return Proof.WHOLE if end <= headers.wire_end else Proof.TRUNCATED
    return Proof.PLAUSIBLE if 0 <= headers.wire_end - end <= MAX_TRAILER_BYTES else Proof.NONE


@compiled
def _is_consistent(data: Bytes, headers: Headers, protocol: int, at: int, end: int) -> bool:
    """Whether a TCP or UDP header lies here. Its checksum cannot tell, as offload leaves it unfinished."""
    if protocol == UDP:
        return at + 8 <= min(end, headers.end) and be16(data, at + 4) == end - at
    if protocol != TCP or at + 20 > headers.end:
        return False
    size, reserved = (u8(data, at + 12) >> 4) * 4, u8(data, at + 12) & 0xE
    urgent = u8(data, at + 13) & TCP_URGENT | be16(data, at + 18)
    return 20 <= size <= end - at and not reserved and not urgent
