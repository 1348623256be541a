"""Real packet sockets, on cables in a namespace of the test's own."""

import socket
import time
from contextlib import ExitStack
from ctypes.util import find_library
from dataclasses import replace

import pytest

from dohwatch_common.errors import InputError
from dohwatch_flows.live.rings import HANDOVER_US, Rings
from dohwatch_flows.live.sockets import BLOCK_BYTES, CaptureSettings, Sockets, check, link_state
from dohwatch_flows.meter import Meter
from harness.live_link import WATCHED, add_cable, ip
from harness.processes import wait_for
from tests.flows.carriers import UNKNOWN_WRAPS, goes_up, rewrapped, wrapped
from tests.flows.live.wiring import send
from tests.flows.metering import connections_of, metered
from tests.flows.traffic import CLIENT, quic_connection, tls_connection
from tests.flows.wire import MACS, UDP, Frame, ethernet, ip_packet, merged, pcap, tagged, udp

SIZES = [80, -200, 90, -3000] * 5
RING_BYTES = 16 << 20
needs_libpcap = pytest.mark.skipif(not find_library("pcap"), reason="filters need libpcap")


def settings(*names, workers=1, filter=None, size=RING_BYTES):
    return CaptureSettings(names or (WATCHED,), workers, size, True, filter)


class Tap:
    def __init__(self, chosen, stack):
        for name in chosen.interfaces:
            wait_for(lambda name=name: link_state(name) == "up", "the link")
        self.frames = []
        self.sockets = [Sockets(name, chosen) for name in chosen.interfaces]
        self._rings = [Rings(len(self.sockets), chosen.buffer_bytes) for _ in range(chosen.workers)]
        for number, sockets in enumerate(self.sockets):
            stack.callback(sockets.close)
            for rings, sock in zip(self._rings, sockets.each, strict=True):
                rings.place(number, sock)

    def by_worker(self):
        """Each worker's connections in all that the kernel has kept."""
        left = sum(packets - dropped for packets, dropped in (each.counts() for each in self.sockets))
        self.packets, meters, give_up = (
            left,
            [(rings, Meter(), []) for rings in self._rings],
            time.time() + 30,
        )
        time.sleep(HANDOVER_US / 1e6)
        while left:
            assert time.time() < give_up
            for rings, meter, batches in meters:
                with rings.packets(time.time()) as packets:
                    batches += meter.feed(rings.memory, packets)
                    spans = packets[["start", "captured"]].tolist()
                    self.frames += [rings.memory[start : start + size].tobytes() for start, size in spans]
                left -= len(packets)
        return [connections_of([*batches, *meter.finish()]) for _, meter, batches in meters]

    def connections(self):
        return [each for own in self.by_worker() for each in own]


@pytest.fixture
def tap(network):
    with ExitStack() as stack:
        yield lambda *names, **options: Tap(settings(*names, **options), stack)


def untimed(connections):
    return sorted((replace(each, ts=0, last_ts=0, times_ms=[]) for each in connections), key=repr)


def test_connections_are_those_of_a_recording_with_the_tags_that_the_kernel_strips(tap):
    watching, plain = tap(), tls_connection(SIZES, sni="a.example")
    packets = merged(
        plain,
        wrapped(plain, tagged(10)),
        wrapped(plain, tagged(20, 300)),
        quic_connection(SIZES, sni="b.example", client=("fd00::1", 5000), server=("fd00::2", 443)),
    )
    send(packets)
    found = watching.connections()
    assert sorted(each.vlan for each in found) == [0, 0, 10, 300]
    assert untimed(found) == untimed(metered(pcap(packets))[0])


@pytest.mark.parametrize("name", ["lo", "any"])
def test_a_packet_on_loopback_is_seen_once(tap, name):
    watching = tap(name)
    with socket.socket(type=socket.SOCK_DGRAM) as client, socket.socket(type=socket.SOCK_DGRAM) as server:
        for end in (client, server):
            end.bind(("127.0.0.1", 0))
        packets = quic_connection(SIZES, sni="a.example")
        for packet in packets:
            source, target = (client, server) if packet.source == CLIENT else (server, client)
            source.sendto(packet.payload, target.getsockname())
    (found,) = watching.connections()
    assert (found.sizes, found.names.sni, found.packets) == (SIZES, "a.example", len(packets))


def test_any_makes_one_connection_of_packets_that_pass_two_interfaces(tap):
    watching, packets = tap("any"), tls_connection(SIZES, sni="a.example")
    send(packets)
    assert [each.sizes for each in watching.connections()] == [SIZES]
    assert watching.packets == 2 * len(packets)


