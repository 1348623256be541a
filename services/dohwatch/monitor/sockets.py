"""This machine's sockets, and the users and processes that hold them, from Linux's /proc."""

import os
import pwd
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dohwatch.runtime.text import printable
from dohwatch_flows.addresses import IPV4_PREFIX

MAX_NAME_BYTES = 256
UNBOUND = (bytes(16), IPV4_PREFIX + bytes(4))

_TABLES = {"tcp": False, "tcp6": False, "udp": True, "udp6": True}


class Socket(NamedTuple):
    """Addresses are in the meter's form. One that is not connected has the remote port 0."""

    udp: bool
    local_ip: bytes
    local_port: int
    remote_ip: bytes
    remote_port: int
    uid: int
    inode: int


class Process(NamedTuple):
    pid: int
    name: str
    executable: str | None


def open_sockets(out_of_time: Callable[[], bool]) -> Iterator[Socket]:
    """Those of this network namespace. Any user may read them."""
    for table, udp in _TABLES.items():
        with suppress(OSError), Path("/proc/thread-self/net", table).open() as lines:
            next(lines, None)
            for line in lines:
                if out_of_time():
                    return
                _, local, remote, *_, uid, _, inode = line.split()[:10]
                if inode != "0":  # its process has closed it, and the uid is no longer the owner's
                    yield Socket(udp, *_endpoint(local), *_endpoint(remote), int(uid), int(inode))


def processes_holding(inodes: Collection[int], out_of_time: Callable[[], bool]) -> dict[int, Process]:
    """By the socket's inode. Other users' processes are missing unless this one may inspect them."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    found: dict[int, Process] = {}
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal())
    for pid in sorted(pids, reverse=True):  # mostly the newest first: a child, not the parent that forked it
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as files:
            for file in files:
                if not wanted or out_of_time():
                    return found
                if (inode := wanted.pop(_target(file.path) or "", None)) is not None:
                    found[inode] = _process(pid)
    return found


def user_name(uid: int) -> str | None:
    try:
        return _text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return None


def _endpoint(text: str) -> tuple[bytes, int]:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    address, port = text.split(":")
    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
    return IPV4_PREFIX * (len(words) == 1) + struct.pack(f"={len(words)}I", *words), int(port, 16)


def _process(pid: int) -> Process:
    name, executable = Path(f"/proc/{pid}/comm").read_bytes(), _target(f"/proc/{pid}/exe")
    return Process(pid, _text(name.removesuffix(b"\n")), executable and _text(executable))


def _target(link: str) -> str | None:
    try:
        return str(Path(link).readlink())
    except OSError:
        return None


def _text(name: str | bytes) -> str:
    """A process chooses its own name and path, which may hold any bytes."""
    return printable(os.fsencode(name)[:MAX_NAME_BYTES].decode(errors="backslashreplace"))
