"""Classic BPF programs for the kernel: which packets to keep, and which worker gets each."""

import ctypes
import socket
import struct
from ctypes.util import find_library
from functools import cache

from dohwatch_common.errors import InputError
from dohwatch_flows.decode.link import EtherType

ARPHRD_LOOPBACK = 772
_WHOLE_PACKET = 1 << 18

_INSTRUCTION = struct.Struct("HBBi")
_LOAD, _LOAD_HALF, _TO_X, _ADD_X, _MULTIPLY, _SHIFT_RIGHT = 0x20, 0x28, 0x07, 0x0C, 0x24, 0x74
_IF_EQUAL, _RETURN, _RETURN_A = 0x15, 0x06, 0x16
# Offsets at which Linux offers what it knows of a packet, and the starts of two headers.
_PROTOCOL, _PACKET_TYPE, _HARDWARE_TYPE = -0x1000, -0x1000 + 4, -0x1000 + 28
_NETWORK_HEADER, _LINK_HEADER = -0x100000, -0x200000
_SCRAMBLE = 0x2545F491
# Where the last word of the source and of the destination address lie.
_ADDRESS_WORDS = {EtherType.IPV4: (12, 16), EtherType.IPV6: (20, 36)}
# Tags that one direction may have and the other lack. Under any other, all frames go to the first worker.
_TAG_BYTES = {
    EtherType.VLAN: 4,
    EtherType.VN_TAG: 6,
    EtherType.CISCO_METADATA: 8,
    EtherType.CISCO_TIMESTAMP: 8,
}

_DLT_ETHERNET, _DLT_RAW = 1, 12
_PCAP_ERROR_BYTES, _NETMASK_UNKNOWN = 256, -1


def _step(code: int, value: int = 0, skip_if_not: int = 0) -> bytes:
    return _INSTRUCTION.pack(code, 0, skip_if_not, value)


def _if_equal(value: int, then: bytes) -> bytes:
    return _step(_IF_EQUAL, value, len(then) // _INSTRUCTION.size) + then


def _hash_addresses(header: int) -> bytes:
    """With an EtherType loaded, and its header at this offset."""
    scrambled = _step(_ADD_X) + _step(_MULTIPLY, _SCRAMBLE) + _step(_SHIFT_RIGHT, 16) + _step(_RETURN_A)
    versions = (
        _if_equal(kind, _step(_LOAD, header + source) + _step(_TO_X) + _step(_LOAD, header + to) + scrambled)
        for kind, (source, to) in _ADDRESS_WORDS.items()
    )
    return b"".join(versions) + _step(_RETURN, 0)


KEEP_NONE = _step(_RETURN, 0)
# The kernel's own hash takes in ports. It would part fragments from their connection, and the two directions
# of VXLAN or GENEVE, whose outer source ports differ.
BY_ADDRESS_PAIR = (
    _step(_LOAD, _PROTOCOL)
    + b"".join(
        _if_equal(
            tag, _step(_LOAD_HALF, _LINK_HEADER + 12 + size) + _hash_addresses(_LINK_HEADER + 14 + size)
        )
        for tag, size in _TAG_BYTES.items()
    )
    + _hash_addresses(_NETWORK_HEADER)
)
# Loopback shows each packet leaving, and again arriving.
_ONCE_ON_LOOPBACK = _step(_LOAD, _HARDWARE_TYPE) + _if_equal(
    ARPHRD_LOOPBACK, _step(_LOAD, _PACKET_TYPE) + _if_equal(socket.PACKET_OUTGOING, KEEP_NONE)
)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_uint), ("instructions", ctypes.c_void_p))


def attach(sock: socket.socket, level: int, option: int, program: bytes) -> None:
    held = ctypes.create_string_buffer(program)
    length = len(program) // _INSTRUCTION.size
    sock.setsockopt(level, option, struct.pack("HP", length, ctypes.addressof(held)))


def keeping(expression: str | None, *, ethernet: bool, on: str | None = None) -> bytes:
    """The program for a filter in tcpdump's language. Without `ethernet`, packets start at their IP header.

    Name the interface if it is up: only then does libpcap look for VLAN tags where the kernel moves them.
    """
    if not expression:
        return _ONCE_ON_LOOPBACK + _step(_RETURN, _WHOLE_PACKET)
    pcap, program = _libpcap(), _Program()
    if ethernet and on:
        problem = ctypes.create_string_buffer(_PCAP_ERROR_BYTES)
        if not (address := pcap.pcap_open_live(on.encode(), _WHOLE_PACKET, 0, 1, problem)):
            raise OSError(problem.value.decode(errors="replace"))
    else:
        address = pcap.pcap_open_dead(_DLT_ETHERNET if ethernet else _DLT_RAW, _WHOLE_PACKET)
    handle = ctypes.c_void_p(address)
    try:
        text = expression.encode(errors="replace")
        if pcap.pcap_compile(handle, ctypes.byref(program), text, 1, _NETMASK_UNKNOWN):
            reason = pcap.pcap_geterr(handle).decode(errors="replace")
            raise InputError(f"cannot use the filter {expression!r}: {reason}")
        return _ONCE_ON_LOOPBACK + ctypes.string_at(program.instructions, program.length * _INSTRUCTION.size)
    finally:
        pcap.pcap_freecode(ctypes.byref(program))
        pcap.pcap_close(handle)


@cache
def _libpcap() -> ctypes.CDLL:
    if not (name := find_library("pcap")):
        raise InputError("a capture filter needs libpcap; on Debian or Ubuntu, `apt install libpcap0.8`")
    pcap = ctypes.CDLL(name)
    pcap.pcap_open_live.restype = pcap.pcap_open_dead.restype = ctypes.c_void_p
    pcap.pcap_geterr.restype = ctypes.c_char_p
    return pcap
