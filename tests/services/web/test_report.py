"""`scan --report`, as Chromium shows it."""

import os
from dataclasses import replace

import pytest
from msgspec import structs
from playwright.sync_api import expect

from dohwatch.detect import finding
from dohwatch.detect.sample import SAMPLE_RECORDS
from dohwatch.detect.verdicts import SUSPICION
from dohwatch.web.report import ReportFile, report_html
from dohwatch_common.errors import InputError
from tests.flows.plain_dns.designs import DOMAIN
from tests.flows.plain_dns.lookups import A, Lookup, address, asked
from tests.flows.plain_dns.test_tunnels import upload
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.command import rows_of, run
from tests.services.web.browser import (
    DEMO,
    HOSTILE_NAMES,
    hostile_capture,
    opened,
    overflows,
    scanned,
    server_names,
    top_of,
    written,
)


def test_the_report_shows_what_the_scan_prints_with_the_tunnel_first_and_open(browser, tmp_path):
    report = tmp_path / "out.html"
    rows = rows_of("scan", DEMO, "--report", report)
    tunnel = next(row for row in rows if row["verdict"] == "tunnel")
    assert "sample" not in tunnel
    assert list(tmp_path.iterdir()) == [report]
    with opened(browser, report.as_uri()) as page:
        expect(page.locator("h1")).to_have_text("1 likely tunnel, from 1 host")
        assert set(server_names(page)) == {row["sni"] for row in rows}
        assert set(page.locator("h2 .mono").all_text_contents()) == {row["client_ip"] for row in rows}
        first = page.locator(".finding").first
        for text in ("Tunnel", tunnel["sni"], tunnel["reason"][1:], tunnel["community_id"]):
            expect(first).to_contain_text(text)
        evidence = first.get_by_label("Evidence").locator("li").all_text_contents()
        assert [text.lower() for text in evidence] == [f"{text.lower()}." for text in tunnel["evidence"]]
        expect(first.locator(".bars rect")).to_have_count(SAMPLE_RECORDS)
        (flow,) = (flow for flow in rows_of("flows", DEMO) if flow["sni"] == tunnel["sni"])
        course = f"of {len(flow['sizes'])} records over {flow['times_ms'][-1] / 1000:.3g} s"
        expect(first.locator("figcaption")).to_contain_text(course)
        expect(page.locator("#coverage")).to_contain_text("plain DNS")


def test_the_plot_has_each_records_size_sender_and_time(browser, tmp_path):
    capture = tmp_path / "dot.pcap"
    capture.write_bytes(pcap(tls_connection([100, -400, 25], [0, 30, 2500], server=("192.0.2.1", 853))))
    with opened(browser, written(tmp_path / "out.html", scanned(capture))) as page:
        assert page.locator(".bars title").all_text_contents() == [
            "100 bytes from the client at 0 ms",
            "400 bytes from the server at 30 ms",
            "25 bytes from the client at 2.5 s",
        ]
        spans = page.locator(".bars rect").evaluate_all(
            "bars => bars.map(bar => [bar.y.baseVal.value, bar.height.baseVal.value])"
        )
        assert spans == [[-0.5, 0.5], [0, 1], [-0.25, 0.25]]


def test_hostile_server_and_file_names_stay_text_and_fit_a_phone(browser, tmp_path):
    folder = tmp_path / "<script>window.ran=1<"
    folder.mkdir()
    capture = folder / os.fsdecode(b"script>\xe2\x80\xae\xff.pcap")
    capture.write_bytes(hostile_capture() + b"cut")  # so that a notice names the file too
    report = tmp_path / "out.html"
    assert run("scan", capture, "--report", report).returncode == 0
    with opened(browser, report.as_uri(), viewport={"width": 320, "height": 640}) as page:
        assert sorted(server_names(page)) == sorted(HOSTILE_NAMES)
        for place in ("#sources", ".note"):
            expect(page.locator(place).first).to_contain_text("<script>window.ran=1</script>\\u202e")
        assert top_of(page.locator(".note").first) < top_of(page.locator("#controls"))
        expect(page.locator(".amount small").first).to_have_text("2023-11-14 22:13:20", use_inner_text=True)
        assert not overflows(page)
        page.keyboard.press("g")
        assert sorted(page.locator("h2 .mono").all_text_contents()) == sorted(HOSTILE_NAMES)
        assert not overflows(page)