def test_any_reads_nothing_of_what_a_ring_held_before(tap):
    """03 23, where a cooked header has the device's type, stands for a radiotap header."""
    size = 1 << 20
    watching = tap("any", size=size)
    filler = Frame(0, ethernet(ip_packet("10.0.0.1", "10.0.0.2", UDP, udp(1, 2, b"\x03\x23" * 700))))
    for _ in range(2 * size // BLOCK_BYTES):  # around the ring, a block at a time
        send([filler] * 80)
        watching.connections()
    send(tls_connection(SIZES, sni="a.example"))
    assert [(each.sizes, each.names.sni, each.flags) for each in watching.connections()] == [
        (SIZES, "a.example", 0)
    ]
    assert {frame[2:4] + frame[8:10] + frame[11:20] for frame in watching.frames} == {
        b"\0\0\0\x01" + bytes(9)
    }


@pytest.mark.parametrize("name", [WATCHED, "any"])
@pytest.mark.parametrize("wrapper", ["TZSP", "CAPWAP", "a made-up EtherType"])
def test_a_wrapper_is_opened_with_several_workers(tap, name, wrapper):
    watching = tap(name, workers=2)
    send(rewrapped(tls_connection(SIZES, sni="a.example"), UNKNOWN_WRAPS[wrapper][1]))
    assert [(each.sizes, each.names.sni, each.flags) for each in watching.connections()] == [
        (SIZES, "a.example", 0)
    ]


def test_a_tag_on_one_direction_does_not_send_it_to_another_worker(tap):
    def wrap(ip):
        return MACS + (b"\x89\x88" + bytes(6)) * goes_up(ip) + ethernet(ip)[12:]

    watching = tap(workers=3)
    for n in range(1, 7):
        send(wrapped(tls_connection(SIZES, client=(f"10.0.0.{n}", 1000)), wrap))
    assert [(each.sizes, each.flags) for each in watching.connections()] == [(SIZES, 0)] * 6


@needs_libpcap
@pytest.mark.parametrize(
    ("name", "expression", "kept"),
    [
        (WATCHED, "tcp port 853", ["dot"]),
        (WATCHED, "vlan 10", ["tagged"]),
        (WATCHED, "not port 853", ["tagged", "web"]),
        ("any", "tcp port 853", ["dot"]),
    ],
)
def test_a_filter_chooses_the_packets(tap, name, expression, kept):
    watching = tap(name, filter=expression)
    send(tls_connection(SIZES, sni="dot", server=("192.0.2.1", 853)))
    send(tls_connection(SIZES, sni="web"))
    send(wrapped(tls_connection(SIZES, sni="tagged", client=("10.0.0.2", 1)), tagged(10)))
    assert sorted(each.names.sni for each in watching.connections()) == kept


def in_vxlan(packet, number):
    """As real tunnel ends do, each direction has an outer source port of its own."""
    ends, port = (f"172.16.0.{number}", "172.16.1.1"), 40000 + number
    if packet.source[1] == 443:
        ends, port = ends[::-1], port + 777
    inner = b"\x08\0\0\0\0\0\x07\0" + packet.data
    return Frame(packet.ts_us, ethernet(ip_packet(*ends, UDP, udp(port, 4789, inner))))


def test_workers_share_the_connections_and_each_sees_its_own_whole(tap):
    watching, packets = tap(workers=3), []
    for n in range(1, 13):
        packets += tls_connection(SIZES, client=(f"10.0.0.{n}", 1000))
        packets += tls_connection(SIZES, client=(f"fd00::{n}", 1000), server=("fd00::1:1", 443))
        packets += wrapped(tls_connection(SIZES, client=(f"10.1.0.{n}", 1000)), tagged(5, 6))
        packets += [in_vxlan(packet, n) for packet in tls_connection(SIZES, client=(f"10.2.0.{n}", 1000))]
        for number, packet in enumerate(quic_connection(SIZES, client=(f"10.3.0.{n}", 1000))):
            packets += packet.fragments(800, number + 1)
    send(packets)
    shares = watching.by_worker()
    assert min(map(len, shares)) >= 10
    assert [(each.sizes, each.flags) for own in shares for each in own] == [(SIZES, 0)] * 60


@pytest.mark.parametrize("workers", [1, 2])
def test_the_two_halves_of_a_tap_are_put_in_step(tap, workers):
    add_cable("back")
    watching = tap(WATCHED, "back", workers=workers)
    ip("link set back down", "link set back up")
    wait_for(lambda: link_state("back") == link_state("back-far") == "up", "the link")
    for n in range(1, 3):
        for packet in quic_connection(SIZES[:8], client=(f"10.0.0.{n}", 1000)):
            send([packet], "back-far" if packet.source[1] == 443 else f"{WATCHED}-far")
    assert [each.sizes for each in watching.connections()] == [SIZES[:8]] * 2


def test_a_full_ring_counts_what_it_drops_and_goes_on(tap):
    watching = tap(size=1 << 20)
    sent = send([Frame(0, ethernet(ip_packet("10.0.0.1", "10.0.0.2", UDP, udp(1, 2, bytes(1400)))))] * 2000)
    counts = watching.sockets[0].counts()
    assert counts[0] == sent
    assert sent - 750 < counts[1] < sent


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        (settings("eth9"), "no interface 'eth9'; choose from lo, "),
        (settings("x" * 40), "no interface"),
        (settings("any", "lo"), "give it alone"),
        pytest.param(settings(filter="port of call"), "cannot use the filter", marks=needs_libpcap),
    ],
)
def test_what_could_never_work_is_refused(network, chosen, words):
    with pytest.raises(InputError, match=words):
        check(chosen)


def test_sockets_stay_bound_under_another_name_until_the_interface_goes(tap):
    ip(f"link property add dev {WATCHED} altname enp9s0")
    (sockets,) = tap("enp9s0").sockets
    assert sockets.bound
    ip(f"link del {WATCHED}")
    assert not sockets.bound
    add_cable("enp9s0")
    assert not sockets.bound
