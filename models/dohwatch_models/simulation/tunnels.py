"""The sizes and times of tunnels, over the range that the known tools' designs span."""

from random import Random

from dohwatch_models.simulation import lookups
from dohwatch_models.simulation.draw import near, size, spread, weighted
from dohwatch_models.simulation.exchange import Exchange, Talk
from dohwatch_models.simulation.resolving import Resolving

_LONGEST_NAME = 253


class _Tunnel:
    """Lengths are characters of a name, or bytes of an answer's data."""

    def __init__(self, resolving: Resolving, rng: Random) -> None:
        self._resolving, self.rng = resolving, rng
        self._empty_up = size(rng, 8, 30) + size(rng, 6, 50)
        self._full_up = rng.randint(235, _LONGEST_NAME) if rng.random() < 0.7 else rng.randint(90, 235)
        self._empty_down = size(rng, 2, 80)
        self._full_down = rng.choice((rng.randint(100, 255), rng.randint(255, 1150), rng.randint(800, 1150)))
        self._wobble = weighted(rng, {0: 6, 1: 2, 8: 1})  # counters that grow, or a nonce of any length
        self._mixes_types = rng.random() < 0.2
        self._poll_ms = rng.choice((500, 1000, 1000, spread(rng, 50, 10_000)))
        self._jitter = rng.choice((0.003, 0.02, 0.1, 0.4))
        self._back_off = rng.choice((1, 1, 1, 1.5, 2))
        self._window = rng.choice((1, 1, 1, 1, 2, 4, 8, 16))
        self._gap_ms = rng.choice((0.5, 2, spread(rng, 5, 1000), self._poll_ms))
        self._holds = rng.random() < 0.3  # the server keeps an empty poll waiting
        self._on_timer = rng.random() < 0.4  # polls do not wait for answers
        self._ack = size(rng, 20, 70) * (rng.random() < 0.5)  # what an inner protocol adds to a poll
        self._service_ms, self._unrest = spread(rng, 2, 300), spread(rng, 0.03, 0.8)
        # A large resolver's machines word one answer in several ways, and lose a few.
        self._wordings = [0] + [size(rng, 3, 60) for _ in range(weighted(rng, {0: 6, 1: 2, 3: 1}))]
        self._failing, self._failure = weighted(rng, {0.0: 7, 0.03: 2, 0.25: 1}), size(rng, 10, 700)

    def exchange(self, wait: float, in_turn: bool, up: int, down: int, hold: float = 0) -> Exchange:
        rng = self.rng
        name = min(self._empty_up + up + rng.randint(0, self._wobble), self._full_up)
        data = min(self._empty_down + down, self._full_down) + rng.choice(self._wordings)
        if self._mixes_types:
            data += rng.choice((0, 12, 14))
        service = near(rng, self._service_ms, self._unrest) + hold
        if rng.random() < self._failing:
            data, service = self._failure, service + spread(rng, 100, 2000)
        return self._resolving.exchange(wait, in_turn, name, [(name, data)], service)

    def move(self, up: int, down: int) -> Talk:
        sent = 0
        while up > 0 or down > 0:
            overlaps = sent % self._window > 0
            wait = self.rng.expovariate(1) if overlaps else near(self.rng, self._gap_ms, self._jitter)
            acknowledged = self._ack * (self.rng.random() < 0.8)
            yield self.exchange(wait, not overlaps, max(up, acknowledged), max(down, acknowledged))
            up, down, sent = up - self._full_up, down - self._full_down, sent + 1

    def poll(self, count: int) -> Talk:
        pause = self._poll_ms
        for _ in range(count):
            hold = min(pause, self.rng.choice((1000, 1000, pause))) * self._holds
            wait = near(self.rng, pause if self._on_timer else pause - hold + 1, self._jitter)
            yield self.exchange(wait, not self._on_timer, 0, 0, hold)
            pause = min(pause * self._back_off, 10_000)

    def greet(self) -> Talk:
        """Logging in, and probing for the longest names and answers that pass."""
        rng = self.rng
        for _ in range(weighted(rng, {0: 4, 2: 3, 5: 2, 16: 1})):
            yield self.exchange(spread(rng, 0.3, 20), True, size(rng, 3, 250), size(rng, 3, 600))


def idle(resolving: Resolving, rng: Random) -> Talk:
    tunnel = _Tunnel(resolving, rng)
    yield from tunnel.greet()
    while True:
        yield from tunnel.poll(size(rng, 6, 120))
        yield from tunnel.move(size(rng, 5, 300), size(rng, 5, 300))


def interactive(resolving: Resolving, rng: Random) -> Talk:
    tunnel, keystroke = _Tunnel(resolving, rng), rng.choice((0, size(rng, 2, 160)))
    yield from tunnel.greet()
    while True:
        for _ in range(size(rng, 2, 15) if keystroke else 0):
            yield tunnel.exchange(near(rng, 170, 0.6), False, keystroke, keystroke * (rng.random() < 0.6))
            yield from tunnel.poll(rng.randint(0, 1))
        yield tunnel.exchange(near(rng, 300, 1), True, 0, size(rng, 4, 80))
        output = size(rng, 30, 6000)
        yield from tunnel.move(*((0, output) if keystroke else (output, 0)))
        yield from tunnel.poll(size(rng, 1, 15))


def bulk(resolving: Resolving, rng: Random) -> Talk:
    tunnel, up_share = _Tunnel(resolving, rng), weighted(rng, {1.0: 5, 0.0: 3, 0.1: 1.5, 0.5: 1})
    yield from tunnel.greet()
    while True:
        amount = size(rng, 2000, 100_000)
        yield from tunnel.move(round(amount * up_share), round(amount * (1 - up_share)))
        yield from tunnel.poll(size(rng, 1, 6))


def slow(resolving: Resolving, rng: Random) -> Talk:
    """Exfiltration that never polls: a long name every few seconds, and an address or a denial in return."""
    longest, varies = rng.randint(115, _LONGEST_NAME), weighted(rng, {0.0: 6, 0.02: 2, 0.3: 2})
    period, jitter, service = spread(rng, 500, 60_000), rng.choice((0.003, 0.2, 0.6)), spread(rng, 2, 300)
    receipt = weighted(rng, {4: 5, 16: 1, size(rng, 2, 40): 2, rng.randint(34, 72): 3, 0: 2})
    asked_twice = rng.random() < 0.2  # for A and AAAA, by the system's resolver
    while True:
        name, wait = round(longest * (1 - varies * rng.random())), near(rng, period, jitter)
        records = [(name, receipt)] * bool(receipt)
        yield resolving.exchange(wait, False, name, records, near(rng, service, 0.3))
        if asked_twice:
            yield resolving.exchange(rng.expovariate(4), False, name, [], near(rng, service, 0.3))


def mixed(resolving: Resolving, rng: Random) -> Talk:
    """The same among a host's ordinary look-ups."""
    long_names, share = slow(resolving, rng), rng.uniform(0.15, 0.6)
    ordinary = rng.choice((lookups.browsing, lookups.device))(resolving, rng)
    while True:
        yield next(long_names if rng.random() < share else ordinary)
