import csv
import gzip
import io
import random
from collections import Counter
from importlib.resources import files
from itertools import accumulate, islice

import pytest

from dohwatch.detect.sample import records_behind, records_of
from dohwatch.inference.classifier import Classifier
from dohwatch.scanning.captures import Scan
from dohwatch_flows.flow import Flow
from dohwatch_models.bundle import load
from harness.processes import dohwatch
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.command import rows_of, run

DEMO = files("dohwatch") / "demo.pcap.gz"
CONTRACT = {
    "id",
    "verdict",
    "protocol",
    "p_dns",
    "p_tunnel",
    "basis",
    "model",
    "ts",
    "transport",
    "client_ip",
}
CONTRACT |= {"client_port", "server_ip", "server_port", "community_id", "sni", "alpn", "packets", "bytes"}
API_CALLS = [700, -90] * 5
DOWNLOAD = [500, *[-16406] * 11]


@pytest.fixture(scope="module")
def model():
    return load()


def scanned(model, *connections, names=True, snap=262144):
    capture = io.BytesIO(pcap(merged(*connections), snap=snap))
    return Scan(model, all_rows=True, names=names).read_file(capture).report()


def lookups(count, seed=0):
    """DNS over TLS 1.3 without padding: the sizes and times of A and AAAA queries for usual names."""
    chance, sizes, times, now = random.Random(seed), [], [], 0.0
    for _ in range(count):
        query, wait = 53 + chance.randint(10, 40), chance.uniform(15, 90)
        sizes += [query, query, -query - 16 * chance.randint(1, 6), -query - 28 * chance.randint(1, 4)]
        times += [now, now + 0.2, now + wait, now + wait + 3]
        now += wait + 3 + chance.expovariate(1 / 2000)
    return sizes, [round(time, 3) for time in times]


def test_the_demo_capture_by_behaviour_alone():
    found = {(row["client_ip"], row["sni"], row["verdict"]) for row in rows_of("scan", DEMO, "--no-names")}
    assert found == {
        ("192.0.2.11", "cdn.quiet-harbor.example", "dns"),
        ("192.0.2.12", "dot.resolver.example", "dns"),
        ("192.0.2.13", "doh.resolver.example", "tunnel"),
    }


def test_every_format_gives_the_same_connections_and_ends_with_coverage():
    rows, as_csv, table = (
        rows_of("scan", DEMO, "--all"),
        run("scan", DEMO, "--all", "--format", "csv"),
        run("scan", DEMO),
    )
    assert set(rows[0]) >= CONTRACT
    assert [row["community_id"] for row in csv.DictReader(io.StringIO(as_csv.stdout))] == [
        row["community_id"] for row in rows
    ]
    assert f"Coverage: {len(rows)} TLS and QUIC connections" in as_csv.stderr
    assert "Resolvers on no list (3)" in table.stdout
    assert "plain DNS" in table.stdout.partition("Coverage:")[2]
    assert rows_of("scan", "-", "--all", stdin=DEMO.read_bytes()) == rows


def test_scan_and_classify_score_a_long_connection_alike(model):
    sizes, times = lookups(129)  # four records more than two slices
    (row,) = scanned(model, tls_connection(sizes, times)).results
    (result,) = Classifier(model).classify([Flow(sizes=sizes, times_ms=times)])
    assert row.verdict == result.verdict == "dns"
    assert (row.p_dns, row.p_tunnel) == pytest.approx((result.p_dns, result.p_tunnel), abs=1e-4)


def test_a_tunnel_that_starts_late_is_found(model):
    sizes, times = lookups(500)
    (iodine,) = (flow for flow in rows_of("flows", DEMO) if flow["sni"] == "doh.resolver.example")
    late_times = [times[-1] + 1 + time for time in iodine["times_ms"]]
    assert scanned(model, tls_connection(sizes, times)).results[0].verdict == "dns"
    (row,) = scanned(model, tls_connection(sizes + iodine["sizes"], times + late_times)).results
    assert row.verdict == "tunnel"


def one_query_each(count, **options):
    for number in range(count):
        sizes, times = lookups(1, number)
        client = ("10.0.0.1", 40000 + number)
        yield tls_connection(sizes[::2], times[::2], client=client, start=START + number, **options)


def test_fifty_one_query_connections_make_a_finding_beside_a_web_site_on_the_same_address(model):
    site = [tls_connection(DOWNLOAD, sni="shop.example", client=("10.0.0.1", 50000 + at)) for at in range(30)]
    report = scanned(model, *one_query_each(50, sni="cdn.example"), *site)
    assert Counter((row.sni, row.verdict) for row in report.results) == {
        ("cdn.example", "dns"): 50,
        ("shop.example", "other"): 30,
    }
    few = scanned(model, *one_query_each(2, sni="cdn.example")).coverage
    assert (few.verdicts, few.suspected) == ({"undecided": 2}, 2)
    assert "dohwatch probe" in "".join(few.lines())


