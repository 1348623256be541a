"""The page that an agent serves, in Chromium."""

import re

import pytest
from msgspec.json import encode
from msgspec.structs import fields
from playwright.sync_api import expect

from dohwatch.detect.sample import SAMPLE_RECORDS
from dohwatch.monitor.alerts.tracker import Pair
from dohwatch.monitor.status import InterfaceStatus, SinkStatus, Status
from dohwatch.scanning.captures import Scan
from dohwatch.schema import MAX_CAPTURE_BYTES
from dohwatch.web.routes import live_summary
from harness.processes import dohwatch
from tests.services.agent.helpers import judge
from tests.services.command import run
from tests.services.web.browser import DEMO, HOSTILE_NAMES, hostile_capture, opened, overflows, server_names


@pytest.fixture(scope="module")
def url():
    with dohwatch("up", "--port", 0, "--policy", "edge") as both:
        yield both.address
        assert "Traceback" not in both.log


def upload(page, files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Scan a capture").click()
    chooser.value.set_files(files)


def named(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def test_a_capture_is_scanned_through_an_edge_whose_load_shows(browser, url):
    with opened(browser, url) as page:
        expect(page.locator("h1")).to_have_text("No interface is being watched")
        upload(page, DEMO)
        expect(page.locator("h1")).to_have_text("1 likely tunnel, from 1 host")
        expect(page.locator(".tunnel .bars rect")).to_have_count(SAMPLE_RECORDS)
        expect(page.locator(".finding.rest")).to_have_count(0)
        for figure in (
            r"Edge [1-9][\d.]+%",
            r"Median(under|over) \d",
            r"in use",
            r"Ledge \d+ of .·Cedge [1-9]",
        ):
            expect(page.locator("#status")).to_contain_text(re.compile(figure))

        page.get_by_label("List everything").check()
        page.get_by_label("Ignore names").check()
        upload(page, DEMO)
        expect(page.locator(".finding.rest").first).to_be_visible()
        expect(page.locator("#list")).not_to_contain_text(re.compile("port 853", re.IGNORECASE))


def test_a_dropped_file_with_hostile_names_stays_text(browser, url):
    name = "<img src=x onerror=window.ran=1>\u202epcap.exe"
    with opened(browser, url, viewport={"width": 320, "height": 640}, color_scheme="dark") as page:
        dropped = page.evaluate_handle(
            """([name, bytes]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            [name, list(hostile_capture())],
        )
        page.dispatch_event("main", "drop", {"dataTransfer": dropped})
        expect(page.locator("#sources")).to_have_text(name.replace("\u202e", "\\u{202e}"))
        assert sorted(server_names(page)) == sorted(HOSTILE_NAMES)
        assert not overflows(page)


def test_a_refused_file_says_why_and_leaves_the_findings(browser, url, tmp_path):
    with (tmp_path / "huge.pcap").open("wb") as huge:
        huge.truncate(MAX_CAPTURE_BYTES + 1)
    with opened(browser, url) as page:
        upload(page, DEMO)
        expect(page.locator("h1")).to_contain_text("tunnel")
        upload(page, named("notes.txt", b"not packets at all, but enough words for a header"))
        expect(page.get_by_role("alert")).to_contain_text(re.compile("notes.txt was not scanned: .*pcap"))
        upload(page, huge.name)
        expect(page.get_by_role("alert")).to_contain_text(f"over {MAX_CAPTURE_BYTES >> 20} MiB")
        page.get_by_role("button", name="Dismiss").click()
        expect(page.get_by_role("alert")).to_be_empty()
        expect(page.locator("h1")).to_contain_text("tunnel")


def test_a_scan_by_the_agent_gives_a_report_with_plots(browser, url, tmp_path):
    report = tmp_path / "out.html"
    assert run("scan", DEMO, "--agent", url, "--report", report).returncode == 0
    with opened(browser, report.as_uri()) as page:
        expect(page.locator(".tunnel .bars rect")).to_have_count(SAMPLE_RECORDS)


def test_every_count_of_a_watch_in_trouble_is_shown(browser, url):
    counts = {field.name: 7001 + n for n, field in enumerate(fields(Status)) if field.type is int}
    status = Status(
        interfaces=[InterfaceStatus("eth1", "silent", 8001, 8002)],
        flawed={"gaps": 8003},
        sinks=[SinkStatus("webhook", 8004, 8005, 8006)],
        lists=["allow"],
        broken_lists={"allow": "line 2 is <b>wrong"},
        **counts,
    )
    del counts["slices"]  # the work done, which the placement panel shows
    with opened(browser, url) as page:
        page.route("**/watching", lambda route: route.fulfill(body=encode(status)))
        for count in (*counts.values(), *range(8001, 8007)):
            expect(page.locator("#status")).to_contain_text(f"{count:,}")
        expect(page.get_by_role("alert")).to_contain_text(re.compile("eth1 carries no.*line 2 is <b>wrong"))


def test_a_live_tunnel_counts_only_its_own_connections():
    row = next(row for row in Scan(judge().model).read([DEMO]).rows() if row.verdict == "tunnel")
    pair = Pair(id="a", telling=row, sample=b"", vlan=0, first_ts=0, last_ts=1, connections=31, tunnels=1)
    assert [finding.connections for finding in live_summary([pair]).findings] == [1]


def test_the_page_may_not_be_framed_and_tells_of_a_lost_agent(browser, url):
    with opened(browser, url) as page:
        assert "frame-ancestors 'none'" in page.reload().headers["content-security-policy"]
        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_contain_text("The agent does not answer")
        page.context.set_offline(False)
        expect(page.get_by_role("alert")).to_be_empty()
