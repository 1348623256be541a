"""The address that an edge lists in Redis, which is not always the one that it listens on."""

import socket
from contextlib import suppress
from ipaddress import ip_address

from dohwatch.runtime.security.addresses import LOOPBACK, checked_host, is_loopback, joined
from dohwatch.runtime.security.redis import is_local
from dohwatch_common.errors import InputError


def reachable_at(bound: str, given: str | None, redis: str) -> str:
    host, _, port = bound.rpartition(":")
    if given:
        # A bare IPv6 address, as Kubernetes gives a pod's, also ends in a colon and digits.
        has_port = given.count(":") == 1 or "]:" in given
        return given if has_port else joined(checked_host(given), int(port))
    own = ip_address(checked_host(host))
    host = str(own)
    if own.is_unspecified:
        family, host = socket.AF_INET if own.version == 4 else socket.AF_UNSPEC, LOOPBACK
        with suppress(OSError):
            host = str(socket.getaddrinfo(socket.gethostname(), None, family)[0][4][0])
    if is_loopback(host) and not is_local(redis):
        remedy = (
            "this machine's name leads to no other address, so give one with --advertise"
            if own.is_unspecified
            else "give --host or --advertise"
        )
        raise InputError(f"agents on other machines cannot reach this edge at {host}: {remedy}")
    return joined(host, int(port))
