import random
import struct
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dohwatch_flows.slices import Flag, Names
from tests.flows.metering import metered, only
from tests.flows.traffic import (
    CLIENT,
    QUIC_V1,
    QUIC_V2,
    SERVER,
    START,
    client_hello,
    crypto_frame,
    quic_connection,
    quic_initial,
)
from tests.flows.wire import Packet, merged, pcap

SIZES = [80, -200, 31, -1200, 85, -190, 33, -28]
noise = random.Random(0).randbytes


def from_client(*datagrams):
    return pcap([Packet(0, CLIENT, SERVER, each) for each in datagrams])


@pytest.mark.parametrize("version", [QUIC_V1, QUIC_V2])
def test_names_come_from_split_and_shuffled_initials(version):
    ends = {"client": ("10.0.0.1", 1000), "server": ("192.0.2.1", 60000)}
    packets = quic_connection(
        SIZES, sni="a.example", alpn=["doq"], hello_padding=2000, version=version, **ends
    )
    connection = only(pcap(packets))
    assert (connection.quic, connection.client, connection.sizes) == (True, ends["client"], SIZES)
    assert (connection.names, connection.flags) == (Names("a.example", ("doq",)), 0)


@pytest.mark.parametrize("keys_id", [b"original", None], ids=["server's ID", "retry"])
def test_a_hello_may_go_on_under_another_connection_id(keys_id):
    hello = client_hello("a.example")
    acknowledgment = b"\x03\x05\0\x01\0\x01\x01\0\0\0"
    first = quic_initial(crypto_frame(0, hello[:50]), b"original", b"")
    second = quic_initial(acknowledgment + crypto_frame(50, hello[50:]), b"server's", b"", 1, keys_id=keys_id)
    assert only(from_client(first, second)).names.sni == "a.example"


def test_googles_own_hello_gives_its_name():
    hello = b"CHLO" + struct.pack("<H2x4sI4sI", 2, b"PAD\0", 3, b"SNI\0", 12) + b"---a.example"
    assert only(from_client(b"\x09" + noise(8) + b"Q039\x01" + noise(16) + hello)).names.sni == "a.example"


@given(st.binary(max_size=200), st.integers(0, 150), st.integers(0, 255))
def test_any_frames_inside_an_initial_leave_the_connection_listed(junk, at, byte):
    hello = bytearray(client_hello("a.example", ["h3"], padding=30))
    hello[at] = byte
    datagrams = [quic_initial(frames, b"original", b"") for frames in (junk, crypto_frame(0, hello) + junk)]
    connection = only(from_client(*datagrams))
    assert "".join([connection.names.sni or "", *connection.names.alpn]).isprintable()


@pytest.mark.parametrize(
    ("port", "options", "repeats"),
    [(443, {}, 1), (853, {"client_id_bytes": 0}, 1), (9999, {}, 1), (9999, {"greased": True}, 2)],
)
def test_short_headers_alone_are_recognised_with_all_their_records(port, options, repeats):
    sizes = SIZES * repeats
    options |= {"handshake": False, "server": ("192.0.2.1", port)}
    packets = merged(*(quic_connection(sizes, client=("10.0.0.1", 40000 + n), **options) for n in range(200)))
    connections, _ = metered(pcap(packets))
    assert len(connections) >= 198
    assert all((each.sizes, each.flags) == (sizes, Flag.MID_STREAM) for each in connections)


LOOKALIKES = {
    "random": lambda n: noise(100),
    "RTP": lambda n: b"\x80\0" + n.to_bytes(2) + b"\x01\0\0\0" + noise(100),
    "WireGuard": lambda n: b"\x04\0\0\0peer" + noise(104),
    "TURN": lambda n: b"\x40\0\0\x64" + noise(100),
    "OpenVPN": lambda n: b"\x48\0\0\x01" + noise(100),
    "DNSCrypt": lambda n: b"r6fnvWj8" + noise(100),
    "DTLS": lambda n: b"\x17\xfe\xfd\0\x01" + noise(100),
    "uTP": lambda n: (b"\x01", b"\x21", b"\x41")[n % 3] + b"\0id\x07" + noise(100),
    "a counter": lambda n: (0x40 + n).to_bytes(5, "little") + noise(100),
    "text": lambda n: bytes([0x41 + 7 * n % 26]) + b"ame: some value, and then some more",
}


