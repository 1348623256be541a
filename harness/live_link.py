"""A cable in a network namespace of its own, and a fast way to send captured packets down it. Needs root."""

import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dohwatch_common.native import Bytes
from dohwatch_common.streams import Source
from dohwatch_flows.capture.reader import read_packets
from dohwatch_flows.packets import SECOND_US, Link
from harness.processes import Process, metrics, wait_for

WATCHED, FAR_END = "watched", "watched-far"
DEMO = Path(__file__).resolve().parent.parent / "services/dohwatch/demo.pcap.gz"
DEMO_TUNNEL = "192.0.2.13"  # the client of its tunnel

_CLONE_NEWNET = 0x40000000
_BURST = 128
_MACS = "020000000002020000000001"
_ETHERNET_HEADERS = np.frombuffer(bytes.fromhex(f"{_MACS}0800{_MACS}86dd"), np.uint8).reshape(2, -1)
_MESSAGE_WORDS = 8  # of a `struct mmsghdr`, whose third and fourth give its parts

Chunk = tuple[Bytes, NDArray[np.void]]

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add_cable(name: str) -> None:
    """Between `name` and `name-far`. Neither has an address, so neither sends or answers anything."""
    ip(f"link add {name} type veth peer name {name}-far")
    for end in (name, f"{name}-far"):
        ip(f"link set {end} addrgenmode none", f"link set {end} mtu 65535 up")


@contextmanager
def own_network() -> Iterator[None]:
    """The sockets, threads and processes made in the block have only a loopback and the cable."""
    with Path("/proc/thread-self/ns/net").open("rb") as previous:
        _checked(_libc.unshare(_CLONE_NEWNET))
        try:
            ip("link set lo up")
            add_cable(WATCHED)
            yield
        finally:
            _checked(_libc.setns(previous.fileno(), _CLONE_NEWNET))


def chunks_of(capture: Source) -> Iterable[Chunk]:
    return read_packets(capture, [], None, None)


def replay(chunks: Iterable[Chunk], rate: float | None = None, end: str = FAR_END) -> int:
    """Send at so many packets a second, or else at the capture's own pace. Returns how many were sent."""
    sent, first_us, began = 0, None, time.monotonic()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sock:
        sock.bind((end, 0))
        for buffer, packets in chunks:
            first_us = packets["ts_us"][0] if first_us is None else first_us
            due = (
                (sent + np.arange(len(packets))) / rate if rate else (packets["ts_us"] - first_us) / SECOND_US
            )
            parts, messages = _parts(buffer, packets), np.zeros((len(packets), _MESSAGE_WORDS), np.int64)
            messages[:, 2], messages[:, 3] = parts.ctypes.data + parts.strides[0] * np.arange(len(parts)), 2
            done = 0
            while done < len(packets):
                count = min(_BURST if rate else 1, len(packets) - done)
                if (early_s := began + due[done] - time.monotonic()) > 0:
                    time.sleep(early_s)
                first = ctypes.c_void_p(messages.ctypes.data + done * messages.strides[0])
                done += _checked(_libc.sendmmsg(sock.fileno(), first, count, 0))
            sent += done
    return sent


def _parts(buffer: Bytes, packets: NDArray[np.void]) -> NDArray[np.int64]:
    """Two `struct iovec` for each packet: an Ethernet header if it lacks one, and itself."""
    bare = packets["link"] == Link.RAW
    if not (bare | (packets["link"] == Link.ETHERNET)).all():
        raise SystemExit("only captures of Ethernet or raw IP can be replayed")
    size = _ETHERNET_HEADERS.shape[1]
    header = _ETHERNET_HEADERS.ctypes.data + size * (buffer[packets["start"]] >> 4 == 6)
    return np.column_stack([header, size * bare, buffer.ctypes.data + packets["start"], packets["captured"]])


def settled(agent: Process, packets: int) -> dict[str, float]:
    """The agent's metrics, once it has counted so many packets."""

    def counted() -> dict[str, float] | None:
        found = metrics(agent.address)
        return found if found["dohwatch_capture_packets_total"] >= packets else None

    return wait_for(counted, f"{packets:,} packets", 60)
