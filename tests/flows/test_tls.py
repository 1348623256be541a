import random
from dataclasses import replace

import pytest

from dohwatch_flows.coverage import Kind
from dohwatch_flows.slices import Flag, Names
from tests.flows.metering import metered, only
from tests.flows.traffic import (
    CLIENT,
    SERVER,
    START,
    client_hello,
    leading_up_to,
    record,
    server_hello,
    tcp_connection,
    tls_connection,
    tls_handshake,
)
from tests.flows.wire import merged, pcap

SIZES = [61, 93, -357, -3100, 40, -40]
noise = random.Random(0).randbytes


def conversation(*flights):
    return pcap(tcp_connection(leading_up_to(START, flights)))


@pytest.mark.parametrize("tls13", [True, False])
def test_records_start_after_the_handshake(tls13):
    packets = tls_connection(
        SIZES, [0, 0.001, 14.2, 14.2, 99, 100], sni="DNS.Example", alpn=["dot"], tls13=tls13
    )
    connection = only(pcap(packets))
    assert (connection.sizes, connection.times_ms) == (SIZES, [[0, 0.001, 14.2, 14.2, 99, 100]])
    assert (connection.client, connection.server, connection.flags) == (CLIENT, SERVER, 0)
    assert connection.names == Names("dns.example", ("dot",))
    assert connection.ts == packets[0].ts_us / 10**6
    assert (connection.packets, connection.bytes) == (len(packets), sum(len(each.data) for each in packets))


def test_a_handshake_alone_is_a_connection_without_records():
    connection = only(pcap(tls_connection([], sni="a.example")))
    assert (connection.sizes, connection.names.sni) == ([], "a.example")


def test_a_retried_hello_is_not_taken_for_an_old_finished():
    hello = client_hello("a.example")
    retry = [(True, record(22, hello)), (False, record(22, server_hello(True)) + record(20, b"\x01"))]
    flights = [*retry, (True, record(20, b"\x01")), *tls_handshake(hello, True, noise)]
    assert only(conversation(*flights, (True, record(23, noise(56))))).sizes == [61]


@pytest.mark.parametrize("piece", [1, 3, 50])
def test_a_hello_may_span_records(piece):
    hello = client_hello("a.example")
    pieces = b"".join(record(22, hello[at : at + piece]) for at in range(0, len(hello), piece))
    flights = [(True, pieces), *tls_handshake(hello, True, noise)[1:], (True, record(23, noise(56)))]
    connection = only(conversation(*flights))
    assert (connection.names.sni, connection.sizes) == ("a.example", [61])


def test_more_unfinished_hellos_than_buffers_lose_no_connection():
    hello = record(22, client_hello("a.example") + bytes(500))
    longer = hello[:6] + (len(hello) + 999).to_bytes(3) + hello[9:]
    clients = [("10.0.0.1", port) for port in range(2000, 3500)]
    packets = merged(*(tcp_connection([(999, True, longer)], client=each, closes=False) for each in clients))
    assert [each.names.sni for each in metered(pcap(packets))[0]] == len(clients) * ["a.example"]


def test_names_are_escaped_and_half_a_name_is_no_name():
    packets = tls_connection(SIZES, sni="a\x1b[2J\n\\\xff", alpn=["h2", "\0"])
    assert only(pcap(packets)).names == Names(r"a\x1b[2j\x0a\x5c\xff", ("h2", r"\x00"))
    cut = only(pcap(packets, snap=packets[3].data.index(b"[2J")))
    assert (cut.names, cut.flags) == (Names(), Flag.SNAPPED)


SOCKS5 = [(True, b"\x05\x01\0"), (False, b"\x05\0")]
PREAMBLES = {
    "STARTTLS": (None, [(False, b"220 mail\r\n"), (True, b"STARTTLS\r\n"), (False, b"220 go\r\n")]),
    "after a long plain part": (None, [(False, b"plain text " * 20_000)]),
    "HTTP": (
        "a.example:853",
        [(True, b"CONNECT A.example:853 HTTP/1.1\r\n\r\n"), (False, b"HTTP/1.1 200\r\n")],
    ),
    "SOCKS4": ("9.9.9.9:443", [(True, b"\x04\x01\x01\xbb\t\t\t\tme\0"), (False, b"\0\x5a" + bytes(6))]),
    "SOCKS4a": ("a.example:443", [(True, b"\x04\x01\x01\xbb\0\0\0\x01\0a.example\0")]),
    "SOCKS5": ("a.example:443", [*SOCKS5, (True, b"\x05\x01\0\x03\x09a.example\x01\xbb")]),
    "SOCKS5, IPv6": ("[::]:443", [*SOCKS5, (True, b"\x05\x01\0\x04" + bytes(16) + b"\x01\xbb")]),
}


@pytest.mark.parametrize("name", PREAMBLES)
def test_tls_is_found_after_plain_text(name):
    target, preamble = PREAMBLES[name]
    connection = only(
        pcap(
            tls_connection(
                SIZES, sni="b.example", preamble=preamble, server=("::1", 1080), client=("::2", 40000)
            )
        )
    )
    assert (connection.sizes, connection.names, connection.flags) == (
        SIZES,
        Names("b.example", (), target),
        0,
    )


def test_the_hello_names_the_client_whatever_the_ports_suggest():
    packets = tls_connection(SIZES, client=("10.0.0.1", 443), server=("192.0.2.1", 60000))
    connection = only(pcap(packets[3:]))
    assert (connection.client, connection.sizes) == (("10.0.0.1", 443), SIZES)


@pytest.mark.parametrize("port", [443, 8853, 5223])
def test_ports_name_the_client_mid_stream(port):
    sizes = [-357, 61]
    assert only(pcap(tls_connection(sizes, handshake=False, server=("192.0.2.1", port)))).sizes == sizes


@pytest.mark.parametrize("tls13", [True, False])
@pytest.mark.parametrize(("sender", "sign"), [(CLIENT, 1), (SERVER, -1)])
def test_one_direction_alone_is_flagged(sender, sign, tls13):
    packets = [each for each in tls_connection(SIZES, tls13=tls13) if each.source == sender]
    (connection,), coverage = metered(pcap(packets))
    assert (connection.client, connection.sizes) == (CLIENT, [size for size in SIZES if size * sign > 0])
    assert coverage.flagged == {Flag.ONE_WAY: 1}


def test_a_missing_finished_costs_no_record():
    sizes = [-300, *SIZES]
    packets = [each for each in tls_connection(sizes) if not each.payload.startswith(b"\x14")]
    assert only(pcap(packets)).sizes == sizes


def test_a_late_retransmission_is_waited_for():
    packets = tls_connection([61, -5000, -200, -300], closes=False)
    lost = packets.pop(-6)
    connection = only(pcap([*packets, replace(lost, ts_us=lost.ts_us + 10**6)]))
    assert (connection.sizes, connection.times_ms) == ([61, -5000, -200, -300], [[0, 1010, 1010, 1010]])


def test_a_gap_in_a_fast_download_does_not_wait_for_ever():
    sizes = [61, *[-9000] * 400]
    packets = tls_connection(sizes, [0] * len(sizes), handshake=False, mss=9000)
    del packets[3]
    assert only(pcap(packets)).sizes == sizes[:-1]


def test_random_streams_are_not_tls():
    streams = [
        tcp_connection(
            [(999, True, noise(100)), (999, False, noise(30_000))], client=("10.0.0.1", port), opens=False
        )
        for port in range(2000, 2200)
    ]
    assert list(metered(pcap(merged(*streams)))[1].counts) == [Kind.OTHER_TCP]
