"""The flow meter's CPU time and memory, on hostile captures at two sizes and on any captures given.

usage: python -m loadtest.meter [CAPTURE...]
"""

import io
import resource
import struct
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from dohwatch_common.streams import Source
from dohwatch_flows.dohlyzer.csv_text import csv_rows
from dohwatch_flows.dohlyzer.meter import DohlyzerMeter
from dohwatch_flows.meter import Meter

FLOOD, ENDLESS = "one-packet flows", "one endless flow"
NAMES, NAMES_AND_CLIENTS = "new DNS names", "new DNS names and clients"
PACKET_COUNTS = (1_000_000, 10_000_000)
CHUNK_PACKETS = 5000
RAW_IP = 101
PCAP_HEADER = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, RAW_IP)
RECORD = b"\x17\x03\x03\0\x20" + bytes(32)
IP = struct.pack("!BxH4xBBxx4x4B", 0x45, 40 + len(RECORD), 64, 6, 192, 0, 2, 1)
FRAME = IP + struct.pack("!HH8xBB6x", 50000, 443, 5 << 4, 0x10) + RECORD
# The fields that change, within a pcap record of that frame.
FIELDS = np.dtype(
    {
        "names": ["seconds", "microseconds", "source", "sequence"],
        "formats": ["<u4", "<u4", ">u4", ">u4"],
        "offsets": [0, 4, 16 + 12, 16 + 24],
        "itemsize": 16 + len(FRAME),
    }
)
QUERY = struct.pack("!6HB40xB3x", 1, 0x100, 1, 0, 0, 0, 40, 3) + b"\3com\0\0\x10\0\1"


def queries(shape: str, packets: int) -> Iterator[bytes]:
    """A pcap of TXT queries, 10 µs apart, each for 40 random letters under a domain of three."""
    yield PCAP_HEADER
    ip = struct.pack("!BxH4xBBxx8B", 0x45, 28 + len(QUERY), 64, 17, 10, 0, 0, 1, 192, 0, 2, 1)
    frame = ip + struct.pack("!3H2x", 50000, 53, 8 + len(QUERY)) + QUERY
    records = np.tile(
        np.frombuffer(struct.pack("<8xII", len(frame), len(frame)) + frame, np.uint8), (CHUNK_PACKETS, 1)
    )
    chance, name_at = np.random.default_rng(0), 16 + 28 + 13
    for first in range(0, packets, CHUNK_PACKETS):
        numbers = np.arange(first, first + CHUNK_PACKETS)
        records[:, :8].view("<u4")[:] = np.transpose(np.divmod(10 * numbers, 10**6))
        if shape == NAMES_AND_CLIENTS:
            records[:, 16 + 12 : 16 + 16].view(">u4")[:, 0] = numbers
        for label in (records[:, name_at : name_at + 40], records[:, name_at + 41 : name_at + 44]):
            label[:] = chance.integers(ord("a"), ord("z") + 1, label.shape, np.uint8)
        yield records.tobytes()


def chunks(shape: str, packets: int) -> Iterator[bytes]:
    """A pcap of one TLS record a packet, 10 µs apart."""
    yield PCAP_HEADER
    chunk = bytearray((struct.pack("<8xII", len(FRAME), len(FRAME)) + FRAME) * CHUNK_PACKETS)
    fields = np.frombuffer(chunk, FIELDS)
    for first in range(0, packets, CHUNK_PACKETS):
        numbers = np.arange(first, first + CHUNK_PACKETS)
        fields["seconds"], fields["microseconds"] = np.divmod(10 * numbers, 10**6)
        fields["source" if shape == FLOOD else "sequence"] = numbers * len(RECORD)
        yield bytes(chunk)


class Generated(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._part = parts, io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if count := self._part.readinto(buffer):
            return count
        self._part = io.BytesIO(next(self._parts, b""))
        return self._part.readinto(buffer)


def measure(name: str, packets: int | None, dohlyzer: bool) -> str:
    """One line of the table. It runs in a process of its own, start-up included."""
    generate = queries if name in (NAMES, NAMES_AND_CLIENTS) else chunks
    source: Source | Any = name if packets is None else Generated(generate(name, packets))
    if dohlyzer:
        legacy = DohlyzerMeter()
        for step in (legacy.read(source), legacy.finish()):
            for statistics in step:
                csv_rows(statistics)
        packets, remark = legacy.packets, "; ".join(legacy.notices)
    else:
        meter = Meter()
        slices = sum(len(batch) for step in (meter.read(source), meter.finish()) for batch in step)
        packets, remark = meter.coverage.packets, f"{slices:,} slices, {meter.coverage.evictions:,} evictions"
    seconds, peak_mib = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    label = f"{name}{' (DoHLyzer CSV)' if dohlyzer else ''}"
    return f"{label:36}{packets:>12,}{seconds:>8.2f}{packets / seconds:>12,.0f}{peak_mib:>6}  {remark}"


def main(captures: list[str]) -> None:
    Meter(), DohlyzerMeter()  # any compiling happens here, untimed
    cases = [(name, None) for name in captures]
    print(f"{'':36}{'packets':>12}{'CPU s':>8}{'packets/s':>12}{'MiB':>6}")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for dohlyzer in (False, True):
            shapes = (FLOOD, ENDLESS) if dohlyzer else (FLOOD, ENDLESS, NAMES, NAMES_AND_CLIENTS)
            for name, packets in [*cases, *((shape, n) for shape in shapes for n in PACKET_COUNTS)]:
                print(fresh.submit(measure, name, packets, dohlyzer).result(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
