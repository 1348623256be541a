"""Inputs of any size, made of the real traffic in the repository: the demo capture and the lab's flows."""

import gzip
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import IO, Any

import lz4.frame
import numpy as np
import zstandard

from dohwatch.monitor.store import StateFile
from dohwatch_flows.capture.reader import read_packets
from dohwatch_flows.packets import SECOND_US, Link
from harness.processes import ROOT
from loadtest import short_connections
from loadtest.everything import plain_dns
from loadtest.findings import store_findings

Maker = Callable[[Path, int], int]
"""Writes about so many packets, connections, lines or findings to a file, and returns how many exactly."""

# The demo's connections, by their clients' ports.
_DOH, _TUNNEL, _ONE_QUERY, _QUIC = (32910, 32932), (37122,), (32926, 32948), (37072,)
_DEMO_CLIENTS = bytes([192, 0, 2])
_FIRST_CLIENT = 0x0A000000
_SERVERS = 200  # copies of each of the demo's


def _outer_ip(protocol: int) -> bytes:
    """With no length, as offload leaves it, so that one header fits every packet."""
    return struct.pack("!Bx2x4xBBxx4B4B", 0x45, 64, protocol, 198, 51, 100, 1, 198, 51, 100, 2)


_MACS = bytes.fromhex("020000000002020000000001")
_WRAPPING = b"".join(
    [
        _MACS + bytes.fromhex("88a80064 81000007 8847 00100040 00200140"),  # QinQ, and two MPLS labels
        _outer_ip(47) + bytes.fromhex("100088be") + bytes(12),  # ERSPAN II
        _MACS + b"\x08\0" + _outer_ip(17) + bytes.fromhex("9c4012b500000000 0800000000000700"),  # VXLAN
        _MACS + b"\x08\0" + _outer_ip(17) + bytes.fromhex("9c40086800000000 30ff000000000007"),  # GTP-U
    ]
)
_TZSP = _MACS + b"\x08\0" + _outer_ip(17) + bytes.fromhex("9c40909000000000 0100000101") + _MACS + b"\x08\0"


@dataclass(frozen=True)
class Copies:
    """A capture of the demo's connections, over and over, from ever new clients."""

    ports: tuple[int, ...] = ()  # of the connections to take; by default all
    at_once: int = 500  # copies whose packets interleave
    wrapping: bytes = b""
    from_client: bool | None = None  # to keep one direction only
    opened: Callable[[Path, str], IO[Any] | gzip.GzipFile] = open

    def __call__(self, path: Path, packets: int) -> int:
        ports = self.ports if packets > 1 else self.ports[:1] or _TUNNEL
        template = [(ts_us, ip) for ts_us, ip in _demo() if not ports or {*_ports(ip)} & {*ports}]
        copies, span_us = max(packets // len(template), 1), template[-1][0] - template[0][0]
        if self.from_client is not None:
            template = [each for each in template if (each[1][12:15] == _DEMO_CLIENTS) == self.from_client]
        link = Link.ETHERNET if self.wrapping else Link.RAW
        with self.opened(path, "wb") as file:
            file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, link))
            for turn, first in enumerate(range(0, copies, self.at_once)):
                numbers = np.arange(first, min(first + self.at_once, copies))
                file.write(b"".join(self._copied(ts + turn * span_us, ip, numbers) for ts, ip in template))
        return copies * len(template)

    def _copied(self, ts_us: int, ip: bytes, numbers: np.ndarray[Any, Any]) -> bytes:
        size = len(self.wrapping) + len(ip)
        before = struct.pack("<4I", *divmod(ts_us, SECOND_US), size, size) + self.wrapping
        records = np.frombuffer(bytearray(before + ip) * len(numbers), np.uint8).reshape(len(numbers), -1)
        client, server = (12, 16) if ip[12:15] == _DEMO_CLIENTS else (16, 12)
        addresses = _FIRST_CLIENT + (numbers << 3 | ip[client + 3] & 7)
        records[:, len(before) + client :][:, :4] = addresses.astype(">u4").view(np.uint8).reshape(-1, 4)
        records[:, len(before) + server + 2] = numbers % _SERVERS
        _set_checksums(records[:, len(before) :][:, :20])
        return records.tobytes()


def _set_checksums(headers: np.ndarray[Any, Any]) -> None:
    """Of IPv4 headers. A packet in an unknown wrapper is recognised by its checksum."""
    headers[:, 10:12] = 0
    checksums = 0xFFFF - (headers.copy().view(">u2").sum(1) - 1) % 0xFFFF - 1
    headers[:, 10:12] = checksums.astype(">u2").view(np.uint8).reshape(-1, 2)


def _halves(folder: Path, packets: int) -> int:
    """A file for each direction, as a tap gives them."""
    folder.mkdir()
    return sum(Copies(from_client=up)(folder / name, packets) for name, up in (("up", True), ("down", False)))


def _stored(folder: Path, findings: int) -> int:
    folder.mkdir()
    file = StateFile(folder)
    file.create()
    store_findings(file, range(findings))
    return findings


def _blank_lines(path: Path, count: int) -> int:
    """Around one flow."""
    _lab_lines("flows.jsonl.gz", 0, path, 1)
    path.write_bytes(gzip.compress(b"\n" * (count // 2) + path.read_bytes() + b"\n" * (count // 2), 1))
    return count


@cache
def _demo() -> list[tuple[int, bytes]]:
    with (files("dohwatch") / "demo.pcap.gz").open("rb") as file:
        return [
            (ts_us, buffer[start : start + captured].tobytes())
            for buffer, packets in read_packets(file, [])
            for ts_us, start, captured, *_ in packets.tolist()
        ]


def _ports(ip: bytes) -> tuple[int, ...]:
    return struct.unpack_from("!HH", ip, 20)


def _zstd(path: Path, mode: str) -> IO[Any]:
    # A window too short to reach the previous copy, since real ciphertext does not repeat.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=16)
    file: IO[Any] = zstandard.open(path, mode, zstandard.ZstdCompressor(compression_params=parameters))
    return file


def _lab_lines(name: str, header_lines: int, path: Path, count: int) -> int:
    lines = gzip.decompress((ROOT / "lab" / name).read_bytes()).splitlines(keepends=True)
    header, rows = lines[:header_lines], lines[header_lines:]
    Random(0).shuffle(rows)
    chosen: Iterator[bytes] = islice(cycle(rows), count)
    path.write_bytes(b"".join([*header, *chosen]))
    return count


MAKERS: dict[str, Maker] = {
    "mixed": Copies(),
    "QUIC only": Copies(_QUIC),
    "tiny flows": Copies(_ONE_QUERY),
    "all DoH": Copies(_DOH + _TUNNEL),
    "six wrappers": Copies(wrapping=_WRAPPING),
    "gzip": Copies(at_once=1, opened=lambda path, mode: gzip.GzipFile(path, mode, compresslevel=1)),
    "zstd": Copies(at_once=1, opened=_zstd),
    "lz4": Copies(at_once=1, opened=lz4.frame.open),
    "TZSP": Copies(wrapping=_TZSP),
    "two halves": _halves,
    "plain DNS": plain_dns.lookups,
    "many clients": partial(short_connections.write, "clients"),
    "many servers": partial(short_connections.write, "servers"),
    "findings": _stored,
    "blank lines": _blank_lines,
    "flows": partial(_lab_lines, "flows.jsonl.gz", 0),
    "rows": partial(_lab_lines, "columns.csv.gz", 1),
}