@pytest.mark.parametrize("port", [443, 9999])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_other_udp_is_not_quic(name, port):
    server, packets = ("192.0.2.1", port), []
    for client in (("10.0.0.1", 40000 + n) for n in range(100)):
        for n in range(40):
            packets.append(
                Packet(n, *((server, client) if n % 2 else (client, server)), LOOKALIKES[name](n // 2))
            )
    assert metered(pcap(packets))[0] == []


def test_datagrams_joined_by_offload_are_told_apart():
    sizes = [80, -1252, -1252, -1252, -400]
    *before, first, second, third, fourth = quic_connection(sizes)
    joined = replace(first, payload=b"".join(each.payload for each in (first, second, third, fourth)))
    assert only(pcap([*before, joined])).sizes == sizes


@pytest.mark.parametrize("id_bytes", [0, 1, 2, 3, 8])
@pytest.mark.parametrize("handshake", [True, False])
@pytest.mark.parametrize("joined", [[1252, 300], [1350] * 3, [1319] * 12, [1411, 1411]], ids=str)
def test_joined_datagrams_need_no_connection_id(id_bytes, handshake, joined):
    """Without an ID, two datagrams show too little, unless one of their size has come alone."""
    before = [*SIZES * 3, *([-joined[0]] if len(joined) == 2 else [])]
    sizes = before + [-size for size in joined]
    packets = quic_connection(sizes, client_id_bytes=id_bytes, handshake=handshake)
    whole = replace(packets[-1], payload=b"".join(each.payload for each in packets[-len(joined) :]))
    assert only(pcap([*packets[: -len(joined)], whole])).sizes == sizes


@pytest.mark.parametrize("filler", [bytes, noise], ids=["zeros", "noise"])
def test_a_hello_is_read_from_padded_datagrams_that_offload_joined(filler):
    hello = client_hello("a.example", padding=1500)
    pieces = [crypto_frame(at, hello[at : at + 900]) for at in (0, 900)]
    initials = [quic_initial(piece, b"original", b"own", number) for number, piece in enumerate(pieces)]
    assert only(from_client(b"".join(each + filler(40) for each in initials))).names.sni == "a.example"


@pytest.mark.parametrize(("place", "hops"), [(0, 4), (0, 64), (2, 4)])
def test_a_decoy_initial_does_not_name_the_connection(place, hops):
    packets = quic_connection(SIZES, sni="a.example", hello_padding=1000)
    decoy = quic_initial(crypto_frame(0, client_hello("decoy.example")), b"decoy id", b"")
    packets[place:place] = 2 * [replace(packets[0], payload=decoy, hops=hops)]
    connection = only(pcap(packets))
    assert (connection.names.sni, connection.sizes) == ("a.example", SIZES)


def test_a_new_handshake_on_the_same_ports_is_a_new_connection_and_a_late_copy_is_not():
    first, second = (quic_connection(SIZES, sni=name, start=START + n) for n, name in enumerate("ab"))
    connections, _ = metered(pcap([*first, first[0], *second]))
    assert [(each.names.sni, each.sizes) for each in connections] == [("a", SIZES), ("b", SIZES)]


def test_a_snap_length_hides_the_name_but_no_size():
    connection = only(pcap(quic_connection(SIZES, sni="a.example"), snap=64))
    assert (connection.names, connection.sizes, connection.flags) == (Names(), SIZES, Flag.SNAPPED)


def test_one_connections_hello_never_fills_the_gap_in_anothers():
    first, second = client_hello("a.example"), client_hello("b.example")
    datagrams = [
        (CLIENT, crypto_frame(0, first)),
        (("10.0.0.2", 50000), crypto_frame(0, second[:60]) + crypto_frame(61, second[61:])),
    ]
    packets = [
        Packet(0, client, SERVER, quic_initial(frames, b"original", b"")) for client, frames in datagrams
    ]
    assert [each.names.sni for each in metered(pcap(packets))[0]] == ["a.example", None]
