"""A real node that translates its pod's addresses, watched on `any`."""

import shutil
import socket
import time
from contextlib import ExitStack

import pytest

from dohwatch_flows.live.rings import HANDOVER_US, Rings
from dohwatch_flows.live.sockets import ANY, CaptureSettings, Sockets
from dohwatch_flows.meter import Meter
from tests.deploy.network import Network
from tests.flows.live.wiring import play
from tests.flows.metering import connections_of
from tests.flows.traffic import quic_connection, tls_connection

SIZES = [80, -200, 4000, -3000] * 3
RING_BYTES = 4 << 20
ADDRESSES = {  # of the pod, the bridge, the uplink, two servers, and a Service that stands for the first
    socket.AF_INET: ("10.1.0.2", "10.1.0.1", "10.2.0.1", "10.2.0.2", "10.2.0.3", "10.96.0.1"),
    socket.AF_INET6: ("fd01::2", "fd01::1", "fd02::1", "fd02::2", "fd02::3", "fd96::1"),
}


class Site(ExitStack):
    def __init__(self, network, family):
        super().__init__()
        self.family = family
        self.pod_ip, bridge, self.node_ip, self.server_ip, self.other_ip, self.service_ip = ADDRESSES[family]
        self.pod, self.node, self.outside = (network.isolated() for _ in range(3))
        table, prefix = ("ip", "24") if family == socket.AF_INET else ("ip6", "64 nodad")
        for host in (self.pod, self.node, self.outside):  # or a new link would wait for a second
            host.run("tee", "/proc/sys/net/ipv6/conf/default/accept_dad", stdin="0")
        self.node.ip(
            "link add cni0 up type bridge",
            f"link add veth0 up master cni0 type veth peer name eth0 netns {self.pod.pid}",
            # Without offload, a large packet from the pod leaves in pieces.
            f"link add eth0 up gso_max_segs 1 type veth peer name eth0 netns {self.outside.pid}",
            f"address add {bridge}/{prefix} dev cni0",
            f"address add {self.node_ip}/{prefix} dev eth0",
        )
        self.pod.ip(
            "link set eth0 up",
            f"address add {self.pod_ip}/{prefix} dev eth0",
            f"route add default via {bridge}",
        )
        servers = (f"address add {each}/{prefix} dev eth0" for each in (self.server_ip, self.other_ip))
        self.outside.ip("link set eth0 up", *servers)
        forwarding = ("/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding")
        self.node.run("tee", *forwarding, stdin="1")
        rules = f"""table {table} nat {{
            chain arriving {{
                type nat hook prerouting priority -100
                {table} daddr {self.service_ip} dnat to {self.server_ip}
            }}
            chain leaving {{ type nat hook postrouting priority 100; oifname eth0 masquerade; }}
        }}"""
        self.node.run("nft", "-f", "-", stdin=rules)
        with self.node.entered():
            self._tap = Sockets(ANY, CaptureSettings((ANY,), 1, RING_BYTES, False, None))
        self.callback(self._tap.close)
        self._rings = Rings(1, RING_BYTES)
        self._rings.place(0, self._tap.each[0])

    def talk(self, host, protocol, name, *, to=None, served_by=None, port=0):
        """One whole connection over real sockets. Returns the client's address as the server saw it."""
        kind = socket.SOCK_STREAM if protocol is tls_connection else socket.SOCK_DGRAM
        with host.entered():
            client = socket.socket(self.family, kind)
        with self.outside.entered():
            server = socket.socket(self.family, kind)
        with client, server:
            for end in (client, server):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server.bind((served_by or self.server_ip, 443))
            client.bind(("", port))
            if kind == socket.SOCK_STREAM:
                server.listen()
                packets = protocol(SIZES, sni=name, mss=9000)
            else:
                packets = protocol([max(min(size, 1200), -1200) for size in SIZES], sni=name)
            client.connect((to or self.server_ip, 443))
            return play(packets, client, server)

    def seen(self):
        """Each connection's name, client, server and number of records."""
        meter, batches, until_us = Meter(), [], time.time() * 1e6 + HANDOVER_US
        while self._rings.until_us < until_us:
            time.sleep(0.02)
            with self._rings.packets(time.time()) as packets:
                batches += meter.feed(self._rings.memory, packets)
        found = connections_of([*batches, *meter.finish()])
        return [(each.names.sni, each.client[0], each.server[0], len(each.sizes)) for each in found]


@pytest.fixture(params=ADDRESSES, ids=["IPv4", "IPv6"])
def site(request):
    if not shutil.which("nft"):
        pytest.skip("translating addresses needs nft")
    with Network() as network, Site(network, request.param) as made:
        yield made


@pytest.mark.parametrize("protocol", [tls_connection, quic_connection])
def test_each_connection_is_seen_once_as_its_client_knows_it(site, protocol):
    assert site.talk(site.pod, protocol, "out.example") == site.node_ip
    assert site.talk(site.pod, protocol, "service.example", to=site.service_ip) == site.node_ip
    site.talk(site.node, protocol, "own.example")
    assert site.seen() == [
        ("out.example", site.pod_ip, site.server_ip, len(SIZES)),
        ("service.example", site.pod_ip, site.service_ip, len(SIZES)),
        ("own.example", site.node_ip, site.server_ip, len(SIZES)),
    ]


def test_a_pod_that_sends_the_same_datagrams_to_two_servers_has_two_connections(site):
    site.talk(site.pod, quic_connection, "a.example", port=5000)
    site.talk(site.pod, quic_connection, "a.example", port=5000, to=site.other_ip, served_by=site.other_ip)
    assert site.seen() == [
        ("a.example", site.pod_ip, each, len(SIZES)) for each in (site.server_ip, site.other_ip)
    ]


def test_the_node_is_seen_when_it_later_uses_the_port_of_a_translated_connection(site):
    site.talk(site.pod, quic_connection, "pod.example", port=5000)
    site.node.run("nft", "flush", "ruleset")
    time.sleep(1)  # for which leaving packets count as pieces of the last copy
    site.talk(site.node, quic_connection, "own.example", port=5000)
    assert [each[:2] for each in site.seen()] == [("pod.example", site.pod_ip), ("own.example", site.node_ip)]
