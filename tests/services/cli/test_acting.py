"""`dohwatch extract` and `dohwatch findings export`, on a scan's findings."""

import gzip
import json
import subprocess
from types import SimpleNamespace

import pytest

from dohwatch.detect.finding import MAX_COMMUNITY_IDS, Findings
from dohwatch.scanning.extracting import packets_of
from harness.processes import SCRIPTS
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.command import run
from tests.services.lists.found import row
from tests.services.scanning.test_plain_dns import exfiltration, look_up

CDN = "203.0.113.7", 443
DOH = tls_connection([80, -200] * 3, client=("10.0.0.1", 50000), server=CDN, sni="dns.google")
PAGE = tls_connection([500, -16000, -16000, -9000], client=("10.0.0.1", 50001), server=CDN, sni="www.example")
TUNNEL = exfiltration("10.0.0.2")
ORDINARY = look_up("www.example", "10.0.0.2", at=START + 1.05)
CAPTURE = pcap(merged(DOH, PAGE, TUNNEL, ORDINARY))


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scanned")
    (capture := folder / "office.pcap.gz").write_bytes(gzip.compress(CAPTURE))
    (rows := folder / "rows.jsonl").write_text(run("scan", capture, "--format", "jsonl").stdout)
    return SimpleNamespace(capture=capture, rows=rows)


def test_a_scans_findings_have_their_own_packets_and_none_of_their_neighbours(scanned, tmp_path):
    output = tmp_path / "out.pcap"
    done = run("extract", scanned.capture, "--from", "-", "-w", output, stdin=scanned.rows.read_bytes())
    count, total = len(DOH + TUNNEL), len(DOH + PAGE + TUNNEL + ORDINARY)
    assert done.stderr.endswith(f"dohwatch: wrote {count} of {total} packets to {output}, as pcap\n")
    assert output.read_bytes() == pcap(merged(DOH, TUNNEL))
    assert list(tmp_path.iterdir()) == [output]


def test_options_add_up_from_one_pipe_to_another(scanned):
    doh = next(each for each in map(json.loads, scanned.rows.read_text().splitlines()) if each["sni"])
    options = "--host", "10.0.0.2", "--host", "2001:db8::/32", "--community-id", doh["community_id"]
    command = SCRIPTS / "dohwatch", "extract", "-", "-w", "-", *options, "--until", str(START + 2)
    done = subprocess.run(command, input=CAPTURE, capture_output=True, check=True)
    assert done.stdout == pcap(
        each for each in merged(DOH, TUNNEL, ORDINARY) if each.ts_us <= (START + 2) * 1e6
    )


def test_a_cut_capture_gives_what_it_has_and_says_so(tmp_path):
    done = run("extract", "-", "--host", "10.0.0.1", "-w", tmp_path / "out.pcapng", stdin=pcap(DOH)[:-5])
    assert "cut short" in done.stderr
    assert f"wrote {len(DOH) - 1} of" in done.stderr
    assert (tmp_path / "out.pcapng").read_bytes().startswith(b"\n\r\r\n")


def test_no_input_is_overwritten_under_any_name(tmp_path):
    (folder := tmp_path / "ring").mkdir()
    (capture := folder / "a.pcap").write_bytes(CAPTURE)
    (link := tmp_path / "link.pcap").symlink_to(capture)
    for source, output in ((folder, link), ("-", capture)):
        with capture.open("rb") as stdin:
            command = SCRIPTS / "dohwatch", "extract", source, "--host", "10.0.0.1", "-w", output
            done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, check=False)
        assert (done.returncode, "would overwrite an input" in done.stderr) == (2, True)
    assert capture.read_bytes() == CAPTURE


@pytest.mark.parametrize(
    "arguments",
    [
        ("scan", "-", "--eve"),
        ("agent", "--interface", "absent0", "--eve"),
        ("agent", "--interface", "absent0", "--alerts"),
    ],
)
def test_no_alerts_are_added_to_a_capture(arguments, tmp_path):
    (capture := tmp_path / "a.pcap").write_bytes(CAPTURE)
    done = run(*arguments, capture, stdin=CAPTURE)
    assert (done.returncode, "is a capture" in done.stderr) == (2, True)
    assert capture.read_bytes() == CAPTURE


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--host", "10.0.0.10"), "packets matches; nothing was written"),
        ((), "say which packets"),
        (("--host", ""), "--host is empty"),
        (("--community-id", "abc"), "is not like 1:"),
        (("--finding", "0123456789abcdef"), "there is no findings.sqlite"),
        (("--finding", "0123456789abcdef", "--from", "/dev/null"), "no finding has the id"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_output_as_it_was(options, cause, scanned, tmp_path):
    (output := tmp_path / "out.pcap").write_text("earlier")
    done = run("extract", scanned.capture, "-w", output, *options)
    assert (done.returncode, output.read_text()) == (2, "earlier")
    assert cause in done.stderr


def test_a_finding_with_more_connections_than_it_lists_is_taken_by_its_ends():
    rows = [row("8.8.8.8", client_port=port) for port in range(MAX_COMMUNITY_IDS + 1)]
    patterns, ids = packets_of(Findings(rows[1:]).summary(None).findings, notices := [])
    assert (patterns, ids, notices) == ([], {each.community_id for each in rows[1:]}, [])
    (pattern,), ids = packets_of(Findings(rows).summary(None).findings, notices)
    assert tuple(map(str, pattern[:3])) == ("10.0.0.1/32", "8.8.8.8/32", "443")
    assert len(notices) == 1


def test_a_scan_is_exported_without_a_store_and_what_is_left_out_is_named(scanned):
    zone = run("findings", "export", "--format", "rpz", "--from", scanned.rows)
    owners = [line.split()[0] for line in zone.stdout.splitlines() if line.endswith("CNAME .")]
    assert owners == ["out.example", "*.out.example", "dns.google"]
    assert zone.stderr == "dohwatch: the export blocks 2 of 2 findings\n"
    sets = run("findings", "export", "--format", "nftables", "--from", scanned.rows)
    assert "elements" not in sets.stdout
    assert f"left out {CDN[0]}: it may serve more than DNS" in sets.stderr
    assert "left out out.example: a tunnel in plain DNS is blocked by its domain" in sets.stderr


def test_the_stores_marks_and_the_options_keep_a_scans_findings_out(scanned):
    assert run("findings", "mark", "out.example", "false", "--scope", "domain", "--tunnels").returncode == 0
    done = run(
        "findings", "export", "--format", "suricata", "--from", scanned.rows, "--own-resolvers", CDN[0]
    )
    assert "drop" not in done.stdout
    assert sorted(done.stderr.splitlines()) == [
        "dohwatch: left out dns.google: it is an own resolver",
        "dohwatch: left out out.example: it is marked false",
        "dohwatch: the export blocks 0 of 2 findings",
    ]
