"""Ways to carry packets and to store them, none of which loses anything.

`WRAPS` and `UNKNOWN_WRAPS` give, by name, a link type and a function from an IP packet to its frame.
`CARRIERS`, `LAYOUTS` and `ENCODINGS` work on lists of Ethernet `Frame`s or `Packet`s; `saved` combines them.
"""

import gzip
import struct
import zlib
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import groupby

import lz4.frame

from tests.flows.wire import MACS, UDP, Frame, ethernet, ethertype_of, ip_packet, pcap, pcapng, tagged, udp

DAY_US = 86_400 * 10**6
SNAP = b"\xaa\xaa\x03\0\0\0"
RADIOTAP = b"\0\0\x08\0\0\0\0\0"


def outer(protocol, payload):
    return ethernet(ip_packet("198.51.100.1", "198.51.100.2", protocol, payload))


def outer_udp(port, payload):
    return outer(UDP, udp(40000, port, payload))


def ppp(ip):
    return (b"\0\x21" if ip[0] >> 4 == 4 else b"\0\x57") + ip


def wifi(ip):
    return b"\x88\x01" + bytes(24) + SNAP + ethertype_of(ip) + ip


def gtp(ip):
    return outer_udp(2152, b"\x34\xff\0\0\0\0\0\x07\0\0\0\x85" + b"\x01\x10\x01\0" + ip)


def with_extensions(ip):
    """Hop-by-hop and destination options in IPv6, and options in IPv4."""
    if ip[0] >> 4 == 4:
        return ethernet(b"\x46\0" + (len(ip) + 4).to_bytes(2) + ip[4:20] + b"\x01" * 4 + ip[20:])
    extensions = b"\x3c\0" + bytes(6) + ip[6:7] + b"\x01" + bytes(14)
    return ethernet(ip[:4] + (len(ip) - 16).to_bytes(2) + b"\0" + ip[7:40] + extensions + ip[40:])


def without_length(ip):
    at = 2 if ip[0] >> 4 == 4 else 4
    return ethernet(ip[:at] + b"\0\0" + ip[at + 2 :])


WRAPS = {
    "Ethernet with a trailer": (1, lambda ip: ethernet(ip) + b"\x17\x03\x03\0\x01\0"),
    "extension headers": (1, with_extensions),
    "offloaded, with no length": (1, without_length),
    "null": (0, lambda ip: b"\x1e\0\0\0" + ip),
    "loop": (108, lambda ip: b"\0\0\0\x02" + ip),
    "raw": (101, lambda ip: ip),
    "cooked": (113, lambda ip: bytes(14) + ethertype_of(ip) + ip),
    "cooked v2": (276, lambda ip: ethertype_of(ip) + bytes(18) + ip),
    "PPP": (9, lambda ip: b"\xff\x03" + ppp(ip)),
    "PPP, compressed": (9, lambda ip: ppp(ip)[1:]),
    "Cisco HDLC": (104, lambda ip: b"\x0f\0" + ethertype_of(ip) + ip),
    "Cisco HDLC as serial PPP": (50, lambda ip: b"\x0f\0" + ethertype_of(ip) + ip),
    "serial PPP": (50, lambda ip: b"\xff\x03" + ppp(ip)),
    "cooked radiotap": (113, lambda ip: b"\0\0\x03\x23" + bytes(12) + RADIOTAP + wifi(ip)),
    "cooked v2 radiotap": (276, lambda ip: bytes(8) + b"\x03\x23" + bytes(10) + RADIOTAP + wifi(ip)),
    "PPI, wireless": (192, lambda ip: b"\0\0\x08\0\x69\0\0\0" + wifi(ip)),
    "pflog": (117, lambda ip: b"\x3d\x02" + bytes(62) + ip),
    "NFLOG": (239, lambda ip: b"\x02\0\0\0\x05\0\x0a\0a\0\0\0" + struct.pack("<HH", len(ip) + 4, 9) + ip),
    "802.11": (105, wifi),
    "radiotap, padded": (127, lambda ip: RADIOTAP + wifi(ip)[:26] + b"\0\0" + wifi(ip)[26:]),
    "PPI": (192, lambda ip: b"\0\0\x08\0\x01\0\0\0" + ethernet(ip)),
    "QinQ": (1, tagged(100, 7)),
    "SNAP": (1, lambda ip: MACS + b"\x05\x00" + SNAP + ethertype_of(ip) + ip),
    "VN-Tag": (1, lambda ip: MACS + b"\x89\x26" + bytes(4) + ethertype_of(ip) + ip),
    "Cisco metadata": (1, lambda ip: MACS + b"\x89\x09" + bytes(6) + ethertype_of(ip) + ip),
    "PPPoE": (1, lambda ip: MACS + b"\x88\x64\x11\0\0\x07\0\0" + ppp(ip)),
    "MPLS": (1, lambda ip: MACS + b"\x88\x47\0\x10\0\x40\0\x20\x01\x40" + ip),
    "pseudowire": (1, lambda ip: MACS + b"\x88\x47\0\x20\x01\x40" + bytes(4) + ethernet(ip)),
    "IP in IP": (1, lambda ip: outer(4 if ip[0] >> 4 == 4 else 41, ip)),
    "GRE": (1, lambda ip: outer(47, b"\xb0\0" + ethertype_of(ip) + bytes(12) + ip)),
    "ERSPAN I": (1, lambda ip: outer(47, b"\0\0\x88\xbe" + ethernet(ip))),
    "ERSPAN II": (1, lambda ip: outer(47, b"\x10\0\x88\xbe" + bytes(12) + ethernet(ip))),
    "ERSPAN III": (1, lambda ip: outer(47, b"\0\0\x22\xeb" + bytes(11) + b"\x01" + bytes(8) + ethernet(ip))),
    "ERSPAN III, bare IP": (1, lambda ip: outer(47, b"\0\0\x22\xeb" + bytes(10) + b"\x08\0" + ip)),
    "VXLAN": (1, lambda ip: outer_udp(4789, b"\x08\0\0\0\0\0\x07\0" + ethernet(ip))),
    "VXLAN-GPE": (1, lambda ip: outer_udp(4790, b"\x0c\0\0\x01\0\0\x07\0" + ip)),
    "GENEVE": (1, lambda ip: outer_udp(6081, b"\x01\0\x65\x58\0\0\x07\0" + bytes(4) + ethernet(ip))),
    "GTP-U": (1, gtp),
}


