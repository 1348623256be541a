"""Reads a list of resolvers: one server a line, a hosts file, Adblock rules, or DNS stamps."""

import re
from itertools import groupby
from pathlib import Path

from dohwatch.detect.names import Endpoint, Resolvers
from dohwatch.lists import stamps
from dohwatch.runtime.server_text import is_address, is_heading, parse_endpoint, parse_server
from dohwatch_common.text.lines import Text, open_text, quoted

_RULE = re.compile(r"(@@)?(\|\|?)([^|^$]+)\^?\|?(?:\$(.*))?")
_RULE_HEADER = re.compile(r"!|\[adblock.*\]$", re.IGNORECASE)
# What a hosts file says of the machine itself.
_LOCAL_NAME = re.compile(r"localhost\.localdomain|[^.:]*")
_SENTENCE = re.compile(r"[^#!]*?(?<!\S)[A-Za-z][A-Za-z-]*,? +[A-Za-z]+(?:[ ,]|\.?$)")  # two words in a row
_STAMP = re.compile(rf"{stamps.PREFIX}[^\s\"',;]*", re.IGNORECASE)


def read_resolvers(path: Path | None) -> Resolvers:
    """The built-in resolvers, and those in the file."""
    if path is None:
        return Resolvers()
    entries = _Entries()
    with open_text(path) as text:
        commented = False
        for number, line in _without_prose(text):
            item, comment, _ = line.partition("#")
            item = item.strip("\"',; \t\N{NO-BREAK SPACE}\N{BYTE ORDER MARK}")
            if not item or _RULE_HEADER.match(item):
                commented = commented or bool(comment or item)
                continue
            try:
                entries.add(item)
            except ValueError as error:
                if entries or not is_heading(item):
                    raise text.error(number, f"{quoted(item)} {error}") from None
                commented = False
        # Comments alone are a list that is meant to be empty, as from a probe that proved nothing.
        if not entries and not commented:
            raise text.error(1, "the file holds no server name")
    return entries.resolvers()


def _without_prose(text: Text) -> list[tuple[int, str]]:
    """dnscrypt-proxy's lists are Markdown: each `## name` has a description, and then its stamps."""
    lines = [pair for first, block in text.blocks() for pair in enumerate(block, first)]
    # A plain list may have stamps and `##` comments too, but it has no sentences.
    markdown = (
        any(line.startswith(stamps.PREFIX) for _, line in lines)
        and any(line.startswith("## ") for _, line in lines)
        and any(_SENTENCE.match(line) for _, line in lines)
    )
    if not markdown:
        return lines
    runs = groupby(lines, key=lambda pair: bool(_STAMP.match(pair[1].lstrip())))
    return [pair for _, run in runs for pair in _before_markdown(list(run))]


def _before_markdown(run: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Of the lines between two stamps, those that belong to another list, joined on with `cat`."""
    title = 0
    for index, (_, line) in enumerate(run):
        if line.startswith("## "):
            run = run[:title]
            break
        if line.startswith("# "):
            title = index
    return [(number, line) for number, line in run if not (_SENTENCE.match(line) or line.startswith("//"))]


class _Entries:
    def __init__(self) -> None:
        self._names: set[str] = set()
        self._hosts: set[str] = set()
        self._addresses: set[str] = set()
        self._shared_addresses: set[str] = set()
        self._endpoints: set[Endpoint] = set()
        self._excepted: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names or self._hosts or self._addresses or self._endpoints)

    def resolvers(self) -> Resolvers:
        return Resolvers(
            self._names - self._excepted,
            self._addresses - self._excepted,
            hosts=self._hosts - self._excepted,
            shared_addresses=self._shared_addresses,
            endpoints=self._endpoints,
            excepted=self._excepted,
        )

    def add(self, item: str) -> None:
        """Raises ValueError with the rest of a sentence about the item."""
        first, *others = item.split() or [""]
        if _STAMP.fullmatch(item):
            self._add_stamp(item)
        elif rule := _RULE.fullmatch(item):
            self._add_rule(*rule.groups(""))
        elif endpoint := parse_endpoint(item):
            name, port, address = endpoint
            self._endpoints.add(Endpoint(name, address, port))
        elif others and is_address(first.partition("%")[0]):
            self._add_hosts(first, others)
        else:
            self._add_server(item, self._names)

    def _add_server(self, text: str, names: set[str]) -> None:
        host = _host(text)
        (self._addresses if is_address(host) else names).add(host)

    def _add_hosts(self, address: str, names: list[str]) -> None:
        """The address is left out, since in a block list it is a sinkhole."""
        for name in names:
            if name != address and not _LOCAL_NAME.fullmatch(name):
                if is_address(host := _host(name)) and address not in ("0.0.0.0", "127.0.0.1", "::"):
                    raise ValueError("holds several addresses; write one a line")
                (self._addresses if is_address(host) else self._hosts).add(host)

    def _add_rule(self, exception: str, anchor: str, pattern: str, modifiers: str) -> None:
        if "*" in pattern.removeprefix("*."):
            raise ValueError("has a wildcard inside a name; only `*.name` is understood")
        turned_off = "badfilter" in modifiers.split(",")
        if bool(exception) != turned_off:
            self._excepted.add(_host(pattern))
        elif not exception:
            self._add_server(pattern, self._names if anchor == "||" else self._hosts)

    def _add_stamp(self, text: str) -> None:
        try:
            stamp = stamps.decode_stamp(text)
        except ValueError as error:
            raise ValueError(f"is not a DNS stamp: {error}") from None
        address, host = parse_server(stamp.address), parse_server(stamp.host)
        if not (address or host):
            raise ValueError("is a DNS stamp without a server's name or address")
        if host:
            (self._addresses if is_address(host.host) else self._hosts).add(host.host)
        if address and is_address(address.host):
            (self._shared_addresses if stamp.over_http and host else self._addresses).add(address.host)


def _host(text: str) -> str:
    server = parse_server(text)
    # One label would cover a whole top-level domain.
    if server is None or not ("." in server.host or ":" in server.host):
        raise ValueError("is not a server's name or address; write one a line")
    return server.host
