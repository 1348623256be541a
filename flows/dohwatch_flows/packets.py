"""Packets as the meter takes them in: a buffer of bytes, and one row for each packet in it."""

from enum import IntEnum

from dohwatch_common.native import Int32, Struct

SECOND_US = 1_000_000


class Link(IntEnum):
    """The link types that can be decoded, numbered as in capture files."""

    NULL = 0
    ETHERNET = 1
    PPP = 9
    RAW_BSD = 12
    RAW_OPENBSD = 14
    PPP_HDLC = 50
    PPPOE = 51
    RAW = 101
    CISCO_HDLC = 104
    WIFI = 105
    LOOP = 108
    LINUX_COOKED = 113
    PFLOG = 117
    RADIOTAP = 127
    PPI = 192
    IPV4 = 228
    IPV6 = 229
    NFLOG = 239
    LINUX_COOKED_V2 = 276


class Packet(Struct):
    ts_us: int  # microseconds since 1970
    start: int  # of the link header, in the buffer
    captured: int
    length: int  # on the wire
    link: Int32
    extra_ns: Int32  # beyond `ts_us`. Only files give it, and it serves only to write the packet out again


PACKET = Packet.dtype
