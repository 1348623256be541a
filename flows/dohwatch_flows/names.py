"""Turning the bytes that the kernels note down into each connection's `Names`."""

import re
from functools import lru_cache
from ipaddress import ip_address

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.quic_hello import HelloReader
from dohwatch_flows.quic_initial import ClientInitials, google_server_name
from dohwatch_flows.slices import Names
from dohwatch_flows.tracking.hello import MAX_NAME_BYTES
from dohwatch_flows.tracking.state import Subject

NO_NAMES = bytes(3)
MAX_ALPN_ENTRIES = 64
MAX_UNFINISHED_HELLOS = 2048
UNPRINTABLE = re.compile(r"[^!-\[\]-~]")
HTTP_CONNECT = re.compile(rb"CONNECT (\S{1,255}) ")
SOCKS4_CONNECT = re.compile(rb"\x04\x01(..)(....)[^\0]*\0(?:([^\0]{1,249})\0)?", re.DOTALL)
SOCKS5_ADDRESS_BYTES = {1: 4, 4: 16}
_NOTE = ("connection", "end", "subject")


class ConnectionNames:
    """The names of the open connections."""

    def __init__(self) -> None:
        self._names: dict[int, bytes] = {}  # packed, which keeps the worst case small
        self._unfinished: dict[int, ClientInitials] = {}
        self._reader = HelloReader()

    def add(self, notes: NDArray[np.void], text: bytes) -> None:
        names, start = self._names, 0
        tls_names, rival = Subject.TLS_NAMES.value, Subject.QUIC_RIVAL.value
        for connection, end, subject in zip(*(notes[field].tolist() for field in _NOTE), strict=True):
            if subject == tls_names:
                names[connection] = text[start:end]
            elif subject == rival and self._starts_over(connection, text[start:end]):
                self._unfinished.pop(connection, None)
                self._add_initial(connection, text[start:end])
            elif connection in self._unfinished or connection not in names:
                self._add_initial(connection, text[start:end])
            start = end

    def of(self, connections: list[int], last: list[bool]) -> list[Names]:
        """The names for some slices. A connection is forgotten with its last one."""
        get, pop = self._names.get, self._names.pop
        return [
            _unpack((pop if ends else get)(each, NO_NAMES))
            for each, ends in zip(connections, last, strict=True)
        ]

    def _starts_over(self, connection: int, datagram: bytes) -> bool:
        """Whether an Initial has keys and a hello of its own, so that the unanswered one was a decoy."""
        frames = ClientInitials().add(datagram)
        return bool(frames) and (connection not in self._unfinished or bool(self._reader.read(frames)[0]))

    def _add_initial(self, connection: int, datagram: bytes) -> None:
        initials = self._unfinished.pop(connection, None) or ClientInitials()
        hello, names = self._reader.read(initials.add(datagram))
        if google_name := google_server_name(hello or datagram)[:MAX_NAME_BYTES]:
            self._names[connection] = bytes([len(google_name), *google_name, 0, 0])
            return
        if hello:
            self._names[connection] = names
        if len(hello) < 4 + int.from_bytes(hello[1:4]):
            self._unfinished[connection] = initials
            if len(self._unfinished) > MAX_UNFINISHED_HELLOS:
                del self._unfinished[next(iter(self._unfinished))]


@lru_cache(maxsize=8192)
def _unpack(packed: bytes) -> Names:
    """The form that `write_names` gives, followed by any request to a proxy."""
    sni, rest = _counted(packed)
    alpn, target, ech = _after_name(rest)
    return Names(printable(sni.lower()) or None, alpn, target, None, ech)


@lru_cache(maxsize=256)  # clients offer the same to every server
def _after_name(packed: bytes) -> tuple[tuple[str, ...], str | None, bool]:
    protocols, rest = _counted(packed)
    ech, request = rest[0] == 1, rest[1:]
    alpn: list[str] = []
    while protocols and protocols[0] < len(protocols) and len(alpn) < MAX_ALPN_ENTRIES:
        protocol, protocols = _counted(protocols)
        alpn.append(printable(protocol))
    return tuple(alpn), _proxy_target(request) if request else None, ech


def _counted(data: bytes) -> tuple[bytes, bytes]:
    """Split off a string that follows its length byte."""
    return data[1 : 1 + data[0]], data[1 + data[0] :]


def printable(raw: bytes) -> str:
    return UNPRINTABLE.sub(_escaped, raw.decode("latin-1"))


def _escaped(found: re.Match[str]) -> str:
    return f"\\x{ord(found[0]):02x}"


def _proxy_target(request: bytes) -> str | None:
    if found := HTTP_CONNECT.match(request):
        return printable(found[1].lower())
    if found := SOCKS4_CONNECT.match(request):
        port, address, name = found.groups()
        return _endpoint(address, name if address.startswith(bytes(3)) else None, port)
    if request[0] != 5:
        return None
    if size := SOCKS5_ADDRESS_BYTES.get(request[3]):
        return _endpoint(request[4 : 4 + size], None, request[4 + size : 6 + size])
    name, rest = _counted(request[4:])
    return _endpoint(b"", name, rest[:2])


def _endpoint(address: bytes, name: bytes | None, port: bytes) -> str | None:
    if len(port) < 2 or not (name or address):
        return None
    host = printable(name.lower()) if name else str(ip_address(address))
    return f"[{host}]:{int.from_bytes(port)}" if ":" in host else f"{host}:{int.from_bytes(port)}"
