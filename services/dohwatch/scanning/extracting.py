"""From findings to the packets that belong to them, and from captures to a file of those."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from ipaddress import ip_network
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from dohwatch.detect.finding import MAX_COMMUNITY_IDS, FindingRow
from dohwatch_common.errors import InputError
from dohwatch_common.streams import STANDARD_INPUT, Named, name_of
from dohwatch_flows.extraction.patterns import Pattern
from dohwatch_flows.plain_dns.tunnels import ROOT
from dohwatch_flows.sources import is_pipe

STANDARD_OUTPUT = "-"


def packets_of(findings: Iterable[FindingRow], notices: list[str]) -> tuple[list[Pattern], set[str]]:
    """Patterns and Community IDs.

    A TLS or QUIC finding has its own connections only, since a CDN or a proxy carries others too.
    """
    patterns: list[Pattern] = []
    community_ids: set[str] = set()
    for row in findings:
        client = ip_network(row.client_ip)
        pair = Pattern(client, ip_network(row.server_ip), row.server_port)
        if row.domain and row.domain != ROOT:
            patterns.append(Pattern(client, domain=row.domain))
        elif row.protocol in ("do53", "dnscrypt"):
            patterns.append(pair)
        elif any(each.connections > len(each.community_ids) == MAX_COMMUNITY_IDS for each in row.timeline):
            patterns.append(pair)
            notices.append(
                f"finding {row.alert_id} lists only {MAX_COMMUNITY_IDS} of its connections, so all from "
                f"{row.client_ip} to port {row.server_port} of {row.server_ip} are taken"
            )
        else:
            community_ids.update(each for period in row.timeline for each in period.community_ids)
    return patterns, community_ids


def check_is_no_input(output: str, inputs: Sequence[Named]) -> None:
    """By the files' identity, so that no link or redirection gets past it."""
    if output == STANDARD_OUTPUT and sys.stdout.isatty():
        raise InputError("standard output is a terminal; give -w a file's name, or pipe it to a program")
    if written := _identity(output, sys.stdout):
        for source in inputs:
            if _identity(source, sys.stdin) == written:
                raise InputError(f"-w {name_of(output)} would overwrite an input: {name_of(source)}")


def _identity(name: Named, standard: IO[str]) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.fstat(standard.fileno()) if name == STANDARD_INPUT else Path(name).stat()
        return found.st_dev, found.st_ino
    return None


@contextmanager
def replacing(output: str) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all, and only its owner can read it."""
    if is_pipe(output):
        with (
            nullcontext(sys.stdout.buffer) if output == STANDARD_OUTPUT else Path(output).open("wb") as stream
        ):
            yield stream
        return
    path = Path(output).resolve()
    with NamedTemporaryFile(dir=path.parent, prefix=".dohwatch-", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
