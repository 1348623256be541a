"""Asks the servers that live traffic makes suspects a real query, where the user has asked for that."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch.detect.result import Connection
from dohwatch.detect.scored import Mask
from dohwatch.monitor.self_traffic import is_local
from dohwatch.probe.inputs import ScanRow
from dohwatch.probe.queue import CAPACITY, ProbeQueue
from dohwatch.probe.servers import Proof, Server
from dohwatch_flows.addresses import address_text

CLOSING_S = 1.0  # the last packets of a probe's connection come after its answer

log = logging.getLogger(__name__)


class ProbeSettings(NamedTuple):
    tunnels: bool  # whether the servers of tunnels are asked too
    rate: float = 1.0  # queries a second


class Probing:
    """`proven` is given the detector's key of each server that answers."""

    def __init__(self, settings: ProbeSettings, proven: Callable[[bytes], None]) -> None:
        self.queue = ProbeQueue(self._answered, tunnels=settings.tunnels, rate=settings.rate)
        self._proven = proven
        self._keys: OrderedDict[Server, bytes] = OrderedDict()

    def offer(self, key: bytes, connection: Connection) -> None:
        row = msgspec.convert(connection, ScanRow, from_attributes=True)
        tunnel, worth = row.verdict == "tunnel", row.worth_a_probe()
        if not (worth or tunnel) or (server := row.server()) is None:
            return
        if tunnel:
            self.queue.avoid(server)
        if worth:
            self._keys[server] = key
            self._keys.move_to_end(server)
            if len(self._keys) > CAPACITY:
                self._keys.popitem(last=False)
            self.queue.offer(server)

    def own_rows(self, rows: NDArray[np.void]) -> Mask:
        """Which rows are the probes themselves, or the agent would report its own machine.

        They are the connections from this machine that began and ended while their server was being asked.
        """
        facts, own = rows["facts"], np.zeros(len(rows), np.bool_)
        for server, began, ended in self.queue.recent:
            during = (facts["ts"] >= began) & (facts["last_ts"] <= ended + CLOSING_S)
            for row in np.flatnonzero(during & (facts["server_port"] == server.port)).tolist():
                client, address = facts[["client_ip", "server_ip"]][row].item()
                own[row] |= (server.via_proxy or address_text(address) == server.host) and is_local(client)
        return own

    def _answered(self, proof: Proof) -> None:
        log.info("%s answered a probe: %s", proof.server, proof.how)
        if (key := self._keys.get(proof.server)) is not None:
            self._proven(key)
