"""Which servers to probe: those that a user names, or the suspected ones in a scan's output."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from dohwatch.detect.names import DNS_PORT, speaks_http
from dohwatch.detect.result import Protocol, Transport, Verdict
from dohwatch.probe.servers import Server
from dohwatch.runtime.server_text import is_address, is_heading, parse_endpoint, parse_server
from dohwatch_common.text.jsonl import holds_json, read_jsonl
from dohwatch_common.text.lines import Text, folded, items, open_text, quoted
from dohwatch_common.text.table import Table

_HTTPS_PORT = 443


@dataclass
class Selection:
    servers: list[Server] = field(default_factory=list)
    tunnels: list[Server] = field(default_factory=list)  # left out, since a tunnel's operator may run them
    unusable: int = 0  # rows whose client asked a proxy for something that is no server


class ScanRow(Struct):
    server_ip: str
    server_port: Annotated[int, Meta(ge=0, le=65_535)]
    verdict: Verdict
    transport: Transport = "tcp"
    protocol: Protocol | None = None
    sni: str | None = None
    alpn: tuple[str, ...] = ()
    target: str | None = None
    listed: bool | None = None
    allowed: bool = False
    suspected: bool | None = None

    def __post_init__(self) -> None:
        if not is_address(self.server_ip):
            raise ValueError(f"{quoted(self.server_ip)} in server_ip is not an address")

    def worth_a_probe(self) -> bool:
        if self.listed or self.allowed or self.transport == "udp" or self.protocol in ("do53", "dnscrypt"):
            return False
        if self.verdict == "undecided":
            return self.suspected is not False
        return self.verdict != "other" or bool(self.suspected)

    def server(self) -> Server | None:
        """Behind a proxy, that is the one that the client asked for."""
        direct = Server(
            self.server_ip,
            self.server_port,
            self.sni,
            "quic" if self.transport == "quic" else "tcp",
            speaks_http(self.alpn),
        )
        if not self.target:
            return direct
        asked = parse_server(self.target)
        if asked is None or not asked.port:
            return None
        return replace(direct, host=asked.host, port=asked.port, via_proxy=True)


def named_servers(text: str) -> list[Server]:
    """Without a port, both usual ones. Raises ValueError with the rest of a sentence about the text."""
    match text.split():
        case [url, word, address] if "://" in url and word.lower() == "at" and is_address(address):
            return [replace(each, host=address) for each in named_servers(url)]
    if endpoint := parse_endpoint(text):
        name, port, address = endpoint
        return [Server(address, port, name)]
    written = parse_server(text)
    if written is None or written.port == 0:
        raise ValueError("is not a server; write HOST, HOST:PORT or a URL")
    host, given, scheme, path = written
    doh = Server(host, given or _HTTPS_PORT, over_http=True, path=path)
    direct = Server(host, given or DNS_PORT, over_http=False)
    match scheme:
        case "":
            return [replace(doh, over_http=None)] if given else [doh, direct]
        case "https":
            return [doh]
        case "h3":
            return [replace(doh, transport="quic")]
        case "tls":
            return [replace(direct, transport="tcp")]
        case "quic":
            return [replace(direct, transport="quic")]
    raise ValueError("has none of the schemes https, h3, tls and quic")


def read_servers(source: str, *, tunnels: bool) -> Selection:
    """From a scan's JSONL or CSV, or a list with one server a line. `tunnels` lets their servers in."""
    with open_text(source) as text:
        if holds_json(text):
            return _select(chain.from_iterable(read_jsonl(text, ScanRow)), tunnels)
        if any("serverip" in folded(line.partition("#")[0]) and is_heading(line) for _, line in text.top()):
            return _select(_table_rows(text), tunnels)
        return Selection(list(dict.fromkeys(_listed_servers(text))))


def _select(rows: Iterable[ScanRow], tunnels: bool) -> Selection:
    selection = Selection()
    wanted: dict[Server, None] = {}
    avoided: set[str] = set()
    for row in rows:
        worth = row.worth_a_probe()
        if not worth and row.verdict != "tunnel":
            continue
        if (server := row.server()) is None:
            selection.unusable += 1
            continue
        if worth:
            wanted[server] = None
        if row.verdict == "tunnel" and not tunnels:
            avoided.update(server.identities())
    for server in wanted:
        (selection.servers if avoided.isdisjoint(server.identities()) else selection.tunnels).append(server)
    return selection


def _table_rows(text: Text) -> Iterator[ScanRow]:
    table = Table(text, ScanRow.__struct_fields__, required=("server_ip", "server_port", "verdict"))
    for row in table.rows():
        cells: dict[str, object] = {name: row.text(name).lower() for name in row.cells if row.text(name)}
        cells["alpn"] = row.text("alpn").split("|")
        try:
            yield msgspec.convert(cells, ScanRow, strict=False)
        except msgspec.ValidationError as error:
            raise row.error(str(error)) from None


def _listed_servers(text: Text) -> Iterator[Server]:
    begun = False
    for line, written in items(text):
        if not (item := written.strip("\"',; \t")):
            continue
        # One word is more likely a heading than a host, and looking it up could find some other machine.
        if is_heading(item) and not item.rpartition(":")[2].isdigit() and item != "localhost":
            if begun:
                raise text.error(line, f"{quoted(item)} is not a server; give a short name its port")
            continue
        try:
            yield from named_servers(item)
        except ValueError as error:
            raise text.error(line, f"{quoted(item)} {error}") from None
        begun = True