def wrapped(packets, wrap):
    return [replace(packet, wrap=wrap) for packet in packets]


def checksummed(ip):
    if ip[0] >> 4 != 4:
        return ip
    total = int.from_bytes(ip[:10] + ip[12 : (ip[0] & 0xF) * 4]) % 0xFFFF
    return ip[:10] + (0xFFFF - total).to_bytes(2) + ip[12:]


def ends_of(ip):
    """The sender's and the receiver's address, each with its port if TCP or UDP follows the IP header."""
    at, size, ports = (12, 4, (ip[0] & 0xF) * 4) if ip[0] >> 4 == 4 else (8, 16, 40)
    return ip[at : at + size] + ip[ports : ports + 2], ip[at + size : at + 2 * size] + ip[
        ports + 2 : ports + 4
    ]


def goes_up(ip):
    """True for one direction of each flow."""
    sender, receiver = ends_of(ip)
    return sender < receiver


def tzsp(ip):
    return outer_udp(37008, b"\x01\0\0\x01\x01" + ethernet(checksummed(ip)))


def capwap(ip):
    """Access points add the signal's strength on the way up, so the two directions' headers differ."""
    ends, ports = ("198.51.100.1", "198.51.100.2"), (50000, 5247)
    header = b"\0\x20\x03\x20" + bytes(4) + b"\x04\xc4\x20\x01\x18\0\0\0"
    if not goes_up(ip):
        ends, ports, header = ends[::-1], ports[::-1], b"\0\x10\x03\0" + bytes(4)
    return ethernet(ip_packet(*ends, UDP, udp(*ports, header + wifi(checksummed(ip)))))


def pktap(ip):
    """As macOS captures it: the network card has yet to fill in the checksums of what the host sends."""
    header = struct.pack("<3I24s5I20s32x", 108, 1, 1, b"en0", 2, 2, 14, 0, 400, b"client")
    unfinished = ip[:10] + b"\0\0" + ip[12:] if ip[0] >> 4 == 4 and goes_up(ip) else checksummed(ip)
    return header + ethernet(unfinished)


def amsdu(*ips):
    subframes = [MACS + (len(ip) + 8).to_bytes(2) + SNAP + ethertype_of(ip) + checksummed(ip) for ip in ips]
    padded = b"".join(each + bytes(-len(each) % 4) for each in subframes[:-1]) + subframes[-1]
    return RADIOTAP + b"\x88\x01" + bytes(22) + b"\x80\0" + padded


def switch_tag(ip):
    """MediaTek's, which lies where the EtherType should be, and holds the switch's port."""
    return MACS + bytes([0, 1 + goes_up(ip), 0, 0]) + ethertype_of(ip) + checksummed(ip)


def timestamp_tag(ip):
    tag = b"\x89\x88" + bytes(6) if goes_up(ip) else b""
    return outer(47, b"\x10\0\x88\xbe" + bytes(12) + MACS + tag + ethertype_of(ip) + ip)


def spread_over_ports(ip):
    """A made-up tunnel with a source port for each packet, a header of two sizes, and a trailer."""
    noise = zlib.crc32(ip)
    header = b"\x02" + noise.to_bytes(4) * (2 + len(ip) % 2)
    return outer(UDP, udp(49152 + noise % 16384, 7777, header + checksummed(ip) + bytes(12)))


