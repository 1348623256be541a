"""What tests of live capture share."""

import io
import os
import shutil
from math import inf

import pytest

from harness.live_link import FAR_END, chunks_of, own_network, replay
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
