"""Decodes the `sdns://` stamps in which dnscrypt-proxy and AdGuard describe a server."""

from base64 import b64decode
from io import BytesIO
from typing import NamedTuple

PREFIX = "sdns://"
_PLAIN, _DNSCRYPT, _DOH, _DOT, _DOQ, _ODOH_TARGET = range(6)
_DNSCRYPT_RELAY, _ODOH_RELAY = 0x81, 0x85
_PROPERTIES_BYTES = 8
_MORE = 0x80  # in a hash's length: another hash follows


class Stamp(NamedTuple):
    """Either part may be empty, and either may have a port."""

    address: str
    host: str = ""
    over_http: bool = False


def decode_stamp(text: str) -> Stamp:
    """Raises ValueError, with the cause."""
    encoded = text[len(PREFIX) :].rstrip("=")
    try:
        data = BytesIO(b64decode(encoded + "=" * (-len(encoded) % 4), "-_", validate=True))
    except ValueError:
        raise ValueError("it is not base64") from None
    kind = _take(data, 1)[0]
    if kind == _DNSCRYPT_RELAY:
        return Stamp(_text(data))
    _take(data, _PROPERTIES_BYTES)
    if kind in (_PLAIN, _DNSCRYPT):  # DNSCrypt's provider name is never a TLS server name
        return Stamp(_text(data))
    if kind == _ODOH_TARGET:
        return Stamp("", _text(data), over_http=True)
    if kind not in (_DOH, _DOT, _DOQ, _ODOH_RELAY):
        raise ValueError(f"its protocol, {kind:#04x}, is unknown")
    address, length = _text(data), _MORE
    while length & _MORE:
        length = _take(data, 1)[0]
        _take(data, length & ~_MORE)
    return Stamp(address, _text(data), over_http=kind in (_DOH, _ODOH_RELAY))


def _take(data: BytesIO, count: int) -> bytes:
    if len(taken := data.read(count)) < count:
        raise ValueError("it is cut short")
    return taken


def _text(data: BytesIO) -> str:
    return _take(data, _take(data, 1)[0]).decode(errors="replace")