def test_the_policy_would_stop_a_script_that_got_into_the_file(browser, demo, tmp_path):
    report = tmp_path / "out.html"
    written(report, demo)
    report.write_text(report.read_text().replace("<main>", "<main><script>window.ran = 1</script>"))
    page = browser.new_page()
    page.goto(report.as_uri())
    expect(page.locator(".row").first).to_be_visible()
    assert page.evaluate("window.ran") is None
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_of_ten_thousand_findings_a_page_is_drawn_and_all_are_searched(browser, demo, tmp_path):
    plain, tunnel = (next(row for row in demo.results if row.verdict == each) for each in ("dns", "tunnel"))
    rows = [
        structs.replace(plain, client_ip=f"10.0.0.{n % 7}", server_port=n, sni=f"r{n}.example")
        for n in range(9_999)
    ]
    with opened(browser, written(tmp_path / "out.html", demo, [*rows, tunnel])) as page:
        expect(page.locator("#count")).to_have_text("Showing 100 of 10,000.")
        assert server_names(page)[0] == tunnel.sni
        page.locator("#search").fill("r9998.")
        assert server_names(page) == ["r9998.example"]


def test_a_suspected_server_is_no_bypass_and_no_all_clear_and_comes_with_its_probe(browser, demo, tmp_path):
    plain = next(row for row in demo.results if row.verdict == "dns")
    row = structs.replace(plain, verdict="undecided", protocol=None, suspected=True, reason=SUSPICION)
    with opened(browser, written(tmp_path / "out.html", demo, [row])) as page:
        expect(page.locator("h1")).to_have_text("Nothing certain; 1 server may be answering DNS")
        expect(page.locator(".badge")).to_have_text("Suspected")
        expect(page.locator(".detail")).to_contain_text(f"dohwatch probe '{row.sni}:853 at {row.server_ip}'")
    unlisted = structs.replace(demo, coverage=structs.replace(demo.coverage, suspected=2))
    with opened(browser, written(tmp_path / "out.html", unlisted, [])) as page:
        expect(page.locator("h1")).to_have_text("Nothing certain; 2 connections may be DNS")
        expect(page.locator("#notices")).to_contain_text("--all")


def test_the_owners_of_a_finding_are_shown_as_text_and_found_by_the_filter(browser, demo, tmp_path):
    summary = finding.summarise(demo)
    name, path = HOSTILE_NAMES[:2]
    summary.findings[0].owners = [finding.Owner(1000, "mallory", 77, name, path), finding.Owner(1001, None)]
    (report := tmp_path / "out.html").write_bytes(report_html([], summary))
    with opened(browser, report.as_uri(), viewport={"width": 320, "height": 640}) as page:
        page.locator("#search").fill("mallory")
        expect(page.locator(".who small").last).to_have_text(f"{name} (pid 77, user mallory)")
        expect(page.locator("dd[data-key='Held by']")).to_contain_text(f"user mallory){path}uid 1001")
        assert (len(server_names(page)), overflows(page)) == (1, False)


def test_findings_that_do_not_fit_are_counted(browser, demo, tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "MAX_FINDINGS", 1)
    with opened(browser, written(tmp_path / "out.html", demo)) as page:
        assert server_names(page) == ["doh.resolver.example"]
        expect(page.locator("#count")).to_contain_text(f"{len(demo.results) - 1} less urgent connections")


