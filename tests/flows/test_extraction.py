"""The packets that are extracted are the wanted ones, all of them, unchanged and in their order."""

import io
import random
import shutil
import struct
import subprocess
from dataclasses import replace
from ipaddress import ip_network

import pytest

from dohwatch_flows.addresses import community_id, packed
from dohwatch_flows.capture.reader import PACKETS_AT_ONCE, read_packets
from dohwatch_flows.extraction.extractor import Extractor, Wanted
from dohwatch_flows.extraction.patterns import Pattern
from tests.flows.carriers import CARRIERS, ENCODINGS, LAYOUTS, aggregated, outer, rewrapped, saved, tzsp
from tests.flows.plain_dns.lookups import message
from tests.flows.traffic import START, quic_connection, tcp_connection, tls_connection
from tests.flows.wire import MACS, Frame, Packet, block, ethernet, ip_packet, merged, pcap, pcapng

SIZES = [61, -357, 93, -3100] * 3
CLIENT, SERVER, RESOLVER = ("10.0.0.1", 50000), ("192.0.2.53", 443), ("10.0.0.53", 53)
ASKED = tls_connection(SIZES, client=CLIENT, server=SERVER)
OTHERS = merged(
    tls_connection(SIZES, client=("10.0.0.17", 50000), server=SERVER),
    quic_connection(SIZES, client=("2001:db8::1", 50000), server=("2001:db8:ffff::53", 443)),
)
ALL = merged(ASKED, OTHERS)
START_US = START * 10**6


def id_of(client, server, udp=False):
    return community_id(packed(client[0]), client[1], packed(server[0]), server[1], udp)


def pattern(client, server=None, **rest):
    return Wanted([Pattern(ip_network(client), server and ip_network(server), **rest)])


BY_ID = Wanted(community_ids={id_of(CLIENT, SERVER)})
BY_PAIR = pattern(CLIENT[0], SERVER[0], server_port=443)
BY_DOMAIN = pattern(CLIENT[0], domain="t.example")


def extracted(wanted, *sources):
    extractor, output = Extractor(wanted, io.BytesIO()), io.BytesIO()
    extractor.read(sources)
    if extractor.packets_wanted:
        extractor.write(output, pcapng=not extractor.fits_pcap)
        assert extractor.packets_wanted == len(frames_in(output.getvalue()))
    return output.getvalue()


def frames_in(capture):
    return [
        Frame(int(packet["ts_us"]), data[packet["start"] :][: packet["captured"]].tobytes())
        for data, packets in (read_packets(io.BytesIO(capture), []) if capture else ())
        for packet in packets
    ]


def frames(packets):
    return [Frame(packet.ts_us, packet.data) for packet in packets]


@pytest.fixture
def chosen(tmp_path):
    def from_packets(wanted, packets, **options):
        (path := tmp_path / "in.pcap").write_bytes(pcap(packets, **options))
        return frames_in(extracted(wanted, path))

    return from_packets


@pytest.mark.parametrize("name", sorted(CARRIERS.keys() - {"A-MSDU"}))
def test_a_connection_is_found_in_every_wrapper_from_its_first_packet(name, tmp_path):
    link, carry = carrier = CARRIERS[name]
    folder = saved(tmp_path / "in", ALL, carrier=carrier)
    for wanted in (BY_ID, BY_PAIR, pattern(CLIENT[0])):
        assert extracted(wanted, folder) == pcap(carry(ASKED), link=link)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_layout_and_encoding_gives_the_same_packets(layout, encoding, tmp_path):
    folder = saved(tmp_path / "in", ALL, LAYOUTS[layout], encode=ENCODINGS[encoding])
    found = frames_in(extracted(BY_ID, folder))
    assert sorted(found) == sorted(frames(ASKED))
    assert [frame.ts_us for frame in found] == [packet.ts_us for packet in ASKED]


def test_an_aggregate_is_written_once_if_any_of_its_packets_is_wanted(chosen):
    aggregates = aggregated(frames(ALL))
    expected = [each for each in aggregates if packed(CLIENT[0])[12:] in each.data]
    assert len(expected) < len(aggregates) < len(ALL)
    assert chosen(BY_ID, aggregates, link=127) == expected


