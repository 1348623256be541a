import gzip

import pytest
from msgspec import to_builtins
from msgspec.json import Encoder, encode, format

from dohwatch.detect.finding import Findings
from dohwatch.detect.finding_filter import parse_filter
from dohwatch.lists.finding_files import filtered, read_findings
from dohwatch_common.errors import InputError
from tests.services.lists.found import finding, row

ROWS = [row("8.8.8.8", "dns.google"), row("8.8.8.8", "8888.google", client_port=1), row("9.9.9.9", ts=50.0)]
FINDINGS = Findings(ROWS).summary(None).findings
lines = Encoder().encode_lines


@pytest.fixture
def read(tmp_path):
    def from_bytes(data):
        (tmp_path / "in").write_bytes(data)
        return read_findings(tmp_path / "in")

    return from_bytes


@pytest.mark.parametrize(
    "data",
    [
        lines([*ROWS, row("192.0.2.1", verdict="other")]),
        gzip.compress(lines(ROWS)),
        encode({"results": ROWS, "coverage": {}}),
        format(encode(ROWS)),
        lines(FINDINGS),
        encode(Findings(ROWS).summary(None)),
    ],
    ids=["scan", "compressed", "POST /scan", "array", "findings list", "GET /findings"],
)
def test_every_form_gives_the_same_findings(data, read):
    assert read(data) == FINDINGS


def test_a_scan_without_findings_has_none_and_an_allowed_row_stays_apart(read):
    assert read(b"") == []
    found = read(lines([ROWS[0], row("8.8.8.8", "8888.google", allowed=True)]))
    assert [(each.status, each.names) for each in found] == [
        ("open", ["dns.google"]),
        ("sanctioned", ["8888.google"]),
    ]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"Verdict  Client", "not JSON"),
        (b"\xd4\xc3\xb2\xa1", "not JSON"),
        (b"7", "no JSON object"),
        (b'{"id": 1}', "missing required field"),
        (encode(to_builtins(ROWS[0]) | {"event": "retracted"}), "an alert"),
        (encode(to_builtins(ROWS[0]) | {"server_ip": "fe80::1%\nflush ruleset"}), "is no address"),
        (encode(to_builtins(ROWS[0]) | {"server_port": 70000}), "is no port"),
    ],
)
def test_a_bad_line_is_named(bad, cause, read):
    with pytest.raises(InputError, match=f"in, line 2: .*{cause}"):
        read(lines(ROWS[:1]) + bad)


@pytest.mark.parametrize(
    ("name", "value", "servers"),
    [
        ("host", "9.9.9.0/24", ["9.9.9.9"]),
        ("host", "2001:db8::1", []),
        ("until", "60", ["9.9.9.9"]),
        ("since", "300", ["1.1.1.1"]),
        ("status", "false", ["1.1.1.1"]),
        ("community_id", ROWS[1].community_id, ["8.8.8.8"]),
        ("limit", "1", ["8.8.8.8"]),
    ],
)
def test_the_stores_filters_apply(name, value, servers):
    every = [*FINDINGS, finding("1.1.1.1", status="false", last_ts=400.0)]
    assert [each.server_ip for each in filtered(every, parse_filter([(name, value)]))] == servers
