"""Frames exchanges as QUIC datagrams, with HTTP/3 or on bare streams."""

from collections.abc import Iterable
from math import inf
from random import Random

from dohwatch_models.simulation.draw import size, spread, weighted
from dohwatch_models.simulation.exchange import ABSENT, Exchange
from dohwatch_models.simulation.framing import Compressor, Headers, Record, timed

_SEAL, _ACK, _STREAM, _FRAME = 18, 5, 4, 3
# In this share of connections the first requests travel with the handshake (0-RTT), and so are no records.
_EARLY_SHARE, _EARLY_MS = 0.15, 3


class _Side:
    def __init__(self, rng: Random, sign: int, records: list[Record]) -> None:
        self._rng, self._sign, self._records = rng, sign, records
        # A datagram carries its receiver's connection id. Chrome's is empty, Google's has 8 bytes and
        # Cloudflare's 20.
        ids = {0: 0.5, 4: 2, 8: 5, 16: 1, 20: 3.5} if sign > 0 else {0: 6, 3: 1.5, 4: 1.5, 8: 2.5, 20: 1}
        self._overhead = _SEAL + weighted(rng, ids) + rng.randint(0, 1)
        self._most = rng.choice((1200, 1250, 1252, 1350, 1357))
        self._acks_alone, self._ack_ms = rng.choice((0.15, 0.5, 0.9, 1)), rng.choice((0.1, 1, 25))
        # Google's servers end each stream in a datagram of its own.
        self._ends_apart = rng.random() < (0.1 if sign > 0 else 0.35)
        self._adds_acks = rng.choice((0, 0.05, 0.4))  # to the datagrams that carry data
        self._credits = weighted(rng, {0.0: 4, 0.3: 3, 1.0: 3})

    def send(self, at: float, length: int) -> None:
        rng = self._rng
        length += (
            _STREAM + (rng.random() < 0.15) + (rng.random() < self._adds_acks) * (_ACK + rng.randint(0, 1))
        )
        room = self._most - self._overhead
        for done in range(0, min(length, 40 * room), room):
            self._records.append((at, self._sign * (min(length - done, room) + self._overhead)))
        if self._ends_apart:
            self._records.append((at + 0.05, self._sign * (self._overhead + _STREAM)))

    def acknowledge(self, at: float) -> None:
        if self._rng.random() < self._acks_alone:
            length = self._overhead + _ACK + self._rng.choice((0, 0, 1, 2))
            self._records.append((at + self._ack_ms, self._sign * length))

    def credit(self, at: float) -> None:
        """What follows a message besides its ACK: QPACK's receipt for its headers, or more streams."""
        if self._rng.random() < self._credits:
            length = self._overhead + _ACK + self._rng.choice((0, 0, 2, 4, 4, 5, 8))
            self._records.append((at + self._rng.choice((0.1, 0.1, 20)), self._sign * length))

    def ping(self, at: float) -> None:
        self._records.append((at, self._sign * (self._overhead + 3)))

    def greet(self, at: float) -> None:
        """Tickets, new connection ids, settings and probes for the path's MTU."""
        rng = self._rng
        for _ in range(rng.randint(0, 3 if self._sign > 0 else 4)):
            large = (
                rng.randint(1250, 1450)
                if rng.random() < 0.15
                else size(rng, 30, 900 if self._sign < 0 else 120)
            )
            self._records.append((at + rng.expovariate(0.3), self._sign * large))
            self.acknowledge(at + rng.expovariate(0.1))


def quic(talk: Iterable[Exchange], rng: Random, headers: Headers | None) -> list[Record]:
    """HTTP/3 if there are `headers`."""
    records: list[Record] = []
    client, server = _Side(rng, 1, records), _Side(rng, -1, records)
    packers = [Compressor(rng, usual, 0.55) for usual in headers or ()]
    early_until = _EARLY_MS if rng.random() < _EARLY_SHARE else -inf
    keep_alive, heard = weighted(rng, {inf: 6, 15_000: 2, spread(rng, 5000, 60_000): 1}), 0.0
    for number, (asked, answered, exchange) in enumerate(timed(talk, rng, serial=False)):
        arrived, body, answer = answered - exchange.service, exchange.body, exchange.answer
        if number == 0:
            client.greet(0)
            server.greet(rng.choice((0, arrived)))
        while asked - heard > keep_alive:
            heard += keep_alive
            client.ping(heard)
            server.acknowledge(heard + arrived - asked)
        heard = max(heard, answered)
        if packers:
            body += 2 * _FRAME + packers[0].block(exchange.path, body, exchange.repeated)
            answer += 2 * _FRAME + packers[1].block(exchange.head, answer, at=answered)
        if body != ABSENT:
            if asked > early_until or answer == ABSENT:
                client.send(asked, body)
            server.acknowledge(arrived - 0.2)
        if answer != ABSENT:
            server.send(answered, answer)
            client.acknowledge(answered)
            client.credit(answered)
            server.credit(answered + arrived - asked)
    return sorted(records, key=lambda record: record[0])