def test_long_names_to_a_server_that_is_not_yet_known_to_resolve_are_no_all_clear(tmp_path):
    sizes = [163, 218, -210, -233] * 40  # a POST's headers and body, for a name of 170 characters
    pauses = random.Random(0).choices(range(500, 2000), k=40)
    times = [start + gap for start in accumulate(pauses) for gap in (0, 0.1, 1.1, 1.1)]
    (capture := tmp_path / "a.pcap").write_bytes(pcap(tls_connection(sizes, times)))
    done = run("scan", capture)
    assert "no all-clear" in done.stdout
    assert done.stderr.count("if the server is a resolver, 40 queries") == 1


def test_without_names_a_changing_name_does_not_stop_pooling(model):
    connections = [next(islice(one_query_each(50, sni=f"a{at}.example"), at, None)) for at in range(50)]
    assert scanned(model, *connections, names=False).coverage.verdicts == {"dns": 50}


def test_a_single_record_is_never_judged(model):
    (result,) = Classifier(model).classify([Flow(sizes=[61], sni="dns.google")])
    assert (result.verdict, result.p_dns) == ("undecided", None)


def test_a_proxys_destinations_are_kept_apart(model):
    def through_proxy(host, port):
        preamble = [
            (True, f"CONNECT {host}:443 HTTP/1.1\r\n\r\n".encode()),
            (False, b"HTTP/1.1 200 OK\r\n\r\n"),
        ]
        return tls_connection(
            API_CALLS, preamble=preamble, client=("10.0.0.1", port), server=("10.0.0.9", 3128)
        )

    report = scanned(model, through_proxy("dns.google", 50001), through_proxy("shop.example", 50002))
    assert {row.target: row.verdict for row in report.results} == {
        "dns.google:443": "dns",
        "shop.example:443": "other",
    }


def test_no_names_ignores_names_alpn_and_ports(model):
    connection = tls_connection(API_CALLS, sni="dns.google", alpn=["dot"], server=("8.8.8.8", 853))
    assert [scanned(model, connection, names=names).results[0].verdict for names in (True, False)] == [
        "dns",
        "other",
    ]


def test_hidden_evidence_is_not_reported_as_a_clean_network(model):
    whole = tls_connection(DOWNLOAD * 8, sni="shop.example")
    one_way = scanned(model, [packet for packet in whole if packet.source[1] != 443])
    assert [(row.verdict, row.reason) for row in one_way.results] == [
        ("undecided", "only one direction was captured")
    ]
    assert "one direction only" in one_way.coverage.notices[0]
    snapped = scanned(model, whole, snap=80)
    assert [row.verdict for row in snapped.results] == ["undecided"]
    assert "snap length" in snapped.coverage.notices[0]


def test_private_relay_is_named(model):
    report = scanned(model, tls_connection(DOWNLOAD, sni="mask.icloud.com"))
    assert "iCloud Private Relay" in report.results[0].reason
    assert "iCloud Private Relay" in report.coverage.notices[0]


def test_the_allow_list_silences_dns_and_never_a_tunnel(tmp_path):
    allow = tmp_path / "allow.csv"
    allow.write_text(
        "client,server\n192.0.2.0/24,203.0.113.54\n192.0.2.0/24,203.0.113.55\n10.0.0.0/8,203.0.113.80\n"
    )
    found = {(row["server_ip"], row["verdict"]) for row in rows_of("scan", DEMO, "--allow", allow)}
    assert found == {("203.0.113.55", "tunnel"), ("203.0.113.80", "dns")}
    assert [
        row["server_ip"] for row in rows_of("scan", DEMO, "--allow", allow, "--all") if row["allowed"]
    ] == ["203.0.113.54"]


def test_a_script_can_tell_a_finding_from_an_error_and_from_none(tmp_path):
    capture, allow = tmp_path / "dns.pcap", tmp_path / "allow.csv"
    capture.write_bytes(pcap(tls_connection(*lookups(9), sni="dns.google")))
    allow.write_text("client,server\n0.0.0.0/0,0.0.0.0/0\n")
    assert run("scan", capture, "--fail-on", "dns").returncode == 3
    assert run("scan", capture, "--fail-on", "tunnel").returncode == 0
    assert run("scan", capture, "--fail-on", "dns", "--allow", allow, "--all").returncode == 0
    done = run("scan", DEMO, "--fail-on", "tunnel", "--allow", allow)
    assert (done.returncode, "Coverage" in done.stdout) == (3, True)


def varied_capture():
    """Connections of every length, DNS and not, whole and one-way, in more than one batch of the meter's."""
    chance, connections = random.Random(0), []
    for number in range(120):
        sizes, _ = lookups(70, number) if number % 2 else (DOWNLOAD * 24, None)
        client = (f"10.0.0.{number % 3}", 40000 + number)
        packets = tls_connection(
            sizes[: chance.choice([0, 1, 2, 7, 8, 12, 40 if number > 9 else 280])],
            sni=f"site{number % 4}.example",
            client=client,
            start=START + number,
        )
        connections.append([each for each in packets if number % 7 or each.source == client])
    return pcap(merged(*connections))


