"""Plain DNS in a scan, on the lab's recordings of real software."""

import csv
import io
import random

import dns.message
import msgspec
import pytest

import dohwatch
from dohwatch.scanning.captures import Scan
from dohwatch_models.bundle import load
from tests.conftest import ROOT
from tests.flows.plain_dns.designs import DOMAIN, QUICK
from tests.flows.plain_dns.lookups import asked
from tests.flows.plain_dns.ordinary import cloud_hosts
from tests.flows.plain_dns.test_monitor import encrypted
from tests.flows.plain_dns.test_tunnels import everyday
from tests.flows.traffic import START, counted, tcp_connection, tls_connection
from tests.flows.wire import Packet, merged, pcap
from tests.services.command import rows_of, run

FOLDER = ROOT / "lab/port53"
LABELS = list(csv.DictReader((FOLDER / "visits.csv").read_text().splitlines()))


def look_up(name, client="10.0.0.1", resolver="10.0.0.53", address="192.0.2.1", at=START):
    query = dns.message.make_query(name, "A")
    answer = dns.message.make_response(query)
    answer.answer.append(dns.rrset.from_text(query.question[0].name, 60, "IN", "A", address))
    ends, ts_us = ((client, 40000), (resolver, 53)), int(at * 1e6)
    return [Packet(ts_us, *ends, query.to_wire()), Packet(ts_us + 900, *reversed(ends), answer.to_wire())]


def exfiltration(client="10.0.0.1", names=40, start=START, **options):
    chance = random.Random(1)
    labels = ([chance.randbytes(30).hex() for _ in range(3)] for _ in range(names))
    return merged(
        *(
            look_up(".".join([*own, "out.example"]), client, at=start + number / 10, **options)
            for number, own in enumerate(labels)
        )
    )


def every_kind():
    """Traffic for each rule of plain DNS. With 10.0.0.53 as the own resolver, it gives `EVERY_KIND`."""
    chance, ends = random.Random(0), (("10.0.0.3", 4000), ("10.0.0.53", 53))
    uploads = [counted(2, QUICK["hex in TXT"](chance, number).query()) for number in range(12)]
    writes = [(START * 10**6 + 1000 * number, True, data) for number, data in enumerate(uploads)]
    return merged(
        exfiltration("10.0.0.4"),
        exfiltration("10.0.0.53", resolver="198.51.100.53", start=START + 0.0001),
        tcp_connection(writes, client=ends[0], server=ends[1]),
        asked(everyday(cloud_hosts, 20), client="10.0.0.5"),
        look_up("a.example", "10.0.0.2", "8.8.8.8"),
        encrypted(3),
        look_up("quiet.example", "10.0.0.6"),
        tls_connection(
            [80, -200], sni=None, client=("10.0.0.6", 4000), server=("192.0.2.1", 853), start=START + 4
        ),
    )


EVERY_KIND = [
    ("10.0.0.1", "dns", "dnscrypt", None, None),
    ("10.0.0.2", "dns", "do53", None, None),
    ("10.0.0.3", "tunnel", "do53", DOMAIN, None),
    ("10.0.0.4", "tunnel", "do53", "out.example", None),
    ("10.0.0.6", "dns", "dot", None, "quiet.example"),
]


def kinds_of(rows):
    """Of rows or findings as JSON gives them."""
    fields = "client_ip", "verdict", "protocol", "domain", "looked_up"
    return sorted(tuple(map(row.get, fields)) for row in rows)


def saved(tmp_path, *packets):
    (path := tmp_path / "dns.pcap").write_bytes(pcap(merged(*packets)))
    return path


@pytest.mark.parametrize("label", LABELS, ids=lambda label: label["file"].removesuffix("-0000.pcap.xz"))
def test_a_tunnel_is_reported_once_for_its_own_client_and_ordinary_dns_gives_no_row(label):
    rows = list(dohwatch.scan(FOLDER / label["file"]))
    assert [(row.verdict, row.protocol, row.client_ip) for row in rows] == (
        [("tunnel", "do53", label["client_ip"])] if label["label"] == "tunnel" else []
    )
    assert all(label["domain"].endswith(row.domain) for row in rows)


def test_a_tunnel_fails_the_scan_and_its_row_says_what_moved(tmp_path):
    capture = saved(tmp_path, packets := exfiltration())
    done = run("scan", capture, "--fail-on", "tunnel")
    assert (done.returncode, "out.example via 10.0.0.53:53" in done.stdout) == (3, True)
    (row,) = dohwatch.scan(capture)
    assert (row.domain, row.transport, row.records, row.packets) == ("out.example", "udp", 40, 80)
    assert row.bytes_up == sum(len(packet.data) for packet in packets if packet.destination[1] == 53)
    assert row.last_ts - row.ts == pytest.approx(3.9, abs=0.01)
    assert any(line.endswith(".out.example") for line in row.evidence)


def test_with_own_resolvers_a_host_that_asks_another_is_a_finding(tmp_path):
    capture = saved(
        tmp_path,
        look_up("a.example"),
        look_up("a.example", "10.0.0.2", "8.8.8.8"),
        look_up("a.example", "10.0.0.53", "198.51.100.53"),  # the own resolver's upstream query
        look_up("a.example", "127.0.0.1", "127.0.0.53"),
    )
    plain = dohwatch.scan(capture)
    assert (list(plain), len(plain.coverage.plain_resolvers)) == ([], 4)
    (row,) = dohwatch.scan(capture, own_resolvers="10.0.0.53")
    assert (row.verdict, row.protocol, row.client_ip, row.listed) == ("dns", "do53", "10.0.0.2", True)
    assert run("scan", capture, "--own-resolvers", "10.0.0.48/29", "--fail-on", "dns").returncode == 3


def test_a_connection_without_a_name_shows_the_one_that_was_looked_up():
    connection = tls_connection([80, -200], sni=None, start=START + 1)
    capture = io.BytesIO(pcap(merged(look_up("quiet.example"), connection)))
    (row,) = Scan(load(), all_rows=True).read_file(capture).rows()
    assert (row.sni, row.looked_up) == (None, "quiet.example")


def test_the_command_the_api_and_an_agent_report_every_kind(url, tmp_path):
    command = "scan", (capture := saved(tmp_path, every_kind())), "--own-resolvers", "10.0.0.53"
    assert kinds_of(rows_of(*command)) == kinds_of(rows_of(*command, "--agent", url)) == EVERY_KIND
    assert kinds_of(map(msgspec.to_builtins, dohwatch.scan(capture, own_resolvers="10.0.0.53"))) == EVERY_KIND


def test_dnscrypt_is_reported(shared):
    captures = sorted((shared / "data/port53").rglob("*dnscrypt*"))
    assert captures
    for capture in captures:
        assert ("dns", "dnscrypt") in {(row.verdict, row.protocol) for row in dohwatch.scan(capture)}
