"""Imitations of well-known tools, written from their protocols and not from recordings.

Each takes a seeded `Random`, and yields the look-ups of one activity without end.
"""

from base64 import b64encode
from itertools import count

from tests.flows.plain_dns.designs import DOMAIN, FIXED, base32, base64, dotted, hexed, under
from tests.flows.plain_dns.lookups import CNAME, MX, TXT, A, Lookup, address, target, text

NOWHERE = [address("0.0.0.0")]
NO_TEXT = [(TXT, b"\0")]


def dnscat2(chance, up=0, header=17, direct=False):
    """Hex in three types of record. Without a domain, its names begin with a tag."""

    def name(size):
        return f"dnscat.{hexed(chance, size)}" if direct else f"{hexed(chance, size)}.{DOMAIN}"

    while True:
        kind = chance.choice([TXT, CNAME, MX])
        answer = text(chance.randbytes(header).hex()) if kind == TXT else target(kind, name(header))
        yield Lookup(name(header + up), kind, [answer])


def dnstt(chance, up=0):
    """An idle client sends its ID and padding, and is answered with an empty string."""
    client = base32(chance, 10)[:13]
    while True:
        name = dotted(client + base32(chance, 9 + up).replace(".", ""))
        yield under(name, TXT, [text(chance.randbytes(26))] if up else NO_TEXT)


def cobalt_strike(chance, task=48, output=48, channel=TXT):
    """A check-in, a task's length and the task, then the output's length and the output."""
    beacon = hexed(chance, 4)
    while True:
        yield under(beacon, A, [address("0.0.0.243")])
        nonce, prefix = hexed(chance, 4), "api" if channel == TXT else "cdn"
        yield under(f"{prefix}.0{nonce}.{beacon}", A, [(A, task.to_bytes(4))])
        for number in range(1, 1 + -(-task // (188 if channel == TXT else 4))):
            data = chance.randbytes(min(task, 188))
            answer = text(b64encode(data)) if channel == TXT else (A, data[:4])
            yield under(f"{prefix}.{number:x}{nonce}.{beacon}", channel, [answer])
        nonce = hexed(chance, 4)
        yield under(f"post.1{output:x}.0{nonce}.{beacon}", A, NOWHERE)
        for number, at in enumerate(range(0, output, 84), 1):
            labels = dotted(chance.randbytes(min(output - at, 84)).hex(), 56)
            yield under(f"post.{labels.count('.') + 1}{labels}.{number:x}{nonce}.{beacon}", A, NOWHERE)


def cobalt_strike_stager(chance):
    """It counts in letters, and is sent two letters for each byte."""
    for number in count():
        counter = "".join(chr(ord("a") + number // 26**place % 26) for place in range(3))
        yield under(
            f"{counter}.stage.12345678", TXT, [text(bytes(chance.choices(b"ABCDEFGHIJKLMNOP", k=255)))]
        )


def dnsexfiltrator(chance, size=160):
    yield under(f"init.{base32(chance, 12)}.base64", TXT, [text("OK")])
    for number in count():
        yield under(f"{number}.{base64(chance, size)}", TXT, [text(str(number))])


def tuns(chance, up=0):
    """An idle client polls with a counter, and is told that nothing is waiting."""
    for number in count(chance.randrange(10**5)):
        if up:
            name = dotted("d" + base32(chance, up).replace(".", ""))
            yield under(name, CNAME, [target(CNAME, f"l0.{DOMAIN}")])
        yield under(f"r{number}", CNAME, [target(CNAME, f"zero.{DOMAIN}")])


def ozymandns(chance, up=0):
    session = chance.randrange(65536)
    for number in count():
        if up:
            yield under(f"{base32(chance, up)}.{chance.randrange(65536)}-{number}.id-{session}.up", A, FIXED)
        yield under(f"812-{chance.randrange(65536)}.id-{session}.down", TXT, NO_TEXT)


def dnspot(chance):
    """Even a heartbeat is a whole encrypted packet, each way."""
    while True:
        yield under(base32(chance, 120), A, [target(CNAME, f"{base32(chance, 120)}.{DOMAIN}")])


def dnsteal(chance):
    while True:
        yield Lookup("".join(f"{base64(chance, 42)}-." for _ in range(4)) + "notes.txt", A, FIXED)


TOOLS = {
    "dnscat2, idle": dnscat2,
    "dnscat2, idle and unencrypted": lambda c: dnscat2(c, header=9),
    "dnscat2, uploading": lambda c: dnscat2(c, up=90),
    "dnscat2, idle without a domain": lambda c: dnscat2(c, direct=True),
    "dnscat2, idle, unencrypted and without a domain": lambda c: dnscat2(c, header=9, direct=True),
    "dnscat2, uploading without a domain": lambda c: dnscat2(c, up=90, direct=True),
    "dnstt, idle": dnstt,
    "dnstt, uploading": lambda c: dnstt(c, up=120),
    "Cobalt Strike, short commands": cobalt_strike,
    "Cobalt Strike, short commands in addresses": lambda c: cobalt_strike(c, channel=A),
    "Cobalt Strike, uploading": lambda c: cobalt_strike(c, output=2000),
    "Cobalt Strike, downloading": lambda c: cobalt_strike(c, task=4000),
    "Cobalt Strike, staging": cobalt_strike_stager,
    "DNSExfiltrator": dnsexfiltrator,
    "DNSExfiltrator, short names": lambda c: dnsexfiltrator(c, 20),
    "tuns, idle": tuns,
    "tuns, uploading": lambda c: tuns(c, up=100),
    "OzymanDNS, idle": ozymandns,
    "OzymanDNS, uploading": lambda c: ozymandns(c, up=110),
    "dnspot": dnspot,
    "dnsteal": dnsteal,
}
