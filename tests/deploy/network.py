"""Hosts on one bridge, each in a network namespace of its own. They can reach each other and nothing else."""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from harness.processes import wait_for

_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    pid: int
    address: str

    @property
    def enter(self):
        """The start of a command that runs here."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def run(self, *command, stdin=None):
        done = subprocess.run(
            [*self.enter, *command], input=stdin, text=True, check=True, stdout=subprocess.PIPE
        )
        return done.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", stdin="\n".join(commands))

    def send(self, packets):
        with self.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
            link.bind(("eth0", 0))
            for packet in packets:
                link.send(packet.data)

    @contextmanager
    def entered(self):
        """Sockets that this thread makes inside the block belong to this host."""
        with (
            Path("/proc/thread-self/ns/net").open() as before,
            Path(f"/proc/{self.pid}/ns/net").open() as own,
        ):
            _switch(own)
            try:
                yield
            finally:
                _switch(before)


class Network(ExitStack):
    def __init__(self):
        if os.geteuid() != 0 or not shutil.which("ip"):
            pytest.skip("making hosts needs root and iproute2")
        super().__init__()
        self._numbers = count(2)
        self._switch = self.isolated()
        self._switch.ip("link add name switch up type bridge")

    def isolated(self, address="127.0.0.1"):
        """A host with only its loopback. It lasts until its input closes, so it cannot outlive the tests."""
        holder = self.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        ours = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != ours, "a namespace")
        host = Host(holder.pid, address)
        host.ip("link set lo up")
        return host

    def host(self):
        number = next(self._numbers)
        host = self.isolated(f"10.77.0.{number}")
        self._switch.ip(
            f"link add name port{number} up master switch type veth peer name eth0 netns {host.pid}"
        )
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def mirror(self, sensor, interface):
        """Gives `sensor` a link without an address, and returns the host at its other end, on eth0."""
        sender = self.isolated()
        sender.ip(
            f"link add name eth0 up mtu 65535 type veth peer name {interface} mtu 65535 netns {sensor.pid}"
        )
        sensor.ip(f"link set {interface} up")
        return sender


def _switch(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
