"""Wrappers that no decoder knows, and payloads that only look like them."""

import random
import struct
from dataclasses import replace

import pytest

from dohwatch_flows.coverage import Count, Kind
from dohwatch_flows.decode.wrappers import FRAMES
from dohwatch_flows.meter import Meter
from dohwatch_flows.tracking.state import BATCH_SLICES
from tests.flows.carriers import (
    UNKNOWN_WRAPS,
    aggregated,
    amsdu,
    checksummed,
    ip_of,
    outer,
    outer_udp,
    pktap,
    rewrapped,
    tzsp,
    without_length,
)
from tests.flows.live.wiring import chunks
from tests.flows.metering import connections_of, metered, only
from tests.flows.traffic import CLIENT, SERVER, START, quic_connection, tcp_connection, tls_connection
from tests.flows.wire import MACS, UDP, Frame, Packet, ethernet, ip_packet, merged, pcap, tagged, udp

SIZES = [61, -357, 93, -3100] * 3
IPV6 = {"client": ("2001:db8::1", 50000), "server": ("2001:db8:ffff::53", 443)}
PACKETS = tls_connection(SIZES, sni="a.example")
IPS = [checksummed(ip_of(packet)) for packet in PACKETS]
TZSP_HEADER = b"\x01\0\0\x01\x01"


def seen(capture):
    """What a connection shows, whatever carries it."""
    return sorted(
        (each.client, each.quic, each.names.sni, each.sizes, each.times_ms, each.ts, each.packets, each.flags)
        for each in metered(capture)[0]
    )


def frames_of(datas):
    return [Frame(START * 10**6 + number, data) for number, data in enumerate(datas)]


def total(frames):
    return Count(len(frames), sum(len(frame.data) for frame in frames))


