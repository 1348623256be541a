"""Packet sockets on one interface, each with a ring, that share its packets between them."""

import fcntl
import socket
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Literal

from dohwatch_common.errors import InputError
from dohwatch_flows.live import bpf

ANY = "any"
BLOCK_BYTES = 1 << 18  # holds the largest frame that receive offload makes
RETIRE_MS = 50  # after which the kernel hands over a block that is not full
VLAN_TAG_BYTES = 4

LinkState = Literal["up", "down", "missing"]

# From linux/if_packet.h, linux/sockios.h and linux/if.h.
_SOL_PACKET, _SO_ATTACH_FILTER, _ETH_P_ALL = 263, 26, 3
_ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _RESERVE, _FANOUT, _FANOUT_DATA = 1, 5, 6, 10, 12, 18, 22
_TPACKET_V3, _PROMISCUOUS, _FANOUT_CBPF, _FANOUT_UNIQUE_ID = 2, 1, 6, 0x2000
_GET_FLAGS, _GET_HARDWARE, _UP_AND_RUNNING, _ARPHRD_ETHER = 0x8913, 0x8927, 0x41, 1

_HOW_TO_GRANT = (
    "capturing needs the capability CAP_NET_RAW. Grant it with `AmbientCapabilities=CAP_NET_RAW` in a "
    "systemd unit, `--cap-add NET_RAW` for a container, or in a shell: `sudo setpriv --reuid $(id -u) "
    "--regid $(id -g) --init-groups --inh-caps +net_raw --ambient-caps +net_raw $(which dohwatch) ...`"
)


@dataclass(frozen=True)
class CaptureSettings:
    interfaces: tuple[str, ...]
    workers: int
    buffer_bytes: int  # of each ring: there is one for each interface and worker
    promiscuous: bool
    filter: str | None


def check(settings: CaptureSettings) -> None:
    """Refuse at once what could never work. An interface that is only down may come up."""
    if ANY in settings.interfaces and len(settings.interfaces) > 1:
        raise InputError(f"{ANY!r} already covers every interface; give it alone")
    for name in settings.interfaces:
        if link_state(name) == "missing":
            known = ", ".join([*(each for _, each in socket.if_nameindex()), ANY])
            raise InputError(f"there is no interface {name!r}; choose from {known}")
        bpf.keeping(settings.filter, ethernet=_is_ethernet(name))
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()
    except PermissionError:
        raise InputError(_HOW_TO_GRANT) from None


def link_state(name: str) -> LinkState:
    if name == ANY:
        return "up"
    try:
        socket.if_nametoindex(name)  # the request below would cut a long name short
        return "up" if _ask(name, _GET_FLAGS) & _UP_AND_RUNNING == _UP_AND_RUNNING else "down"
    except OSError:
        return "missing"


class Sockets:
    """One for each worker. They outlast the link going down, but not the interface being removed."""

    def __init__(self, name: str, settings: CaptureSettings) -> None:
        self._name = name
        ethernet = _is_ethernet(name)
        keep = bpf.keeping(settings.filter, ethernet=ethernet, on=name)
        kind = socket.SOCK_RAW if ethernet else socket.SOCK_DGRAM
        with ExitStack() as stack:
            opening = partial(socket.socket, socket.AF_PACKET, kind, socket.htons(_ETH_P_ALL))
            self.each = [stack.enter_context(opening()) for _ in range(settings.workers)]
            for sock in self.each:
                # Until they have all joined, each would get every packet.
                bpf.attach(sock, socket.SOL_SOCKET, _SO_ATTACH_FILTER, bpf.KEEP_NONE)
                _add_ring(sock, settings.buffer_bytes)
                if name != ANY:
                    sock.bind((name, _ETH_P_ALL))
            if settings.workers > 1:
                _fan_out(self.each)
            if settings.promiscuous and name != ANY:
                request = struct.pack("iH10x", socket.if_nametoindex(name), _PROMISCUOUS)
                self.each[0].setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, request)
            for sock in self.each:
                bpf.attach(sock, socket.SOL_SOCKET, _SO_ATTACH_FILTER, keep)
            self.close = stack.pop_all().close

    @property
    def bound(self) -> bool:
        """False once the interface is gone, even if another has taken its name."""
        try:
            # The socket gives the interface's first name, and the user may have given another.
            return self._name == ANY or (
                self.each[0].getsockname()[0] == socket.if_indextoname(socket.if_nametoindex(self._name))
            )
        except OSError:
            return False

    def counts(self) -> tuple[int, int]:
        """Since the last call: the packets that passed the filter, and those of them that found no room."""
        counts = [struct.unpack("II4x", sock.getsockopt(_SOL_PACKET, _STATISTICS, 12)) for sock in self.each]
        return sum(packets for packets, _ in counts), sum(dropped for _, dropped in counts)


def _ask(name: str, request: int) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        answer = fcntl.ioctl(sock, request, struct.pack("16s24x", name.encode()))
    return int(struct.unpack_from("H", answer, 16)[0])


def _is_ethernet(name: str) -> bool:
    return name != ANY and _ask(name, _GET_HARDWARE) in (_ARPHRD_ETHER, bpf.ARPHRD_LOOPBACK)


def _add_ring(sock: socket.socket, size: int) -> None:
    blocks = size // BLOCK_BYTES
    sock.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
    sock.setsockopt(_SOL_PACKET, _RESERVE, VLAN_TAG_BYTES)
    layout = struct.pack("5I8x", BLOCK_BYTES, blocks, BLOCK_BYTES, blocks, RETIRE_MS)
    sock.setsockopt(_SOL_PACKET, _RX_RING, layout)


def _fan_out(socks: list[socket.socket]) -> None:
    """Members count in the order of joining, so an address pair has the same worker on every interface."""
    first, *others = socks
    first.setsockopt(_SOL_PACKET, _FANOUT, (_FANOUT_CBPF | _FANOUT_UNIQUE_ID) << 16)
    group = first.getsockopt(_SOL_PACKET, _FANOUT) & 0xFFFF
    bpf.attach(first, _SOL_PACKET, _FANOUT_DATA, bpf.BY_ADDRESS_PAIR)
    for sock in others:
        sock.setsockopt(_SOL_PACKET, _FANOUT, _FANOUT_CBPF << 16 | group)