def test_neither_threads_nor_batches_nor_listing_fewer_rows_changes_an_answer(model, monkeypatch):
    capture = varied_capture()
    expected = Scan(model, all_rows=True, threads=1).read_file(io.BytesIO(capture)).report()
    assert set(expected.coverage.verdicts) >= {"dns", "other", "undecided"}
    monkeypatch.setattr("dohwatch_flows.meter.BATCH_WAIT_S", -1)
    monkeypatch.setattr("dohwatch.scanning.records._SLICES_AT_ONCE", 7)
    assert Scan(model, all_rows=True, threads=3).read_file(io.BytesIO(capture)).report() == expected
    fewer = Scan(model).read_file(io.BytesIO(capture)).report()
    assert fewer.coverage == expected.coverage
    assert fewer.results == [row for row in expected.results if row.verdict in ("dns", "tunnel")]


def test_a_sample_spans_all_of_a_connections_slices(model):
    sizes = [80 + n if n % 2 == 0 else -200 - n for n in range(600)]
    times = [10 * n + 20_000 * (n >= 300) for n in range(600)]
    capture = io.BytesIO(pcap(tls_connection(sizes, times, sni="dns.google", closes=False)))
    (row,) = Scan(model, samples=True).read_file(capture).rows()
    shown, shown_times = records_of(row.sample)
    assert (records_behind(row.sample), shown[0], shown[-1]) == (600, sizes[0], sizes[-1])
    assert shown_times == pytest.approx([times[sizes.index(size)] for size in shown], abs=20)


def test_users_can_add_resolver_names(tmp_path):
    (tmp_path / "names.txt").write_text("# ours\nquiet-harbor.example\n")
    rows = rows_of("scan", DEMO, "--resolvers", tmp_path / "names.txt")
    assert {(row["basis"], row["listed"]) for row in rows if "harbor" in row["sni"]} == {("name", True)}


def test_an_agent_gives_the_same_verdicts():
    def essentials(rows):
        return [{key: row[key] for key in CONTRACT} for row in rows]

    with dohwatch("up", "--port", 0, "--policy", "edge") as both:
        remote = rows_of("scan", DEMO, "--all", "--agent", both.address)
    assert essentials(remote) == essentials(rows_of("scan", DEMO, "--all"))
    assert "edge" in {row["placement"] for row in remote}


def test_a_hostile_name_stays_text(tmp_path):
    capture = tmp_path / "hostile.pcap"
    capture.write_bytes(
        pcap(tls_connection(DOWNLOAD, sni="=cmd();=1\x1b[2J[bold]", server=("192.0.2.1", 853)))
    )
    table, as_csv = run("scan", capture).stdout, run("scan", capture, "--format", "csv").stdout
    assert "\x1b" not in table + as_csv
    assert "[bold]" in table
    assert next(csv.DictReader(io.StringIO(as_csv)))["sni"].startswith("'=cmd();'=1")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "empty"), (b"hello\n" * 9, "not a")]
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "x.pcap").write_bytes(content)
    done = run("scan", tmp_path / "x.pcap", "--format", "csv")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_file_cut_mid_packet_gives_its_rows_and_a_notice(tmp_path):
    (tmp_path / "cut.pcap").write_bytes(gzip.decompress(DEMO.read_bytes())[:-7])
    done = run("scan", tmp_path / "cut.pcap", "--format", "jsonl")
    assert done.returncode == 0
    assert len(done.stdout.splitlines()) == len(rows_of("scan", DEMO))
    assert "cut.pcap" in done.stderr


def test_public_captures_are_listed_and_their_dns_found(shared):
    def key(row):
        return row["client_ip"], int(row["client_port"]), row["server_ip"], int(row["server_port"])

    verdicts = {key(row): row["verdict"] for row in rows_of("scan", shared / "data/captures/ndpi", "--all")}
    with (shared / "data/captures/labels.csv").open() as file:
        labelled = [row for row in csv.DictReader(file) if row["file"].startswith("ndpi/")]
    found = Counter((row["label"], verdicts.get(key(row)) in ("dns", "tunnel")) for row in labelled)
    assert sum(key(row) in verdicts for row in labelled) >= 0.9 * len(labelled)
    assert found["dns", True] >= 9 * found["dns", False]
    assert found["dns", True] > 0
    assert found["other", True] <= 5


def test_a_file_that_vanishes_between_two_passes_costs_only_its_own_rows(tmp_path):
    first, second = tmp_path / "ring0", tmp_path / "ring1"
    first.write_bytes(pcap(tls_connection([90, -200] * 6)))
    second.write_bytes(pcap(tls_connection([90, -200] * 6, start=START + 60)))
    scan = Scan(load("trees"), all_rows=True)
    report = scan.read([first, second], lambda _: second.unlink(missing_ok=True)).report()
    assert len(report.results) == 1
    assert report.coverage.notices[0].startswith(f"{second}: ")