@pytest.mark.parametrize("wrap", [ethernet, tzsp])
def test_fragments_in_any_order_are_written_with_their_datagram(wrap, chosen):
    def parts(port, ident):
        packet = Packet(START_US, (CLIENT[0], port), SERVER, bytes([ident]) * 2000)
        return packet.fragments(600, ident)

    whole = [Packet(START_US, ("10.0.0.9", port), SERVER, bytes(50)) for port in range(1000, 1004)]
    ours, theirs = parts(50000, 1) + parts(50000, 3), parts(50001, 2)
    mixed = random.Random(1).sample(ours + theirs, len(ours + theirs))
    expected = rewrapped([each for each in mixed if each in ours], wrap)
    wanted = Wanted(community_ids={id_of(CLIENT, SERVER, udp=True)})
    assert chosen(wanted, rewrapped(whole + mixed, wrap)) == expected


def test_a_fragmented_wrapper_is_written_whole_though_its_parts_lie_far_apart(chosen):
    def parts(packet, ident):
        inside = b"\x08\0\0\0\0\0\x07\0" + packet.data
        return Packet(START_US, ("198.51.100.1", 9), ("198.51.100.2", 4789), inside).fragments(64, ident)

    ours, theirs = parts(ASKED[3], 1), parts(OTHERS[3], 2)
    filler = [Frame(START_US, OTHERS[0].data)] * 3 * PACKETS_AT_ONCE
    assert chosen(BY_ID, ours[:1] + theirs + filler + ours[1:]) == ours


def test_a_host_has_all_its_ip_packets_and_no_others(chosen):
    def frame(source, destination, protocol, **options):
        return Frame(START_US, ethernet(ip_packet(source, destination, protocol, bytes(32), **options)))

    ours = [frame("10.0.0.1", "192.0.2.1", 1), frame("192.0.2.1", "10.0.0.1", 17, offset=800, ident=5)]
    others = [frame("10.0.0.10", "192.0.2.1", 1), frame("::a00:1", "2001:db8::1", 58)]
    arp = [Frame(START_US, MACS + b"\x08\x06" + bytes(28)), Frame(START_US, outer(47, b"")[:20])]
    assert chosen(pattern("10.0.0.1"), ours + others + arp) == ours
    assert chosen(pattern("0.0.0.0/0"), ours + others + arp) == ours + others[:1]
    assert chosen(pattern("2001:db8::/32"), ours + others + arp) == others[1:]


def test_a_pair_leaves_out_other_ports_and_the_reverse_roles(chosen):
    other_port = tls_connection(SIZES, client=CLIENT, server=(SERVER[0], 8443))
    reverse = tls_connection(SIZES, client=(SERVER[0], 50000), server=(CLIENT[0], 443))
    assert chosen(BY_PAIR, merged(ALL, other_port, reverse)) == frames(ASKED)


def test_a_community_id_tells_tcp_from_udp_and_holds_for_ipv6(chosen):
    quic = quic_connection(SIZES, client=CLIENT, server=SERVER)
    assert chosen(BY_ID, merged(ALL, quic)) == frames(ASKED)
    ipv6 = Wanted(community_ids={id_of(("2001:db8::1", 50000), ("2001:db8:ffff::53", 443), udp=True)})
    assert chosen(ipv6, ALL) == frames(each for each in OTHERS if ":" in each.source[0])


def test_a_time_span_includes_both_its_ends(chosen):
    since_us, until_us = ASKED[4].ts_us, ASKED[-5].ts_us
    found = chosen(BY_ID._replace(since=since_us / 1e6, until=until_us / 1e6), ALL)
    assert found == frames(each for each in ASKED if since_us <= each.ts_us <= until_us)
    assert 0 < len(found) < len(ASKED)


def exchange(name, client=CLIENT, server=RESOLVER, ident=1, repeats=True):
    query, answer = message(name, 16, ident), message(name if repeats else None, 16, ident, 0x8180)
    return [Packet(START_US, client, server, query), Packet(START_US, server, client, answer)]


