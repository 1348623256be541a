"""TLS handshakes as they are deployed: which records are data, and which hello counts."""

import random
from dataclasses import replace

import pytest

from tests.flows.distortions import skewed, stored_late
from tests.flows.metering import only
from tests.flows.traffic import (
    CLIENT,
    START,
    client_hello,
    leading_up_to,
    record,
    server_hello,
    tcp_connection,
    tls_connection,
)
from tests.flows.wire import Frame, pcap

noise = random.Random(0).randbytes
HELLO, SERVER_HELLO = record(22, client_hello("a.example")), record(22, server_hello(True))
CHANGE_CIPHER = record(20, b"\x01")


def encrypted(*sizes):
    return b"".join(record(23, noise(size - 5)) for size in sizes)


def answer(*sizes):
    return False, SERVER_HELLO + CHANGE_CIPHER + encrypted(*sizes)


FULL = [(True, HELLO), answer(28, 900, 101, 74)]
EARLY = (True, HELLO + CHANGE_CIPHER + encrypted(122))
# The flights up to a request of 122 bytes. The sizes are OpenSSL's, but for the packed ones.
HANDSHAKES = {
    "plain": [*FULL, (True, CHANGE_CIPHER + encrypted(74, 122))],
    "0-RTT": [EARLY, answer(32, 74), (True, encrypted(26, 74))],
    "0-RTT, packed": [EARLY, answer(77), (True, encrypted(26, 58))],
    "0-RTT, sent apart": [(True, HELLO), (True, encrypted(122)), answer(32, 74), (True, encrypted(26, 74))],
    "0-RTT, refused": [EARLY, answer(28, 900, 101, 74), (True, encrypted(74))],
    "certificate": [*FULL, (True, CHANGE_CIPHER + encrypted(404, 102, 74, 122))],
    "long certificate": [*FULL, (True, CHANGE_CIPHER + encrypted(3100, 286, 58, 122))],
    "packed certificate": [*FULL, (True, CHANGE_CIPHER + encrypted(1600, 122))],
    "no certificate to give": [*FULL, (True, CHANGE_CIPHER + encrypted(30, 74, 122))],
    "retried": [
        (True, HELLO),
        (False, SERVER_HELLO + CHANGE_CIPHER),
        (True, CHANGE_CIPHER + HELLO),
        (False, SERVER_HELLO + encrypted(28, 900, 101, 74)),
        (True, encrypted(74, 122)),
    ],
}


def conversation(*flights):
    return [Frame(each.ts_us, each.data) for each in tcp_connection(leading_up_to(START, flights))]


@pytest.mark.parametrize("distort", [stored_late, skewed])
@pytest.mark.parametrize("shift_us", [0, 10**6, -(10**6)])
@pytest.mark.parametrize("name", HANDSHAKES)
def test_requests_are_records_and_the_handshake_is_not(name, distort, shift_us):
    rest = [(False, encrypted(300)), (True, encrypted(74)), (False, encrypted(58)), (True, encrypted(222))]
    connection = only(pcap(distort(conversation(*HANDSHAKES[name], *rest), shift_us)))
    assert (connection.sizes, connection.names.sni) == ([122, -300, 74, -58, 222], "a.example")


@pytest.mark.parametrize("flight", [(32, 74), (77,)])
def test_an_early_request_may_be_answered_before_the_handshake_ends(flight):
    assert only(pcap(conversation(EARLY, answer(*flight, 300), (True, encrypted(26, 74))))).sizes == [
        122,
        -300,
    ]


SIZES = [61, -357, 93, -3100]
MD5_SIGNATURE = b"\x13\x12" + bytes(18)
TRICKS = {
    "low TTL": lambda real: replace(real, hops=4),
    "low TTL, beside offload": lambda real: replace(real, hops=4, summed=True),
    "bad checksum": lambda real: replace(real, summed=False),
    "signature": lambda real: replace(real, options=MD5_SIGNATURE),
    "old acknowledgment": lambda real: replace(real, acknowledged=real.acknowledged - 66_000),
    "old sequence": lambda real: replace(real, sequence=real.sequence - 10_000),
    "later sequence": lambda real: replace(real, sequence=real.sequence + 10_000),
    "far sequence": lambda real: replace(real, sequence=real.sequence + 2**31),
}
DECOYS = {
    "as long": record(22, client_hello("d.example", padding=300)),
    "shorter": record(22, client_hello("d.example")),
    "longer": record(22, client_hello("d.example", padding=900)),
    "zeros": bytes(64),
}


def with_decoy(trick, payload, places, *, summed=True):
    """The true hello is cut in two, at places 3 and 4."""
    packets = [
        replace(each, summed=summed) for each in tls_connection(SIZES, sni="a.example", hello_padding=300)
    ]
    real = packets[3]
    packets[3:4] = (
        replace(real, payload=real.payload[:2]),
        replace(real, payload=real.payload[2:], sequence=real.sequence + 2),
    )
    for place in sorted(places, reverse=True):
        packets.insert(place, trick(replace(real, payload=payload)))
    return packets


@pytest.mark.parametrize("places", [[3], [3, 3, 4, 5]], ids=["before", "around"])
@pytest.mark.parametrize("decoy", DECOYS)
@pytest.mark.parametrize("trick", TRICKS)
def test_a_decoy_changes_neither_the_name_nor_the_records(trick, decoy, places):
    packets = with_decoy(TRICKS[trick], DECOYS[decoy], places, summed="offload" not in trick)
    connection = only(pcap(packets))
    assert (connection.names.sni, connection.sizes, connection.flags) == ("a.example", SIZES, 0)


@pytest.mark.parametrize("places", [[3], [5]], ids=["before", "after"])
@pytest.mark.parametrize("decoy", ["shorter", "longer"])
@pytest.mark.parametrize("seen", ["all", "no SYN", "client"])
def test_the_acknowledged_hello_wins_where_nothing_else_marks_the_decoy(seen, decoy, places):
    packets = with_decoy(lambda real: real, DECOYS[decoy], places)
    kept = {
        "all": packets,
        "no SYN": packets[2:],
        "client": [each for each in packets if each.source == CLIENT],
    }
    assert only(pcap(kept[seen])).names.sni == "a.example"


def test_an_unanswered_hello_is_the_one_that_looks_like_its_syn():
    assert only(pcap(with_decoy(TRICKS["low TTL"], DECOYS["longer"], [3])[:6])).names.sni == "a.example"
