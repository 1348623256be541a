"""Which users of this machine may use an agent on loopback, and the key that it makes for the others."""

import logging
import os
import secrets
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dohwatch.runtime.security import roles
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.files import checked_secret, read_secret, write_private
from dohwatch_common.errors import InputError

Endpoint = tuple[str, int]

# From sock_diag(7). Unlike /proc/net/tcp, it finds one socket without listing all of them.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxIHH16s16sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("=xB62xII")  # the state, uid and inode of inet_diag_msg
_ALL_STATES, _NO_COOKIE, _LISTENING = 0xFFFFFFFF, b"\xff" * 8, 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalAccess:
    trusted_users: frozenset[int]
    key: bytes = field(repr=False)  # for any other user
    public: frozenset[str]  # the first segments of the paths that need neither


def local_access(state: Path, credentials: Credentials | None, public: frozenset[str]) -> LocalAccess:
    """Trusts this process's user, root, and whoever started it with sudo."""
    users = {0, os.geteuid()}
    if (sudo := os.environ.get("SUDO_UID", "")).isdecimal():
        users.add(int(sudo))
    path = (credentials.folder if credentials else state) / roles.API_KEY
    key = read_secret(path) if credentials else _kept_key(path)
    log.info("to read findings, other users of this machine need the key in %s", path)
    return LocalAccess(frozenset(users), key.encode(), public)


def _kept_key(path: Path) -> str:
    if path.exists():
        try:
            return checked_secret(path.read_text("utf-8-sig", "replace"), str(path))
        except (OSError, InputError) as error:
            raise InputError(f"{error}; delete that file to get a new key") from None
    key = secrets.token_hex(32)
    try:
        write_private(path, key.encode())
    except OSError as error:  # a full disk must not keep a sensor from starting
        log.warning("cannot write %s: %s; other users have no way to read findings", path, error.strerror)
    return key


def connected_user(client: Endpoint, server: Endpoint) -> int | None:
    """Who owns the client's end of a TCP connection within this machine, or None if Linux does not say."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        ports = (socket.htons(port) for _, port in (client, server))
        addresses = (socket.inet_pton(family, host) for host, _ in (client, server))
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, *ports, *addresses, 0, _NO_COOKIE)
        kernel.send(
            _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request
        )
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)  # the kernel has answered by the time `send` returns
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY:
            state, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
            # A socket that has been closed has no inode, and may show as root's. If it is gone altogether,
            # the kernel describes whatever listens on its port.
            if inode and state != _LISTENING:
                return int(user)
    return None
