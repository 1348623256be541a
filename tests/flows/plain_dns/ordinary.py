"""Ordinary look-ups that resemble a tunnel's. Each takes a seeded `Random` and a counter, and gives a few."""

from base64 import b64encode
from ipaddress import ip_address
from uuid import UUID

from tests.flows.plain_dns.designs import WORDS, base32, hexed, letters, public_address
from tests.flows.plain_dns.lookups import (
    AAAA,
    AXFR,
    CNAME,
    DNSKEY,
    DS,
    HTTPS,
    MX,
    NS,
    NXDOMAIN,
    OPT,
    PTR,
    RRSIG,
    SRV,
    TKEY,
    TXT,
    A,
    Lookup,
    address,
    target,
    text,
)  # fmt: skip


def backwards(c, size):
    return ip_address(c.randbytes(size)).reverse_pointer.rsplit(".", 2)[0]


def uuid(c):
    return str(UUID(bytes=c.randbytes(16)))


def site(c):
    return f"{c.choice(WORDS)}{letters(c, c.randint(2, 12))}.{c.choice(['com', 'net', 'co.uk', 'de', 'top'])}"


def missing(name, kind=A):
    return Lookup(name, kind, rcode=NXDOMAIN)


def cloud_name(c):
    return c.choice(
        [
            f"d{base32(c, 8)}.cloudfront.net",
            f"a{hexed(c, 16)[1:]}-{c.randrange(10**10)}.us-east-1.elb.amazonaws.com",
            f"ec2-{'-'.join(map(str, c.randbytes(4)))}.compute-1.amazonaws.com",
            f"rr{c.randint(1, 9)}---sn-{base32(c, 5)}.googlevideo.com",
            f"{uuid(c)}.ods.opinsights.azure.com",
            f"{hexed(c, 16)}.r2.cloudflarestorage.com",
            f"{base32(c, 20)}.lambda-url.eu-west-1.on.aws",
        ]
    )


def cloud_hosts(c, n):
    name = cloud_name(c)
    return [Lookup(name, A, [public_address(c)]), Lookup(name, AAAA)]


def hashes_by_alias(c, n):
    answers = [target(CNAME, "hosted.l.example.net"), address("192.0.2.9")]
    return [Lookup(f"{hexed(c, 16)}.safeframe.example.com", A, answers)]


def hashes_from_a_browser(c, n):
    name = f"{hexed(c, 16)}.safeframe.example.com"
    return [Lookup(name, A, [address("192.0.2.9")]), Lookup(name, HTTPS)]


def hashes_over_ipv6(c, n):
    return [Lookup(f"{hexed(c, 16)}.cdn.example.com", AAAA, [(AAAA, b"\x26" + c.randbytes(15))])]


def reverse(c, n):
    return [
        Lookup(f"{backwards(c, 4)}.in-addr.arpa", PTR, [target(PTR, cloud_name(c))]),
        missing(f"{backwards(c, 16)[:-7]}1.0.0.2.ip6.arpa", PTR),
    ]


def block_lists(c, n):
    listed = backwards(c, 4)
    return [
        Lookup(f"{listed}.zen.example.org", A, [address("127.0.0.4")]),
        Lookup(f"{listed}.zen.example.org", TXT, [text(f"https://www.example.org/query/ip/{listed}")]),
        missing(f"{backwards(c, 16)}.k3x9q2m7v5b8n1z4c6d0f2g7hj.zen.dq.example.net"),
        missing(f"{site(c)}.dbl.example.org"),
        missing(f"{base32(c, 13)}.com.multi.example.org"),
        Lookup(
            f"{listed}.origin.asn.example.com", TXT, [text(f"{n} | {listed}/24 | US | arin | 2011-08-11")]
        ),
    ]


def chromium_probes(c, n):
    name = letters(c, c.randint(7, 15))
    return [missing(name + suffix) for suffix in ("", ".lan", ".corp.example.com", ".fritz.box")]


def search_suffixes(c, n):
    name = cloud_name(c)
    suffixes = ("default.svc.cluster.local", "cluster.local", "corp.example.com", "home")
    return [missing(f"{name}.{suffix}") for suffix in suffixes]