@pytest.mark.parametrize("ends", [{}, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("build", [tls_connection, quic_connection])
@pytest.mark.parametrize("name", UNKNOWN_WRAPS)
def test_a_wrapped_connection_is_whole_from_its_first_packet(name, build, ends):
    link, wrap = UNKNOWN_WRAPS[name]
    packets = build(SIZES, sni="a.example", **ends)
    frames = rewrapped(packets, wrap)
    assert seen(pcap(frames, link=link)) == seen(pcap(packets))
    assert list(metered(pcap(frames, link=link))[1].counts.values()) == [total(frames)]


def test_every_packet_of_an_aggregate_is_read_and_its_bytes_count_once():
    frames = aggregated(PACKETS, within_us=10**6)
    assert len(frames) < len(PACKETS) - 5
    found = only(pcap(frames, link=127))
    assert (found.sizes, found.names.sni, found.flags) == (SIZES, "a.example", 0)
    assert (found.packets, found.bytes) == (len(PACKETS), total(frames).bytes)


def test_an_aggregate_is_finished_after_it_has_filled_the_output():
    """Each new handshake on the same ports ends a connection, and so writes a slice."""
    hello = next(packet for packet in PACKETS if packet.payload)
    count = BATCH_SLICES + 100
    # Equal hellos would be the two sides of a firewall.
    payloads = [hello.payload[:-1] + bytes([number]) for number in range(2)]
    ips = [ip_of(replace(hello, sequence=at << 31, payload=each)) for at, each in enumerate(payloads)]
    frames = frames_of([*map(amsdu, IPS[:6])] + [amsdu(*ips * 14)] * (count // 28))
    connections, coverage = metered(pcap(frames, link=127))
    assert len(connections) > BATCH_SLICES
    assert coverage.packets == 6 + count // 28 * 28


def test_packets_that_come_one_by_one_give_the_same_connection():
    meter, frames, batches = Meter(), rewrapped(PACKETS, tzsp), []
    for frame in frames:
        for buffer, packets in chunks([frame]):
            batches += meter.feed(buffer, packets)
    assert connections_of([*batches, *meter.finish()]) == [only(pcap(frames))]


def test_frames_without_ip_do_not_keep_a_wrapper_from_being_found():
    arp = outer_udp(37008, TZSP_HEADER + MACS + b"\x08\x06" + bytes(28))
    frames = [
        each for frame in rewrapped(PACKETS, tzsp) for each in [frame._replace(data=arp)] * 50 + [frame]
    ]
    assert seen(pcap(frames)) == seen(pcap(PACKETS))


def test_fragments_are_joined_inside_and_outside_a_wrapper():
    frames = []
    for ident, packet in enumerate(PACKETS):
        for number, part in enumerate(packet.fragments(1024, ident)):
            mirrored = Packet(
                part.ts_us, ("198.51.100.1", 9), ("198.51.100.2", 37008), tzsp(ip_of(part))[42:]
            )
            frames += mirrored.fragments(512, 10 * ident + number)
    assert only(pcap(frames)).sizes == SIZES


def test_segments_whose_length_is_left_to_the_network_card_are_read_at_the_known_offset():
    def wrap(ip):
        return pktap(ip)[:122] + (without_length(ip)[14:] if len(ip) > 1000 else checksummed(ip))

    assert seen(pcap(rewrapped(PACKETS, wrap), link=258)) == seen(pcap(PACKETS))


def test_equal_addresses_in_two_vlans_of_a_mirror_are_two_connections():
    def in_vlan(vlan):
        return rewrapped(PACKETS, lambda ip: outer_udp(37008, TZSP_HEADER + tagged(vlan)(checksummed(ip))))

    connections, _ = metered(pcap(merged(in_vlan(5), in_vlan(6))))
    assert [(each.vlan, each.sizes) for each in connections] == [(5, SIZES), (6, SIZES)]


def sflow(ip):
    sample = ethernet(ip)[:128]
    record = struct.pack("!6I", 1, 16 + len(sample), 1, len(ip) + 18, 4, len(sample)) + sample
    return outer_udp(9999, struct.pack("!7I", 5, 1, 7, 0, 1, 1, 1) + struct.pack("!2I32x", 1, 32) + record)


def icmp_error(ip):
    return outer(1, b"\x03\x03" + bytes(6) + ip)


def file_transfer():
    content = pcap(frames_of(map(ethernet, IPS * 5)))
    return [outer_udp(69, b"\0\x03\0\0" + content[at : at + 512]) for at in range(0, len(content), 512)]


HELLO = next(ip for ip in IPS if b"a.example" in ip)
NOISE = random.Random(0).randbytes(1 << 16)
NOT_TRAFFIC = {
    "ICMP quotes": map(icmp_error, IPS),
    "ICMPv6 quotes": (ethernet(ip_packet("fd00::1", "fd00::2", 58, b"\x01" + bytes(7) + ip)) for ip in IPS),
    "ICMP quotes in a mirror": (tzsp(icmp_error(ip)[14:]) for ip in IPS),
    "sFlow samples": map(sflow, IPS),
    "IPFIX samples": (outer_udp(4739, struct.pack("!HH20x", 10, 24 + len(ip)) + ip) for ip in IPS),
    "cut samples": (outer_udp(9999, bytes(30) + ip[:100]) for ip in IPS if len(ip) > 100),
    "a capture being copied": file_transfer(),
    "a lone forgery": [outer_udp(9999, NOISE[:200]), tzsp(HELLO), outer_udp(37008, NOISE[:200])],
    "copies of a lone forgery": [tzsp(HELLO)] * 5,
    "forgeries at different offsets": (outer_udp(9999, bytes(at) + ip) for at, ip in enumerate(IPS)),
    "forgeries in different flows": (outer(UDP, udp(100 + n, 900 + n, ip)) for n, ip in enumerate(IPS)),
    "more forgeries than can wait": (outer(UDP, udp(7000 + n, 9000 + n, HELLO)) for n in range(2 * FRAMES)),
    "noise": (outer(50, NOISE[at : at + 300]) for at in range(0, len(NOISE), 30)),
}


@pytest.mark.parametrize("name", NOT_TRAFFIC)
def test_what_only_looks_like_a_wrapper_gives_no_connection_and_is_counted(name):
    frames = frames_of(NOT_TRAFFIC[name])
    connections, coverage = metered(pcap(frames))
    assert connections == []
    assert list(coverage.counts.values()) == [total(frames)]
    assert set(coverage.counts) < {Kind.OTHER_UDP, Kind.OTHER_IP, Kind.VPN}


def stuffed(packets, keep):
    """Each long payload ends in a sound IP packet, at the same offset."""

    def stuff(number, payload):
        inner = ip_packet("10.6.6.6", "10.7.7.7", UDP, udp(number, 9, payload[keep + 28 :]))
        return payload[:keep] + checksummed(inner)

    return [
        replace(packet, payload=stuff(number, packet.payload)) if len(packet.payload) > keep + 40 else packet
        for number, packet in enumerate(packets)
    ]


@pytest.mark.parametrize("handshake", [True, False])
@pytest.mark.parametrize("build", [tls_connection, quic_connection])
@pytest.mark.parametrize("port", [443, 9999])
def test_payloads_that_look_like_ip_do_not_hide_their_own_connection(build, handshake, port):
    sizes = [200, -300] * 10
    packets = build(sizes, handshake=handshake, server=(SERVER[0], port))
    data = [packet for packet in packets if len(packet.payload) in (200, 300)][-len(sizes) :]
    forged = dict(zip(data, stuffed(data, 30), strict=True))
    assert only(pcap([forged.get(packet, packet) for packet in packets])).sizes == only(pcap(packets)).sizes


def test_a_connection_is_not_hidden_by_opening_its_flow_as_a_wrapper():
    opening = [Packet(START * 10**6 - 9 + n, CLIENT, SERVER, bytes(30) + ip) for n, ip in enumerate(IPS[:3])]
    packets = quic_connection([200, -300] * 10)
    forged = packets[:-20] + stuffed(packets[-20:], 30)
    found = only(pcap(opening + forged))
    assert found.sizes == [200, -300] * 10
    assert found.bytes >= total(forged[1:]).bytes


def test_dns_messages_that_hold_ip_packets_stay_dns():
    question = b"id\x01\0\0\x01" + bytes(6) + b"\x01t\x07example\0\0\x0a\0\x01"
    frames = frames_of(outer_udp(53, question + ip) for ip in IPS)
    connections, coverage = metered(pcap(frames))
    assert (connections, coverage.counts) == ([], {Kind.PLAIN_DNS: total(frames)})


def test_a_tcp_stream_is_never_opened():
    inner = [checksummed(ip_packet("10.6.6.6", "10.7.7.7", UDP, udp(n, 9, bytes(20)))) for n in range(9)]
    packets = tcp_connection([(999, True, ip) for ip in inner])
    assert list(metered(pcap(packets))[1].counts) == [Kind.OTHER_TCP]


def test_trust_does_not_pass_to_an_unrelated_capture():
    connections, _ = metered(pcap(rewrapped(PACKETS, tzsp)), pcap([Frame(10**6, tzsp(HELLO))]))
    assert len(connections) == 1


def test_damaged_wrappers_lose_no_packet_from_the_count():
    rng, frames = random.Random(1), []
    for link, wrap in UNKNOWN_WRAPS.values():
        for frame in rewrapped(PACKETS + tls_connection(SIZES, **IPV6), wrap) * 10 if link == 1 else []:
            data = bytearray(frame.data)
            for _ in range(rng.randrange(3)):
                data[rng.randrange(min(len(data), 160))] = rng.choice([0, 6, 17, 0x45, 0x4F, 0x60, 0xFF])
            frames.append(frame._replace(data=bytes(data[: rng.choice([9999, 9999, rng.randrange(1, 200)])])))
    for snap in (90, 120, 9999):
        counts = metered(pcap(frames, snap=snap))[1].counts.values()
        assert sum(count.bytes for count in counts) == total(frames).bytes
