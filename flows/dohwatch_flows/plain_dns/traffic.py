"""What every report of plain DNS has: its two ends, its times and its volume."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch_flows.addresses import as_addresses
from dohwatch_flows.names import printable
from dohwatch_flows.packets import SECOND_US


class DnsTraffic(msgspec.Struct, frozen=True):
    """The totals so far. The port, the transport and a tunnel's resolver are those of the first message."""

    client_ip: bytes  # 16 bytes; see `addresses.address_text`
    client_port: int
    server_ip: bytes  # the resolver
    server_port: int
    tcp: bool
    vlan: int
    tunnel: int  # the VNI, GRE key, TEID or MPLS label; 0 if none
    ts: float
    last_ts: float
    queries: int
    packets: int
    bytes_up: int  # whole frames
    bytes_down: int


def traffic_fields(traffic: NDArray[np.void]) -> list[tuple[Any, ...]]:
    """The fields of `DnsTraffic` for each row of `state.Traffic`."""
    ends = traffic["ends"]
    columns = (
        as_addresses(ends["client"]),
        ends["client_port"],
        as_addresses(ends["server"]),
        ends["server_port"],
        ends["tcp"],
        ends["vlan"],
        ends["tunnel"],
        traffic["first_us"] / SECOND_US,
        traffic["last_us"] / SECOND_US,
        query_counts(traffic),
        traffic["packets"],
        traffic["bytes_up"],
        traffic["bytes_down"],
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def query_counts(traffic: NDArray[np.void]) -> NDArray[np.int64]:
    """Answers stand for their queries where the capture lacks those."""
    counts: NDArray[np.int64] = np.where(traffic["queries"] > 0, traffic["queries"], traffic["answers"])
    return counts


def name_text(text: np.void) -> str:
    """A row of `state.Text` as printable ASCII. Other bytes, and dots inside a label, appear as `\\xNN`."""
    data, labels = text["data"][: text["size"]].tobytes(), []
    while data:
        labels.append(printable(data[1 : 1 + data[0]]).replace(".", r"\x2e"))
        data = data[1 + data[0] :]
    return ".".join(labels)
