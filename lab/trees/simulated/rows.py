"""Shows simulated connections to the DoHLyzer meter, as captures from many places would."""

import struct
from collections.abc import Iterable
from itertools import islice
from random import Random

import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.decode.headers import TCP
from dohwatch_flows.dohlyzer.table import HTTPS_PORT, add_packets, new_state, write_all
from dohwatch_flows.packets import PACKET, SECOND_US, Link
from dohwatch_models.simulation.draw import size, weighted
from dohwatch_models.training.columns.inputs import Matrix
from lab.trees.simulated.conversations import Conversation
from lab.trees.simulated.tcp import Segment, carried

_GROUP = 40  # conversations in one run of the meter
_HEADERS = struct.Struct(">B8xB2x8xHH8xB7x")  # IPv4 and TCP, with only what the meter reads
_FIRST_PORT = 1024
_LARGEST_PACKET = 1 << 16
_LINK_HEADERS = {14: 12, 16: 4, 0: 1, 18: 1, 20: 1}
_LEAST_ETHERNET_PAYLOAD = 46


def metered(
    conversations: Iterable[Conversation], captures: int, rng: Random
) -> tuple[Matrix, NDArray[np.int64]]:
    """The rows of so many captures of each conversation, and the number of each row's conversation."""
    state, values, numbers = new_state(0, False), list[Matrix](), []
    # A packet is only a length and its headers, which its connection and direction share.
    ends = [(_FIRST_PORT + number, HTTPS_PORT) for number in range(_GROUP * captures)]
    headers = b"".join(_HEADERS.pack(0x45, TCP, *ports, 0x50) for end in ends for ports in (end, end[::-1]))
    data, waiting = np.frombuffer(headers + bytes(_LARGEST_PACKET), np.uint8), iter(conversations)
    while group := list(islice(waiting, _GROUP)):
        packets = _interleaved(group, captures, rng)
        add_packets(state, data, packets)
        rows = np.asarray(state.rows)[: write_all(state)]
        state.control.rows = 0
        ports = np.maximum(rows["key"]["source_port"], rows["key"]["destination_port"])
        numbers.append(len(values) * _GROUP + (ports.astype(np.int64) - _FIRST_PORT) // captures)
        values.append(rows["values"].astype(np.float32))
    return np.concatenate(values), np.concatenate(numbers)


def _interleaved(group: list[Conversation], captures: int, rng: Random) -> NDArray[np.void]:
    # Connections that overlap bring on each other's cuts, at 90 s instead of 120.
    apart_s, connections = rng.choice((3, 30, 1000, 1000)), list[NDArray[np.void]]()
    for trip_ms, times_ms, sizes in group:
        records = np.empty(len(sizes), Segment.dtype)
        records["at_ms"], records["payload"], records["from_server"] = times_ms, np.abs(sizes), sizes < 0
        for _ in range(captures):
            packets = _captured(carried(records, trip_ms, rng), trip_ms, rng)
            packets["start"] += 2 * _HEADERS.size * len(connections)
            connections.append(packets)
            packets["ts_us"] += len(connections) * apart_s * SECOND_US
    packets = np.concatenate(connections)
    return packets[packets["ts_us"].argsort(kind="stable")]


def _captured(segments: NDArray[np.void], trip_ms: float, rng: Random) -> NDArray[np.void]:
    if rng.random() < 0.15:  # the capture began late
        segments = segments[rng.randrange(len(segments) // 2) :]
    if rng.random() < 0.25:  # or ended early
        segments = segments[: size(rng, min(len(segments), 30), len(segments))]
    from_server, link = segments["from_server"], weighted(rng, _LINK_HEADERS)
    # IPv6, and TCP's timestamps.
    lengths = segments["payload"] + _HEADERS.size + 20 * (rng.random() < 0.12) + 12 * (rng.random() < 0.68)
    tap = rng.choice((0, 0, 0, 0.3, 1)) * rng.random()  # of the way to the server
    if link and rng.random() < 0.7:  # a host's own frames are captured before they are padded
        lengths = np.maximum(lengths, _LEAST_ETHERNET_PAYLOAD * (from_server | (tap > 0)))
    packets = np.empty(len(segments), PACKET)
    packets["ts_us"] = 1000 * (segments["at_ms"] + tap * trip_ms * (0.5 - from_server))
    packets["start"], packets["link"] = _HEADERS.size * from_server, Link.RAW
    packets["captured"] = packets["length"] = lengths + link
    return packets