def test_a_domain_has_the_clients_messages_about_it_through_any_resolver(chosen):
    ours = [
        *exchange("aa.t.example"),
        *exchange("Bb.T.eXample", server=("8.8.8.8", 53)),
        *exchange("t.example", server=("192.0.2.9", 5300)),
        *exchange("cc.t.example", ident=7, repeats=False),
    ]
    others = [
        *exchange("aa.not.example"),
        *exchange("a\x01t.example"),
        *exchange("t.example.org"),
        *exchange("example", ident=8, repeats=False),
        *exchange("aa.t.example", client=("10.0.0.2", 50000)),
        *exchange("aa.t.example", client=("10.0.0.2", 50000), server=(CLIENT[0], 53)),
    ]
    assert chosen(BY_DOMAIN, others + ours + others + ASKED) == frames(ours)


def test_a_domain_is_read_as_reports_spell_it(chosen):
    ours = exchange("aa.t \x01.example")
    assert chosen(pattern(CLIENT[0], domain=r"t\x20\x01.example"), ours + exchange("t.example")) == frames(
        ours
    )


@pytest.mark.parametrize("apart", [False, True], ids=["with its length", "after its length"])
def test_a_tcp_connection_that_asks_about_the_domain_is_written_whole(apart, chosen):
    def connection(port, *names):
        parts = [part for name in names for part in (len(message(name, 16)).to_bytes(2), message(name, 16))]
        writes = [(START_US + 10**5, True, part) for part in (parts if apart else [b"".join(parts)])]
        return tcp_connection(writes, client=(CLIENT[0], port), server=RESOLVER)

    ours = connection(50000, "www.example", "aa.t.example")
    assert chosen(BY_DOMAIN, merged(ours, connection(50001, "www.example"))) == frames(ours)


def test_damaged_frames_never_stop_it(chosen):
    rng = random.Random(2)
    sound = frames(exchange("aa.t.example") + [replace(each, destination=RESOLVER) for each in ASKED])
    damaged = []
    for frame in rng.choices(sound + rewrapped(sound, tzsp), k=20_000):
        data = bytearray(frame.data[: rng.randrange(1, 140)])
        data[rng.randrange(len(data))] = rng.randrange(256)
        damaged.append(Frame(START_US, bytes(data)))
    found = chosen(BY_DOMAIN._replace(community_ids=BY_ID.community_ids), damaged)
    assert found and set(found) < set(damaged)


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
@pytest.mark.parametrize("links", [(1, 1), (1, 101)], ids=["one link type", "two"])
def test_tshark_sees_the_same_frames_to_the_nanosecond(links, tmp_path):
    def listing(path, *options):
        fields = "frame.time_epoch", "frame.len", "frame.cap_len", "frame.encap_type", "frame.md5_hash"
        command = ["tshark", "-n", "-r", path, "-o", "frame.generate_md5_hash:TRUE", "-Tfields", *options]
        command += [f"-e{field}" for field in fields]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    capture = pcapng([], link=links[0], resolution=9) + block(1, struct.pack("<HxxI", links[1], 0))
    for number, packet in enumerate(ALL):
        interface = number % 2
        data = packet.data[14 * (links[interface] == 101) :]
        ticks = packet.ts_us if interface else packet.ts_us * 1000 + 7 * number % 1000
        header = struct.pack("<5I", interface, *divmod(ticks, 2**32), len(data[:99]), len(data))
        capture += block(6, header + data[:99])
    (source := tmp_path / "in.pcapng").write_bytes(capture)
    (output := tmp_path / "out").write_bytes(extracted(BY_ID, source))
    assert output.read_bytes()[:4] == (b"\x4d\x3c\xb2\xa1" if links == (1, 1) else b"\n\r\r\n")
    expected = listing(source, "-Y", f"ip.addr == {CLIENT[0]}")
    assert len(expected) == len(ASKED)
    assert listing(output) == expected
    assert extracted(BY_ID, output) == output.read_bytes()
