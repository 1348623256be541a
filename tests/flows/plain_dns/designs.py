"""Ways to build a tunnel. Each takes a seeded `Random` and a counter, and gives one look-up."""

from base64 import b32encode, b64encode, urlsafe_b64encode

from tests.flows.plain_dns.lookups import (
    AAAA,
    CNAME,
    KEY,
    MX,
    NULL,
    NXDOMAIN,
    OPT,
    PRIVATE,
    SRV,
    TXT,
    A,
    Lookup,
    address,
    target,
    text,
)  # fmt: skip

DOMAIN = "carrier.com"
FIXED = [address("192.0.2.7")]
WORDS = [
    "alice",
    "bob",
    "card",
    "credit",
    "salary",
    "secret",
    "merger",
    "password",
    "invoice",
    "march",
    "account",
    "total",
    "budget",
]


def dotted(data, width=63):
    return ".".join(data[at : at + width] for at in range(0, len(data), width))


def hexed(chance, size):
    return dotted(chance.randbytes(size).hex())


def base32(chance, size):
    return dotted(b32encode(chance.randbytes(size)).decode().rstrip("=").lower())


def base64(chance, size):
    return dotted(urlsafe_b64encode(chance.randbytes(size)).decode().rstrip("="))


def letters(chance, count):
    return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=count))


def in_case_of(number):
    return "".join(each.upper() if number >> bit & 1 else each for bit, each in enumerate("tori"))


def public_address(chance):
    return address(".".join(str(chance.randint(11, 99)) for _ in range(4)))


def under(name, *rest, **more):
    return Lookup(f"{name}.{DOMAIN}", *rest, **more)


def raw_bytes(c, n):
    return Lookup([c.randbytes(60), c.randbytes(60), *DOMAIN.encode().split(b".")], NULL, [(NULL, b"ok")])


def plain_words(c, n):
    return under(".".join(f"{c.choice(WORDS)}{c.choice(WORDS)}{c.choice(WORDS)}" for _ in range(7)), A, FIXED)


# A dozen queries of these are enough.
QUICK = {
    "hex in TXT": lambda c, n: under(hexed(c, 100), TXT, [text(c.randbytes(9).hex())]),
    "hex in A, unanswered": lambda c, n: under(hexed(c, 60), A, None),
    "hex in one label": lambda c, n: under(f"job1234{hexed(c, 26)}", A, FIXED),
    "hex in one label, no such name": lambda c, n: under(f"{n}.{hexed(c, 30)}", A, rcode=NXDOMAIN),
    "hex in short labels": lambda c, n: under(dotted(c.randbytes(40).hex(), 2), A, FIXED),
    "hex between hyphens": lambda c, n: under(".".join(c.randbytes(24).hex("-", 2) for _ in "12"), A, FIXED),
    "base32 with a session": lambda c, n: under(f"{base32(c, 110)}.{n}-0.id-4711.up", A, FIXED),
    "base32 answered like a CDN": lambda c, n: under(base32(c, 90), A, [public_address(c)]),
    "base64 in AAAA": lambda c, n: under(f"{n}.{base64(c, 120)}", AAAA, [address("2001:db8::1")]),
    "base64 in KEY": lambda c, n: under(base64(c, 6), KEY, [(KEY, c.randbytes(8))]),
    "letters only": lambda c, n: under(dotted(letters(c, 120)), A, FIXED),
    "plain words": plain_words,
    "raw bytes in NULL": raw_bytes,
    "polls in PRIVATE, unanswered": lambda c, n: under(base32(c, 5), PRIVATE, None),
    "polls in TXT": lambda c, n: under(hexed(c, 9), TXT, [text(c.randbytes(9).hex())]),
    "polls that differ in case": lambda c, n: under(f"SEBA{in_case_of(n)}na", TXT, [text("0")]),
    "polls in MX": lambda c, n: under(hexed(c, 9), MX, [target(MX, f"{hexed(c, 9)}.{DOMAIN}")]),
    "polls in CNAME": lambda c, n: under(hexed(c, 9), CNAME, [target(CNAME, f"{hexed(c, 9)}.{DOMAIN}")]),
    "polls beside a top-level label": lambda c, n: under(f"{hexed(c, 9)}.dev", TXT, [text("0")]),
    "download in TXT": lambda c, n: under(f"{n}", TXT, [text(b64encode(c.randbytes(180)))]),
    "download in TXT, by one name": lambda c, n: under("news", TXT, [text(c.randbytes(900))]),
    "download in SRV": lambda c, n: under(f"s{n}", SRV, [target(SRV, f"{base32(c, 130)}.xy")]),
    "download in aliases": lambda c, n: under(f"a{n}", A, [target(CNAME, f"{base32(c, 130)}.xy")]),
    "download in AAAA": lambda c, n: under(f"a{n}", AAAA, [(AAAA, c.randbytes(16)) for _ in range(20)]),
    "download without questions": lambda c, n: under(
        f"{n}", TXT, [text(c.randbytes(400))], repeats_question=False
    ),
    "upload in additional records": lambda c, n: under("www", A, FIXED, extra=[text(c.randbytes(200))]),
    "upload in an EDNS option": lambda c, n: under(
        "www", A, FIXED, extra=[(OPT, b"\xfd\xe9\0\x64" + c.randbytes(100))]
    ),
    "upload in EDNS padding": lambda c, n: under(
        "www", A, FIXED, extra=[(OPT, b"\0\x0c\0\x64" + c.randbytes(100))]
    ),
    "behind a reverse prefix": lambda c, n: under(f"4.3.2.1.in-addr.arpa.{hexed(c, 60)}", A, FIXED),
    "before a reverse suffix": lambda c, n: under(f"{hexed(c, 60)}.4.3.2.1.in-addr.arpa", A, FIXED),
    "dressed as DKIM": lambda c, n: under(f"{base32(c, 70)}._domainkey", TXT, [text("v=DKIM1; p=")]),
}

# These hold less in each query, or look more like something ordinary. The number is how many it takes.
SLOWER = {
    "hashes to one address": (32, lambda c, n: under(hexed(c, 16), A, FIXED)),
    "short names, no such name": (60, lambda c, n: under(hexed(c, 9), A, rcode=NXDOMAIN)),
    "shorter names, no such name": (85, lambda c, n: under(hexed(c, 6), A, rcode=NXDOMAIN)),
    "as an IPv6 reverse look-up": (30, lambda c, n: under(f"{dotted(hexed(c, 16), 1)}.ip6.arpa", A, FIXED)),
    "polls by counter": (50, lambda c, n: under(f"r{n}", CNAME, [target(CNAME, f"zero.{DOMAIN}")])),
    "one label, answered like a CDN": (90, lambda c, n: under(base32(c, 39), A, [public_address(c)])),
    "download in A": (500, lambda c, n: under(f"api.{n:x}1f3c", A, [(A, c.randbytes(4))])),
    "download dressed as a policy": (
        250,
        lambda c, n: under(f"p{n}", TXT, [text(b"v=" + b64encode(c.randbytes(600)))]),
    ),
}
