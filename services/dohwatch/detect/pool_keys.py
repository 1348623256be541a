"""The keys under which evidence is pooled. They are bytes, which hash and compare far quicker than tuples.

A server's key is its address followed by `service_key`. A pair's is `client_key` followed by the server's.
These are stored, so their layout is part of the pool's format.
"""

from struct import Struct

_ADDRESS_BYTES = 16
_CLIENT = Struct(f"<{_ADDRESS_BYTES}sq")

client_key = _CLIENT.pack
"""From a client's address and its segment."""


def service_key(port: int | None, sni: str | None, target: str | None) -> bytes:
    """Names keep apart the sites on one address or proxy."""
    return f"{port} {sni or ''} {target or ''}".encode(errors="backslashreplace")


def server_in(pair: bytes) -> bytes:
    return pair[_CLIENT.size :]


def without_name(server: bytes) -> bytes:
    """The key that the server would have if its clients gave no name."""
    port, _, target = server[_ADDRESS_BYTES:].split(b" ", 2)
    return b"%b%b  %b" % (server[:_ADDRESS_BYTES], port, target)
