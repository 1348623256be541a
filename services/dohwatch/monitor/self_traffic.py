"""Tells the agent's own traffic from the network's. Probes and offloads are small exchanges, as DNS is."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address

import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.scored import Mask
from dohwatch_flows.addresses import address_text, packed


def own_rows(rows: NDArray[np.void], listening: tuple[str, int], edges: Iterable[str]) -> Mask:
    """Which rows of a batch are TCP connections to the agent, or to one of these edges."""
    facts, own = rows["facts"], np.zeros(len(rows), np.bool_)
    servers = [listening]
    for edge in edges:
        host, _, number = edge.rpartition(":")
        servers.append((host.strip("[]"), int(number)))
    for host, port in servers:
        chosen = np.flatnonzero((facts["server_port"] == port) & ~rows["quic"])
        addresses = facts["server_ip"][chosen].tolist()
        matching = {address for address in set(addresses) if _is(host, address)}
        own[chosen] |= np.array([address in matching for address in addresses], np.bool_)
    return own


def is_local(address: bytes) -> bool:
    """This sends nothing. A route to one of the machine's own addresses starts from that address."""
    text = address_text(address)
    try:
        with socket.socket(socket.AF_INET6 if ":" in text else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((text, 1))
            return bool(probe.getsockname()[0] == text)
    except OSError:  # no route
        return False


def _is(host: str, address: bytes) -> bool:
    try:
        return is_local(address) if ip_address(host).is_unspecified else packed(host) == address
    except (OSError, ValueError):  # a name
        return False
