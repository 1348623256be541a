"""Two hosts in namespaces of their own, which can reach each other and nothing else."""

import ctypes
import fcntl
import os
import signal
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab.scenario import (
    CLIENT_NETWORK,
    SERVER_NETWORK,
    UPSTREAM_ADDRESS,
    WEB_ADDRESSES,
    WEB_NETWORK,
    Scenario,
)

CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x20000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, CAP_SYS_NICE = 1, 24, 23

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> None:
    if getattr(_libc, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def die_with_parent() -> None:
    _call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)


def forbid_priority() -> None:
    """As root, Chromium would raise its own priority, and starve the links of other runs."""
    _call("prctl", PR_CAPBSET_DROP, CAP_SYS_NICE)


def isolate_children() -> None:
    """Make the next child the first process of a PID namespace: when it ends, so does all it started."""
    _call("unshare", CLONE_NEWPID)


def isolate_files(replacements: dict[str, Path]) -> None:
    """Show this process and its children other files at these paths, leaving the machine's alone."""
    _call("unshare", CLONE_NEWNS)
    _call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    _call("mount", b"proc", b"/proc", b"proc", 0, None)
    for path, replacement in replacements.items():
        _call("mount", bytes(replacement), path.encode(), None, MS_BIND, None)


@dataclass(frozen=True)
class Host:
    namespace: int
    tun: int  # what the host sends is read here, and what is written here it receives

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes made inside the block belong to this host for life."""
        with Path("/proc/thread-self/ns/net").open("rb") as previous:
            _call("setns", self.namespace, CLONE_NEWNET)
            try:
                yield
            finally:
                _call("setns", previous.fileno(), CLONE_NEWNET)


def _become_host(addresses: list[str], peers: list[str], mtu: int) -> Host:
    _call("unshare", CLONE_NEWNET)
    tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH", b"eth0", IFF_TUN | IFF_NO_PI))
    commands = [
        "link set lo up",
        f"link set eth0 mtu {mtu} up",
        *(f"address add {address}/32 dev eth0" for address in addresses),
        *(f"route add {network}.0/24 dev eth0" for network in peers),
    ]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
    return Host(os.open("/proc/thread-self/ns/net", os.O_RDONLY), tun)


def make_hosts(scenario: Scenario) -> tuple[Host, Host]:
    """The client and the server. The calling process is left on the client."""
    mtu = scenario.link.mtu
    servers, networks = [visit.address for visit in scenario.visits], [SERVER_NETWORK]
    if scenario.whole_host:
        servers, networks = servers + WEB_ADDRESSES, [*networks, WEB_NETWORK]
    server = _become_host(servers, [CLIENT_NETWORK], mtu)
    return _become_host([scenario.client_address, UPSTREAM_ADDRESS], networks, mtu), server
