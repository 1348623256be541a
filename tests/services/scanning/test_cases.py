"""Small captures, from outside the lab, of ways of saving traffic and of names that have misled a scan."""

from collections import Counter

import pytest

import dohwatch

CLOSE_NOTIFY, KEY_UPDATE = 24, 27  # records that follow the handshake


@pytest.fixture(scope="module")
def cases(shared):
    return shared / "cases"


def judged(capture, **options):
    table = dohwatch.scan(capture, all=True, **options)
    assert not table.coverage.incomplete
    return sorted((row.client_ip, row.client_port, row.verdict, row.records) for row in table)


@pytest.mark.parametrize(
    "name",
    [
        "firewall-both-sides.pcap",
        "tzsp.pcap",
        "capwap.pcap",
        "pktmon-wifi.pcapng",
        "dsa-mtk.pcap",
        "pktap-258.pcap",
        "amsdu.pcap",
        "erspan-ttag.pcap",
        "cat-pcap.pcap",
        "suricata.pcap.lz4",
        "whole-seconds.pcap",
    ],
)
def test_a_tunnel_saved_another_way_is_the_same_tunnel(cases, name):
    clean = judged(cases / "clean-tunnel.pcap")
    assert [row[2:] for row in clean] == [("tunnel", 203)]
    assert judged(cases / name) == clean


def test_a_direction_that_is_stored_late_loses_no_tunnel(cases):
    late = judged(cases / "late-50ms.pcap.gz")
    assert late == judged(cases / "late-clean.pcap.gz")
    assert Counter(row[2] for row in late)["tunnel"] == 19


def test_suricatas_files_by_thread_are_merged(cases):
    assert len(judged(cases / "suricata-multi")) == 2


def test_requests_count_and_handshake_records_do_not(cases):
    flows = dohwatch.flows(cases / "tls-handshakes.pcap")
    assert len(flows) > 2
    sent = {tuple(size for size in flow.sizes if size > 0) for flow in flows}
    assert sent == {(122, 222, CLOSE_NOTIFY), (122, KEY_UPDATE, 222, CLOSE_NOTIFY)}


def test_a_hello_that_offload_joined_gives_its_name(cases):
    (row,) = dohwatch.scan(cases / "quic-joined-hello.pcap", all=True)
    assert row.sni == "mozilla.cloudflare-dns.com"


@pytest.mark.parametrize("name", ["decoy-low-ttl.pcap", "decoy-old-sequence.pcap"])
def test_a_decoy_hello_does_not_name_the_connection(cases, name):
    (row,), (clean,) = dohwatch.scan(cases / name), dohwatch.scan(cases / "decoy-clean.pcap")
    assert (row.sni, row.verdict, row.records) == ("dns.google", clean.verdict, clean.records)


def test_a_decoy_hello_does_not_turn_dot_into_doh(cases):
    (row,) = dohwatch.scan(cases / "decoy-dot.pcap")
    assert (row.protocol, row.records) == ("dot", 50)


@pytest.mark.parametrize("names", [True, False])
def test_web_sites_behind_a_cover_name_do_not_outvote_its_resolver(cases, names):
    assert [row.verdict for row in dohwatch.scan(cases / "ech-pages.pcap.xz", names=names)] == ["dns"] * 14


def test_a_page_load_from_a_resolvers_name_is_not_dns(cases):
    assert {row.verdict for row in dohwatch.scan(cases / "help-page.pcap", all=True)} == {"other"}


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("sign-in", set()),
        ("api-node", set()),
        ("api-live", set()),
        ("lookups-blocklist", {"dns"}),
        ("lookups-ordinary", {"dns"}),
    ],
)
def test_apis_are_no_dns_and_block_lists_no_tunnel(cases, name, found):
    assert {row.verdict for row in dohwatch.scan(*cases.glob(f"{name}.*"))} == found


def test_each_host_of_an_office_gets_its_verdict(cases):
    worst = {}
    for row in sorted(dohwatch.scan(*cases.glob("office.*")), key=lambda row: row.verdict):
        worst[int(row.client_ip.removeprefix("10.10.0."))] = row.verdict
    assert worst == dict.fromkeys([*range(11, 18), 19], "tunnel") | dict.fromkeys([31, 32, 34, 35], "dns")
