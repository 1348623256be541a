"""Sets of HTTP headers like those of real clients and servers, whose length shows in record sizes."""

from collections.abc import Callable
from email.utils import formatdate
from random import Random

from dohwatch_models.simulation.draw import size, weighted
from lab.draw import HEX, token, word
from lab.messages import Headers

# Called for each message: some headers change every time, which defeats header compression.
HeaderSource = Callable[[], Headers]

_BROWSER = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{}.0.0.0"
_SERVERS = ("nginx", "cloudflare", "HTTP server (unknown)", "h2o/dnsdist", "Apache/2.4.62 (Debian)", "envoy")


def _some(rng: Random, share: float, headers: Headers) -> Headers:
    return {name: value for name, value in headers.items() if rng.random() < share}


def _with_changing(rng: Random, fixed: Headers, changing: dict[str, int]) -> HeaderSource:
    return lambda: fixed | {name: token(rng, length, HEX) for name, length in changing.items()}


def client_headers(rng: Random) -> Headers:
    """What any client may add, whatever it asks for."""
    agent = {
        "": 4,
        f"{word(rng, 3, 14)}/{rng.randint(0, 9)}.{rng.randint(0, 30)}": 4,
        f"{word(rng, 4, 14)}/{rng.randint(1, 999)} CFNetwork/1410.0.3 Darwin/22.6.0": 1,
        _BROWSER.format(rng.randint(70, 140)): 2,
    }
    extras = {
        "accept-language": rng.choice(("*", "en-US,en;q=0.5")),
        "accept-encoding": rng.choice(("identity", "gzip", "gzip, deflate, br")),
        "cache-control": rng.choice(("no-cache", "no-store", "max-stale")),
        "pragma": "no-cache",
    }
    chosen = weighted(rng, agent)
    return ({"user-agent": chosen} if chosen else {}) | _some(rng, rng.choice((0, 0.3, 0.8)), extras)


def application_headers(rng: Random) -> HeaderSource:
    """What applications add to that: credentials, context and tracing."""
    page = f"https://www.{word(rng, 4, 14)}.example"
    context = {
        "accept": rng.choice(("*/*", "application/json", "image/avif,image/webp,image/*,*/*;q=0.8")),
        "authorization": f"Bearer {token(rng, size(rng, 20, 900))}",
        "cookie": f"{word(rng, 2, 8)}={token(rng, size(rng, 12, 1200))}",
        "origin": page,
        "referer": f"{page}/{word(rng, 0, 50)}",
        "sec-ch-ua": '"Chromium";v="124", "Not-A.Brand";v="99"',
        "sec-fetch-site": "cross-site",
        f"x-{word(rng, 4, 14)}": token(rng, size(rng, 4, 60)),
    }
    changing = {"x-request-id": rng.choice((16, 32, 55))} if rng.random() < 0.25 else {}
    return _with_changing(
        rng, client_headers(rng) | _some(rng, rng.choice((0.1, 0.4, 0.7)), context), changing
    )


def server_headers(rng: Random) -> HeaderSource:
    """What any front may add. Public resolvers range from none of it to all of it."""
    usual = {
        "server": rng.choice(_SERVERS),
        "access-control-allow-origin": "*",
        "strict-transport-security": "max-age=31536000; includeSubDomains; preload",
        "x-content-type-options": "nosniff",
        "x-frame-options": "SAMEORIGIN",
        "x-xss-protection": "0",
        "vary": "Accept-Encoding",
        # No browser acts on these drafts, so a visit stays on its own wire.
        "alt-svc": 'h3-27=":443"; ma=2592000,h3-25=":443"; ma=2592000',
        "access-control-allow-methods": "GET, HEAD, OPTIONS, POST",
        "x-powered-by": f"{word(rng, 4, 16)}/2.{rng.randint(0, 9)} (+https://{word(rng, 5, 30)}.example)",
    }
    changing = {"cf-ray": 20} if rng.random() < 0.35 else {}
    if rng.random() < 0.06:
        changing["report-to"] = rng.randint(150, 350)
    source = _with_changing(rng, _some(rng, rng.choice((0, 0.15, 0.4, 0.8)), usual), changing)
    dated = ("date", "expires", "last-modified")[: weighted(rng, {0: 2, 1: 5, 2: 2, 3: 0.5})]
    return lambda: source() | dict.fromkeys(dated, formatdate(usegmt=True))


def content_headers(rng: Random) -> HeaderSource:
    """What applications add to a response."""
    fixed = {
        "cache-control": rng.choice(("no-cache, no-store, must-revalidate", "public, max-age=31536000")),
        "content-security-policy": f"default-src 'self' {word(rng, 10, 500)}",
        "timing-allow-origin": "*",
        "access-control-allow-credentials": "true",
        "via": f"1.1 {token(rng, 32, HEX)}.{word(rng, 5, 10)}.example",
        "p3p": 'CP="NOI DSP COR NID CUR ADM DEV OUR BUS"',
    }
    lengths = {
        "etag": rng.choice((12, 32)),
        "x-trace-id": size(rng, 16, 120),
        "x-session": size(rng, 30, 400),
    }
    share = rng.choice((0.1, 0.3, 0.6))
    kind = {"content-type": rng.choice(("application/json; charset=utf-8", "image/gif", "text/plain"))}
    changing = {name: length for name, length in lengths.items() if rng.random() < share}
    return _with_changing(rng, kind | _some(rng, share, fixed), changing)
