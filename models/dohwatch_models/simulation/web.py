"""What is not DNS, with the stress on small messages, which are the ones that can pass for it."""

from random import Random

from dohwatch_models.simulation.draw import near, size, spread, weighted
from dohwatch_models.simulation.exchange import ABSENT, Exchange, Talk


class _Sizes:
    """One kind of message: always the same, nearly so, or of any size."""

    def __init__(self, rng: Random, low: float, high: float, varied: float = 0.5) -> None:
        self._rng, self._typical = rng, spread(rng, low, high)
        self._sigma = spread(rng, 0.15, 1.3) if rng.random() < varied else 0.0
        self._wobble = rng.choice((0, 0, 1, 3, 12))

    def __call__(self) -> int:
        return round(near(self._rng, self._typical, self._sigma)) + self._rng.randint(0, self._wobble)


class _Endpoint:
    def __init__(self, rng: Random, posts: float, answers: tuple[float, float] = (2, 3000)) -> None:
        self._rng = rng
        self._body = _Sizes(rng, 45, 2500) if rng.random() < posts else None
        self._path, self._same_path = _Sizes(rng, 8, 400 if rng.random() < 0.4 else 70), rng.random() < 0.4
        self._fixed_path, self._used = self._path(), False
        self._answer = _Sizes(rng, *answers) if rng.random() < 0.85 else None
        self._head = _Sizes(rng, 4, 400, 0.3) if rng.random() < 0.6 else None
        self._service_ms = spread(rng, 0.5, 300)

    def call(self, wait: float, in_turn: bool) -> Exchange:
        body, answer, head = (part() if part else 0 for part in (self._body, self._answer, self._head))
        path = self._fixed_path if self._same_path else self._path()
        repeated, self._used = self._used and self._same_path, True
        return Exchange(
            wait, in_turn, body, answer, near(self._rng, self._service_ms, 0.5), path, head, repeated
        )


def objects(rng: Random) -> Talk:
    """A page's icons, scripts and thumbnails, asked for in bursts; some are already cached."""
    path, answer = _Sizes(rng, 12, 150, 0.8), _Sizes(rng, 80, 12_000, 0.9)
    head, cached = _Sizes(rng, 10, 300, 0.6), weighted(rng, {0.0: 6, 0.3: 1, 1.0: 1})
    service, reading = spread(rng, 0.3, 60), spread(rng, 30, 8000)
    while True:
        wait, gap = near(rng, reading, 1.2), spread(rng, 0.05, 30)
        for _ in range(size(rng, 1, 40)):
            content = answer() * (rng.random() >= cached)
            yield Exchange(wait, False, 0, content, near(rng, service, 1), path(), head())
            wait = near(rng, gap, 1.5)


def api(rng: Random) -> Talk:
    endpoints = [_Endpoint(rng, 0.45, (20, 5000)) for _ in range(size(rng, 1, 8))]
    gap, in_turn = spread(rng, 20, 10_000), rng.random() < 0.5
    while True:
        yield rng.choice(endpoints).call(near(rng, gap, 1.5) if rng.random() < 0.7 else rng.random(), in_turn)


def beacons(rng: Random) -> Talk:
    """Telemetry and tracking pixels: much goes up, and next to nothing comes back."""
    endpoints = [_Endpoint(rng, 0.55, (2, 90)) for _ in range(size(rng, 1, 3))]
    gap, unrest = spread(rng, 50, 30_000), rng.choice((0.02, 1.5, 1.5))
    while True:
        yield rng.choice(endpoints).call(near(rng, gap, unrest), False)


def polling(rng: Random) -> Talk:
    endpoints = [_Endpoint(rng, 0.35) for _ in range(weighted(rng, {1: 5, 2: 1}))]
    period, unrest, held = spread(rng, 800, 90_000), rng.choice((0.003, 0.02, 0.2, 0.6)), rng.random() < 0.2
    while True:
        for endpoint in endpoints:
            pause = near(rng, period, unrest)
            call = endpoint.call(2 if held else pause, held)
            yield call._replace(service=pause) if held else call


