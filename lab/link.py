"""The path between the two hosts: it delays, paces, drops and captures their packets."""

import gzip
import lzma
import os
import select
import struct
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from lab.scenario import Link

Packet = tuple[float, bytes]  # a time, and an IP packet

LINKTYPE_RAW = 101
MAX_PACKET = 65535
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, MAX_PACKET, LINKTYPE_RAW)
PCAP_RECORD = struct.Struct("<IIII")


@dataclass
class Direction:
    """One way along the link. Packets keep their order, as they do on most real paths."""

    link: Link
    tap: float  # the share of the delay that comes before the capture point
    rng: Random
    captured: list[Packet] = field(default_factory=list)
    in_flight: deque[Packet] = field(default_factory=deque)
    busy_until: float = 0.0
    last_arrival: float = 0.0

    def send(self, packet: bytes, now: float) -> None:
        self.busy_until = max(self.busy_until, now) + len(packet) * 8 / (self.link.mbit_per_s * 1e6)
        delay = (self.link.rtt_ms / 2 + self.rng.expovariate(1) * self.link.jitter_ms) / 1000
        self.last_arrival = max(self.last_arrival, self.busy_until + delay)
        lost = self.rng.random() < self.link.loss
        if not lost:
            self.in_flight.append((self.last_arrival, packet))
        if not lost or self.rng.random() > self.tap:
            self.captured.append((now + (self.last_arrival - now) * self.tap, packet))


def carry(
    link: Link, client_tun: int, server_tun: int, until: int, rng: Random
) -> tuple[list[Packet], float]:
    """Relay until the descriptor `until` is readable. Gives the capture, and the mean seconds late."""
    up, down = Direction(link, link.tap, rng), Direction(link, 1 - link.tap, rng)
    routes = ((client_tun, up, server_tun), (server_tun, down, client_tun))
    lateness, delivered = 0.0, 0
    while True:
        due = min((way.in_flight[0][0] for way in (up, down) if way.in_flight), default=None)
        wait = None if due is None else max(0.0, due - time.time())
        ready, _, _ = select.select([client_tun, server_tun, until], [], [], wait)
        if until in ready:
            return up.captured + down.captured, lateness / max(delivered, 1)
        now = time.time()
        for source, way, destination in routes:
            with suppress(BlockingIOError):
                while source in ready:
                    packet = os.read(source, MAX_PACKET)
                    if packet[0] >> 4 == 4:  # the kernel's IPv6 router solicitations are no one's traffic
                        way.send(packet, now)
            while way.in_flight and way.in_flight[0][0] <= now:
                arrival, packet = way.in_flight.popleft()
                os.write(destination, packet)
                lateness += now - arrival
                delivered += 1


def write_capture(path: Path, packets: Iterable[Packet]) -> None:
    records = (
        PCAP_RECORD.pack(*divmod(round(seen * 1e6), 1_000_000), len(packet), len(packet)) + packet
        for seen, packet in sorted(packets, key=lambda packet: packet[0])
    )
    content = PCAP_HEADER + b"".join(records)
    if path.suffix == ".gz":
        content = gzip.compress(content, mtime=0)
    elif path.suffix == ".xz":
        content = lzma.compress(content)
    path.write_bytes(content)


def read_capture(path: Path) -> list[Packet]:
    """The packets of an uncompressed file that `write_capture` wrote."""
    content, offset, packets = path.read_bytes(), len(PCAP_HEADER), []
    while offset < len(content):
        seconds, microseconds, length, _ = PCAP_RECORD.unpack_from(content, offset)
        offset += PCAP_RECORD.size + length
        packets.append((seconds + microseconds / 1e6, content[offset - length : offset]))
    return packets
