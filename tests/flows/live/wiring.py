"""What tests of live capture share."""

import io
import os
import shutil
import socket
from math import inf

import pytest

from harness.live_link import FAR_END, chunks_of, own_network, replay
from tests.flows.traffic import CLIENT
from tests.flows.wire import pcap


@pytest.fixture
def network():
    """The test runs in a network namespace of its own, with a cable in it."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("making a network namespace needs root and iproute2")
    with own_network():
        yield


def chunks(packets):
    return chunks_of(io.BytesIO(pcap(packets)))


def send(packets, end=FAR_END, rate=inf):
    return replay(chunks(packets), rate, end)


def play(packets, client, server):
    """Sends their payloads between a connected socket and a bound one. Returns the client as served."""
    with server.accept()[0] if server.type == socket.SOCK_STREAM else server.dup() as served:
        for end in (client, served):
            end.settimeout(30)
        for packet in filter(lambda each: each.payload, packets):
            source, target = (client, served) if packet.source == CLIENT else (served, client)
            source.sendall(packet.payload)
            left = len(packet.payload)
            while left:
                received, sender = target.recvfrom(left)
                left -= len(received)
                if sender and target is served:  # of a datagram
                    served.connect(sender)
        return served.getpeername()[0]