def service_discovery(c, n):
    instance = [f"Printer {n} [{hexed(c, 3)}] B\xfcro".encode(), b"_ipp", b"_tcp", b"example", b"com"]
    return [
        Lookup(f"_ldap._tcp.{uuid(c)}.domains._msdcs.corp.example", SRV, [target(SRV, "dc1.corp.example")]),
        Lookup(f"{uuid(c)}._msdcs.corp.example", CNAME, [target(CNAME, "dc1.corp.example")]),
        Lookup(instance, TXT, [text(f"txtvers=1 UUID={uuid(c)}")]),
        missing(f"lb._dns-sd._udp.{backwards(c, 4)}.in-addr.arpa", PTR),
    ]


def dnssec(c, n):
    zone, signature = site(c), (RRSIG, c.randbytes(280))
    return [
        Lookup(zone, DNSKEY, [(DNSKEY, c.randbytes(260)), (DNSKEY, c.randbytes(132)), signature]),
        Lookup(zone, DS, [(DS, c.randbytes(36)), signature]),
        Lookup(f"host{n}.signed.example.com", A, [public_address(c), (RRSIG, c.randbytes(280))]),
    ]


def large_text(c, n):
    zone = site(c)
    tokens = [text(f"{c.choice(WORDS)}-site-verification={base32(c, 27)}") for _ in range(12)]
    bare = [text(b64encode(c.randbytes(64))) for _ in range(3)]
    return [Lookup(zone, TXT, tokens + bare), Lookup(f"shop.{zone}", TXT, [text(b64encode(c.randbytes(64)))])]


def mail_server(c, n):
    policy = text(f"v=spf1 ip4:{backwards(c, 4)} include:spf.example.com -all")
    key = text(b"v=DKIM1; k=rsa; p=" + b64encode(c.randbytes(294)))
    tenant = f"{letters(c, 9)}{n}"
    lookups = [
        Lookup(f"mail-{base32(c, 9)}.outbound.protection.example.com", TXT, [policy]),
        Lookup(f"{tenant}.onmail.com", TXT, [text(b"mscid=" + b64encode(c.randbytes(64))), policy]),
        Lookup(f"{tenant}.onmail.com", MX, [target(MX, f"{tenant}.mail.protection.example.com")]),
        Lookup(f"a{n}-{n % 7}.smtp-out.example.net", TXT),
    ]
    return lookups + [Lookup(f"{base32(c, 20)}._domainkey.sender.com", TXT, [key])] * (n % 4 == 0)


def recursive_resolver(c, n):
    """It asks for one more label at a time, in random case, with a cookie."""
    labels = (cloud_name(c) if n % 2 else f"{hexed(c, 16)}.safeframe.example.com").split(".")
    lookups, cookie = [], [(OPT, b"\0\x0a\0\x08" + c.randbytes(8))]
    for count in range(1, len(labels) + 1):
        name = "".join(c.choice((each, each.upper())) for each in ".".join(labels[-count:]))
        answers = [address("192.0.2.9")] if count == len(labels) else []
        referral = [] if answers else [target(NS, f"ns-{n}.example.net")]
        lookups.append(Lookup(name, A, answers, authority=referral, extra=cookie, recursive=False))
    return lookups


def zone_upkeep(c, n):
    records = [text(b64encode(c.randbytes(60))) for _ in range(10)]
    token = [(TKEY, c.randbytes(1200))]
    return [
        Lookup("example.com", AXFR, records),
        Lookup(f"{n}-ms-7.1-{hexed(c, 3)}.{uuid(c)}", TKEY, token, extra=token),
    ]


def popular_sites(c, n):
    return [
        Lookup(site(c), A, [public_address(c)]),
        Lookup(f"{letters(c, 11)}.blogspot.com", A, [address("192.0.2.9")]),
    ]


ORDINARY = [
    cloud_hosts, hashes_by_alias, hashes_from_a_browser, hashes_over_ipv6, reverse, block_lists,
    chromium_probes, search_suffixes, service_discovery, dnssec, large_text, mail_server, recursive_resolver,
    zone_upkeep, popular_sites,
]  # fmt: skip
