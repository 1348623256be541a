"""A server as people write it: a name or an address, with a port or inside a URL."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from dohwatch_flows.addresses import packed

HOST_NAME = re.compile(r"(?=.{1,253}$)(?:[\w-]{1,63}\.)*[a-z][\w-]{0,62}", re.ASCII)
# Several servers, a range, or unbound's address@port: a URL parser would keep a part and drop the rest.
_NO_ONE_SERVER = re.compile(r"[\s,;@]|^[\d.]+/\d+$|^[\da-f]*:[\da-f:]*/\d+$", re.IGNORECASE)


class WrittenServer(NamedTuple):
    host: str  # an address, or a name in lower case
    port: int | None = None
    scheme: str = ""
    path: str = ""


def parse_server(text: str) -> WrittenServer | None:
    if HOST_NAME.fullmatch(lower := text.lower()) or is_address(text):
        return WrittenServer(lower)
    if _NO_ONE_SERVER.search(text.partition("{")[0]):  # a URI template may hold commas
        return None
    try:
        url = urlsplit(text.partition("{")[0] if "://" in text else f"//{text}")
        host = (url.hostname or "").strip("*.")
        host = host if host.isascii() else host.encode("idna").decode()
        server = WrittenServer(host, url.port, url.scheme, url.path)
    except ValueError:
        return None
    return server if HOST_NAME.fullmatch(host) or is_address(host) else None


def is_address(text: str) -> bool:
    try:
        packed(text)
    except (OSError, ValueError):
        return False
    return True