WRAPS["ERSPAN, timestamp tags one way"] = (1, timestamp_tag)
# No decoder knows these, so a few packets must agree before any is read.
UNKNOWN_WRAPS = {
    "TZSP": (1, tzsp),
    "CAPWAP": (1, capwap),
    "PKTAP": (258, pktap),
    "pktmon's Wi-Fi": (
        1,
        lambda ip: b"\x08\x01\0\0" + MACS + MACS[:6] + b"\0\0" + wifi(checksummed(ip))[26:],
    ),
    "switch tag": (1, switch_tag),
    "A-MSDU of one": (127, amsdu),
    "L2TP": (1, lambda ip: outer_udp(1701, b"\0\x02\0\x07\0\x09\xff\x03" + ppp(checksummed(ip)))),
    "Aruba's GRE": (1, lambda ip: outer(47, b"\0\0\x82\0" + wifi(checksummed(ip)))),
    "EtherIP": (1, lambda ip: outer(97, b"\x30\0" + ethernet(checksummed(ip)))),
    "a made-up EtherType": (1, lambda ip: MACS + b"\x88\xb5" + bytes(range(37)) + checksummed(ip)),
    "a made-up link type": (147, lambda ip: bytes(range(201)) + checksummed(ip)),
    "a made-up tunnel": (1, spread_over_ports),
    "CAPWAP in TZSP": (1, lambda ip: tzsp(capwap(ip)[14:])),
}


def ip_of(frame):
    return frame.data[14:]


def rewrapped(frames, wrap):
    return [Frame(frame.ts_us, wrap(ip_of(frame))) for frame in frames]


def aggregated(frames, within_us=1000, most=4):
    """A-MSDUs, each of a few packets that go the same way at about the same time."""
    result = []
    for _, run in groupby(frames, lambda frame: (goes_up(ip_of(frame)), frame.ts_us // within_us)):
        run = list(run)
        for at in range(0, len(run), most):
            result.append(Frame(run[at].ts_us, amsdu(*map(ip_of, run[at : at + most]))))
    return result


# By name: a link type, and a function from frames to frames.
CARRIERS = {
    **{name: (link, partial(rewrapped, wrap=wrap)) for name, (link, wrap) in (WRAPS | UNKNOWN_WRAPS).items()},
    "A-MSDU": (127, aggregated),
}


def split(frames, name_of):
    """By file name, which is a function of a frame's number and the frame."""
    files = defaultdict(list)
    for number, frame in enumerate(frames):
        files[name_of(number, frame)].append(frame)
    return dict(files)


def rotated(frames, parts=3, name="ring.pcap{}"):
    return split(frames, lambda number, _: name.format(number * parts // len(frames)))


def halves(frames, skew_us=0, names=("east.pcap", "west.pcap")):
    """As a tap gives them, with the second half's clock ahead by `skew_us`."""
    files = split(frames, lambda _, frame: names[goes_up(ip_of(frame))])
    files[names[1]] = [Frame(frame.ts_us + skew_us, frame.data) for frame in files.get(names[1], [])]
    return files


def rotated_halves(frames, skew_us=0):
    (east, up), (west, down) = halves(frames, skew_us).items()
    return rotated(up, 3, east + "{}") | rotated(down, 4, west + "{}")


def by_thread(frames, threads=3, every_s=3):
    """As Suricata's `pcap-log` writes them in its multi mode. A stray timestamp starts no file."""
    now_us = sorted(frame.ts_us for frame in frames)[len(frames) // 10]  # past any strays

    def name_of(_, frame):
        nonlocal now_us
        now_us = frame.ts_us if 0 < frame.ts_us - now_us < DAY_US else now_us
        thread = 1 + zlib.crc32(b"".join(sorted(ends_of(ip_of(frame))))) % threads
        return f"log.pcap.{thread}.{now_us // 10**6 // every_s * every_s}"

    return split(frames, name_of)


# By name: a function from frames to the frames of each file.
LAYOUTS = {
    "one file": lambda frames: {"capture.pcap": frames},
    "rotated": rotated,
    "halves": halves,
    "rotated halves": rotated_halves,
    "by thread": by_thread,
}


def joined_by_cat(frames, link=1, compress=bytes):
    third = len(frames) // 3
    parts = (
        pcap(frames[:third], link=link),
        pcapng(frames[third : 2 * third], link=link),
        pcap(frames[2 * third :], link=link, order=">", nanoseconds=True),
    )
    return b"".join(map(compress, parts))


# By name: a function from frames and a `link` to a file's bytes.
ENCODINGS = {
    "pcap": pcap,
    "pcapng": pcapng,
    "lz4": lambda frames, link: lz4.frame.compress(pcap(frames, link=link)),
    "cat": joined_by_cat,
    "cat of gzip": partial(joined_by_cat, compress=gzip.compress),
}


def saved(folder, frames, layout=LAYOUTS["one file"], carrier=(1, list), encode=pcap):
    """Returns the folder, with the files in it."""
    link, carry = carrier
    folder.mkdir(exist_ok=True)
    for name, part in layout(frames).items():
        (folder / name).write_bytes(encode(carry(part), link=link))
    return folder