@pytest.mark.parametrize(
    ("sizes", "headline"),
    [
        ([500, *[-16406] * 11], "No tunnels or outside DNS to report"),
        ([500, -16406], "Nothing could be judged"),
    ],
)
def test_finding_nothing_is_told_from_seeing_nothing(browser, tmp_path, sizes, headline):
    capture = tmp_path / "web.pcap"
    capture.write_bytes(pcap(tls_connection(sizes)))
    with opened(browser, written(tmp_path / "out.html", scanned(capture))) as page:
        expect(page.locator("h1")).to_have_text(headline)


def test_a_report_never_replaces_a_capture_and_a_failed_scan_keeps_the_old_report(demo, tmp_path):
    capture, report = tmp_path / "first.pcap", tmp_path / "out.html"
    capture.write_bytes(hostile_capture())
    for path, why in ((capture, "not an HTML"), (tmp_path, "not an HTML"), (report / "x", "No such file")):
        with pytest.raises(InputError, match=why):
            ReportFile(path, [])
    assert capture.read_bytes() == hostile_capture()

    written(report, demo)
    before = report.read_bytes()
    assert run("scan", tmp_path / "missing.pcap", "--report", report).returncode == 2
    assert report.read_bytes() == before
    report.chmod(0o600)
    written(report, demo, [])
    assert report.read_bytes() != before
    assert report.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [capture, report]


@pytest.mark.parametrize(("port", "all_rows"), [(853, False), (443, False), (443, True)])
def test_the_headline_of_an_incomplete_scan_says_why(browser, tmp_path, port, all_rows):
    capture = tmp_path / "cut.pcap"
    capture.write_bytes(pcap(tls_connection([500, *[-16406] * 11], server=("192.0.2.1", port)))[:-9])
    with opened(browser, written(tmp_path / "out.html", scanned(capture, all_rows=all_rows))) as page:
        expect(page.locator("h1")).to_contain_text("Incomplete scan: an input was cut short or damaged.")


def test_a_tunnel_in_plain_dns_shows_its_domain_evidence_and_resolver(browser, tmp_path):
    capture = tmp_path / "plain.pcap"
    capture.write_bytes(pcap(asked(upload())))
    report = scanned(capture)
    with opened(browser, written(tmp_path / "out.html", report)) as page:
        assert server_names(page) == [DOMAIN]
        for sentence in report.results[0].evidence:
            expect(page.locator(".detail")).to_contain_text(sentence)
        expect(page.locator("figure")).to_have_count(0)
        expect(page.locator("#coverage")).to_contain_text(f"Plain DNS went to{report.results[0].server_ip}")


def test_a_looked_up_name_is_marked_and_coverage_says_what_was_not_seen(browser, tmp_path):
    capture = tmp_path / "nameless.pcap"
    answer = asked([Lookup("dot.example.org", A, [address("192.0.2.1")])])
    nameless = tls_connection([80, -120] * 3, server=("192.0.2.1", 853), start=START + 5, handshake=False)
    other = [replace(packet, payload=b"x" * 40) for packet in asked(upload(), port=9999)]
    capture.write_bytes(pcap(merged(answer, nameless, other)))
    with opened(browser, written(tmp_path / "out.html", scanned(capture))) as page:
        expect(page.locator(".who small")).to_have_text("looked up as dot.example.org")
        for text in ("Met mid-stream1", "Largest part not examined: UDP port 9999 (40 packets)"):
            expect(page.locator("#coverage")).to_contain_text(text)


def test_a_scan_says_that_it_ignored_names_and_which_model_judged(browser, tmp_path):
    report = scanned(DEMO, names=False)
    with opened(browser, written(tmp_path / "out.html", report)) as page:
        expect(page.locator("#notices")).to_contain_text("Names were ignored")
        expect(page.locator("#subline")).to_contain_text(f"Judged by the model {report.results[0].model}.")
        expect(page.locator("#kinds")).not_to_contain_text("unlisted")
