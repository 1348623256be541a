"""The one place where a service's socket is bound, so that none leaves loopback unprotected."""

import os
import socket

from dohwatch.runtime.security.addresses import LOOPBACK, checked_host, is_loopback, joined
from dohwatch.runtime.security.credentials import Credentials
from dohwatch_common.errors import InputError

NEEDS_CREDENTIALS = "is not on loopback, so it needs --credentials; `dohwatch credentials DIR` makes them"


def listen(host: str, port: int, credentials: Credentials | None) -> socket.socket:
    host = checked_host(host)
    if credentials is None and not is_loopback(host):
        raise InputError(f"--host {host} {NEEDS_CREDENTIALS}")
    try:
        return socket.create_server(
            (LOOPBACK if host == "localhost" else host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::",
        )
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address on this machine"
        raise InputError(f"cannot listen on {joined(host, port)}: {cause}") from None
