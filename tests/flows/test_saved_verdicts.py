"""The lab's traffic gets the same verdicts however it was saved."""

import random
from functools import partial
from importlib.resources import files

import pytest

import dohwatch
from tests.flows import carriers, distortions
from tests.flows.plain_dns.designs import DOMAIN, QUICK
from tests.flows.plain_dns.lookups import HOST, asked
from tests.flows.traffic import quic_connection, tls_connection
from tests.flows.wire import Frame, merged

DEMO = files("dohwatch") / "demo.pcap.gz"


def scanned(folder):
    rows = dohwatch.scan(folder, all=True)
    assert not rows.coverage.incomplete
    # Plain DNS has a port for each query, and counts a mirrored query twice.
    return sorted(
        (row.client_ip, row.verdict, row.domain or "", () if row.domain else (row.client_port, row.records))
        for row in rows
    )


def made_up(start):
    """Padded look-ups over QUIC, a download over TLS 1.2, and a tunnel's polls on port 53."""
    chance = random.Random(0)
    asked_ms = [0, *(chance.uniform(0, 9000) for _ in range(19))]
    times_ms = sorted(at + wait for at in asked_ms for wait in (0, 0.3))
    download = [300, *(-chance.randint(2000, 9000) for _ in range(9))]
    packets = merged(
        quic_connection([170, -510] * 20, times_ms, alpn=["doq"], server=("192.0.2.53", 853), start=start),
        tls_connection(download, sni="www.example", tls13=False, client=("10.0.0.2", 50000), start=start),
        asked([QUICK["polls in TXT"](chance, number) for number in range(24)], start=start),
    )
    return [Frame(each.ts_us, each.data) for each in packets]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    frames = distortions.frames_of(DEMO)
    frames = sorted(frames + made_up(frames[0].ts_us // 10**6 + 2), key=lambda each: each.ts_us)
    verdicts = scanned(carriers.saved(tmp_path_factory.mktemp("clean"), frames))
    assert {"tunnel", "dns", "other"} <= {verdict for _, verdict, domain, _ in verdicts if not domain}
    assert (HOST, "tunnel", DOMAIN, ()) in verdicts
    return frames, verdicts


@pytest.mark.parametrize("seed", range(20))
def test_random_orders_clocks_and_firewalls_give_the_clean_verdicts(lab, seed, tmp_path):
    frames, verdicts = lab
    assert scanned(carriers.saved(tmp_path, distortions.at_random(frames, random.Random(seed)))) == verdicts


def saved_at_random(frames, folder, chance):
    """The names of the ways chosen, for a failure to show."""
    ways = [chance.choice(list(each)) for each in (carriers.LAYOUTS, carriers.CARRIERS, carriers.ENCODINGS)]
    layout, carrier, encoding = ways
    frames = distortions.at_random(frames, chance)
    carriers.saved(
        folder, frames, carriers.LAYOUTS[layout], carriers.CARRIERS[carrier], carriers.ENCODINGS[encoding]
    )
    return ways


# The seeds at the end once failed: rotated files with a late direction or with strays among zeros, and
# a stray timestamp soon after the start.
@pytest.mark.parametrize("seed", [*range(50), 125, 151, 162, 168, 684, 1063, 1686, 1794])
def test_random_combinations_of_every_way_give_the_clean_verdicts(lab, seed, tmp_path):
    frames, verdicts = lab
    ways = saved_at_random(frames, tmp_path, random.Random(f"every way {seed}"))
    assert scanned(tmp_path) == verdicts, ways


@pytest.mark.parametrize("skew_us", [-(10**6), -50_000, 10**6])
def test_public_tunnels_survive_skew_in_one_file_or_two(shared, skew_us, tmp_path):
    def tunnels(capture):
        return {row.client_port for row in dohwatch.scan(capture) if row.verdict == "tunnel"}

    captures = sorted(shared.glob("data/captures/doh-tunnel-dataset/*"))
    assert captures
    for capture in captures:
        frames, clean = distortions.frames_of(capture), tunnels(capture)
        one = carriers.saved(tmp_path / "one", distortions.skewed(frames, skew_us))
        two = carriers.saved(tmp_path / "two", frames, partial(carriers.halves, skew_us=skew_us))
        assert min(len(tunnels(each) & clean) for each in (one, two)) >= 0.9 * len(clean) > 0
