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
    if "://" in text:
        text = re.sub(r"\{[^{}]*\}$", "", text)  # a URI template's variables
    if _NO_ONE_SERVER.search(text):
        return None
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host = (url.hostname or "").strip("*.")
        host = host if host.isascii() else host.encode("idna").decode()
        server = WrittenServer(host, url.port, url.scheme, url.path)
    except ValueError:
        return None
    return server if HOST_NAME.fullmatch(host) or is_address(host) else None


def parse_endpoint(text: str) -> tuple[str, int, str] | None:
    """The parts of `NAME:PORT at ADDRESS`. Raises ValueError if the text has that form and they are bad."""
    match text.split():
        case [written, "at" | "AT" | "At", address]:
            server = parse_server(written)
            if server is None or server.port is None or not is_address(address):
                raise ValueError("is not of the form NAME:PORT at ADDRESS")
            return server.host, server.port, address
    return None


def is_heading(text: str) -> bool:
    """Whether a line above a list's first server may be passed over."""
    return not any(mark in text for mark in (".", "://", "::"))


def is_address(text: str) -> bool:
    try:
        packed(text)
    except (OSError, ValueError):
        return False
    return "." in text or ":" in text  # `packed` would also take a word such as cafe
