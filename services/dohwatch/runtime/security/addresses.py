"""Host names and addresses, and which of them stay on this machine."""

import re
from contextlib import suppress
from ipaddress import ip_address

from dohwatch_common.errors import InputError

LOOPBACK = "127.0.0.1"
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = re.compile(rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*\.?")


def checked_host(text: str) -> str:
    """An IP address or a DNS name, in one spelling."""
    if "%" not in text:  # an IPv6 zone may hold any text, and means nothing to another machine
        with suppress(ValueError):
            return str(ip_address(text.strip("[]")))
    if not _NAME.fullmatch(text.lower()):
        raise InputError(f"{text!r} is neither a host name nor an IP address")
    return text.lower()


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts: any other may resolve elsewhere tomorrow."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