def batch(rng: Random) -> Talk:
    """A program that makes one call after another, as fast as it is answered."""
    endpoints, gap = [_Endpoint(rng, 0.5) for _ in range(weighted(rng, {1: 3, 2: 1}))], spread(rng, 0.2, 300)
    while True:
        for endpoint in endpoints:
            yield endpoint.call(near(rng, gap, 0.4), True)


def script(rng: Random) -> Talk:
    """Small events or records, from a library that adds few headers. No answer repeats its request."""
    body = _Sizes(rng, 25, 400, 0.7) if rng.random() < 0.65 else None
    answer, path, same_path = _Sizes(rng, 8, 500), _Sizes(rng, 5, 40), body or rng.random() < 0.4
    gap, unrest, service = spread(rng, 100, 10_000), rng.choice((0.01, 0.3, 1)), spread(rng, 0.5, 200)
    own_path, repeated = path(), False
    while True:
        sizes = body() if body else 0, answer()
        yield Exchange(near(rng, gap, unrest), True, *sizes, near(rng, service, 0.4), own_path, 0, repeated)
        own_path, repeated = (own_path, True) if same_path else (path(), False)


def health(rng: Random) -> Talk:
    """A probe or a connectivity check: a short path, few headers and next to no answer."""
    path, answer, period = size(rng, 1, 24), size(rng, 1, 150) - 1, spread(rng, 1000, 60_000)
    while True:
        yield Exchange(period, False, 0, answer, spread(rng, 0.2, 5), path, repeated=True)


def autocomplete(rng: Random) -> Talk:
    base, answer, head = size(rng, 20, 300), _Sizes(rng, 100, 1500, 1), _Sizes(rng, 4, 200, 0.2)
    service = spread(rng, 5, 120)
    while True:
        wait = near(rng, 5000, 1)
        for typed in range(size(rng, 3, 40)):
            yield Exchange(wait, False, 0, answer(), near(rng, service, 0.3), base + typed, head())
            wait = near(rng, 190, 0.55)


def calls(rng: Random) -> Talk:
    """A database or a queue on a bare stream, in bursts of one call after another."""
    kinds = [(_Sizes(rng, 10, 1500, 0.3), _Sizes(rng, 5, 3000, 0.4)) for _ in range(size(rng, 1, 4))]
    gap, service, rest = spread(rng, 0.1, 100), spread(rng, 0.2, 50), spread(rng, 0.005, 0.3)
    while True:
        body, answer = rng.choice(kinds)
        wait = spread(rng, 200, 30_000) if rng.random() < rest else near(rng, gap, 0.5)
        yield Exchange(wait, True, body(), answer(), near(rng, service, 0.6))


def messaging(rng: Random) -> Talk:
    """Chat, push and device protocols on a bare stream: either side may speak, and both keep it alive."""
    kinds = []
    for _ in range(size(rng, 1, 6)):
        up, down, talkers = _Sizes(rng, 8, 900, 0.4), _Sizes(rng, 4, 900, 0.4), rng.random()
        kinds.append((up if talkers > 0.2 else None, down if not 0.2 < talkers < 0.4 else None))
    gap, service = spread(rng, 15, 20_000), spread(rng, 0.3, 80)
    beat, period = size(rng, 2, 60), spread(rng, 3000, 120_000)
    resting = weighted(rng, {0.0: 3, 0.3: 2, 0.9: 1})
    for _ in range(rng.randint(0, 4)):
        yield Exchange(
            rng.expovariate(0.2), True, size(rng, 10, 900), size(rng, 4, 900), near(rng, service, 1)
        )
    while True:
        if rng.random() < resting:
            yield Exchange(near(rng, period, 0.01), False, beat, max(beat - beat % 5, 1))
        else:
            body, answer = (side() if side else ABSENT for side in rng.choice(kinds))
            yield Exchange(near(rng, gap, 1.5), False, body, answer, near(rng, service, 0.7))
