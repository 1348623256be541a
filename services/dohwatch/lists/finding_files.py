"""Reads findings from what a scan, `findings list` or an agent's REST interface has written."""

from collections.abc import Iterator
from ipaddress import ip_address
from typing import Any

import msgspec

from dohwatch.detect.finding import FindingRow, Findings
from dohwatch.detect.finding_filter import FindingFilter
from dohwatch.detect.result import FOUND, Connection
from dohwatch_common.errors import InputError
from dohwatch_common.streams import BrokenStream, Named, name_of, opened
from dohwatch_common.text.lines import quoted
from dohwatch_flows.addresses import address_text, packed

MAX_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 20


def read_findings(source: Named) -> list[FindingRow]:
    """From JSON or JSONL, plain or compressed. A scan's rows are grouped as its table groups them."""
    findings, scanned, allowed = [], Findings(), Findings()
    for place, fields in _objects(source):
        try:
            row = _row(fields)
        except ValueError as error:
            raise InputError(f"{place}: not a scan's row or a finding: {error}") from None
        if row.verdict not in FOUND:
            continue
        if isinstance(row, FindingRow):
            findings.append(row)
        else:  # apart, so that a sanctioned name is not lost among the same server's others
            (allowed if row.allowed else scanned).add(row)
    for rows in (scanned, allowed):
        grouped = rows.ranked()
        if sum(finding.connections for finding in grouped) < rows.connections:
            raise InputError(f"{name_of(source)}: holds too many findings; divide it by client")
        findings += [finding.row() for finding in grouped]
    return findings


def filtered(findings: list[FindingRow], wanted: FindingFilter) -> list[FindingRow]:
    """The filter of the store, for findings that are in none."""

    def matches(row: FindingRow) -> bool:
        ends = map(ip_address, (row.client_ip, row.server_ip))
        ids = [each for period in row.timeline for each in period.community_ids]
        return (
            (wanted.host is None or any(end in wanted.host for end in ends))
            and (wanted.since is None or any(period.last_ts >= wanted.since for period in row.timeline))
            and (wanted.until is None or any(period.first_ts <= wanted.until for period in row.timeline))
            and row.status in wanted.status
            and wanted.community_id in (None, *ids)
        )

    return list(filter(matches, findings))[: wanted.limit]


def _row(fields: Any) -> FindingRow | Connection:
    if not isinstance(fields, dict):
        raise ValueError("it is no JSON object")
    if "event" in fields:
        raise ValueError("it is an alert, which may have been retracted or marked since")
    row = msgspec.convert(fields, FindingRow) if "timeline" in fields else msgspec.convert(fields, Connection)
    row.client_ip, row.server_ip = _address(row.client_ip), _address(row.server_ip)
    if not 0 <= row.server_port <= 0xFFFF:
        raise ValueError(f"{row.server_port} is no port")
    return row


def _address(text: str) -> str:
    try:
        return address_text(packed(text))
    except (OSError, ValueError):
        raise ValueError(f"{quoted(text)} is no address") from None


def _objects(source: Named) -> Iterator[tuple[str, Any]]:
    """Each with its place, for messages."""
    name, text = name_of(source), _whole(source)
    try:
        documents = [(name, msgspec.json.decode(text))]
    except (ValueError, RecursionError):
        documents = _lines(name, text)  # type: ignore[assignment]
    for place, document in documents:
        if isinstance(document, dict):
            document = document.get("results", document.get("findings", document))
        yield from ((place, each) for each in (document if isinstance(document, list) else [document]))


def _lines(name: str, text: bytearray) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                yield f"{name}, line {number}", msgspec.json.decode(line)
        except (ValueError, RecursionError):
            raise InputError(
                f"{name}, line {number}: not JSON; give the output of `dohwatch scan --format jsonl`"
            ) from None


def _whole(source: Named) -> bytearray:
    text, block = bytearray(), memoryview(bytearray(_BLOCK_BYTES))
    try:
        with opened(source, None) as read_into:
            while count := read_into(block):
                text += block[:count]
                if len(text) > MAX_BYTES:
                    raise InputError(f"{name_of(source)}: holds more than the limit of {MAX_BYTES:,} bytes")
    except BrokenStream as error:
        raise InputError(f"{name_of(source)}: is cut short or damaged ({error})") from None
    return text
