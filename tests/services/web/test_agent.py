"""The page that an agent serves, in Chromium."""

import re

import httpx
import pytest
from msgspec.json import encode
from msgspec.structs import fields
from playwright.sync_api import expect

from dohwatch.detect.sample import SAMPLE_RECORDS
from dohwatch.monitor.status import InterfaceStatus, SinkStatus, Status
from dohwatch.schema import MAX_CAPTURE_BYTES
from harness.processes import dohwatch, metrics, wait_for
from tests.services.command import run
from tests.services.web.browser import (
    DEMO,
    HOSTILE_NAMES,
    downloaded,
    hostile_capture,
    named,
    opened,
    overflows,
    server_names,
    upload,
)


@pytest.fixture(scope="module")
def url():
    with dohwatch("up", "--port", 0, "--policy", "edge") as both:
        yield both.address
        assert "Traceback" not in both.log


def test_a_capture_is_scanned_through_an_edge_whose_load_shows(browser, url):
    with opened(browser, url) as page:
        expect(page.locator("h1")).to_have_text("No interface is being watched")
        page.get_by_role("button", name="Try the demo capture").click()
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
        expect(page.locator("#notices")).to_contain_text("Names were ignored")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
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


def test_a_scan_is_saved_as_a_report_in_which_hostile_names_stay_text(browser, url, tmp_path):
    report = tmp_path / "saved.html"
    with opened(browser, url) as page:
        upload(page, named("$&</script>.pcap", hostile_capture()))
        report.write_text(downloaded(page, "Save as a report"))
    with opened(browser, report.as_uri()) as page:
        assert sorted(server_names(page)) == sorted(HOSTILE_NAMES)
        expect(page.locator("#sources")).to_have_text("$&</script>.pcap")


def test_cancel_tells_the_agent_which_scan_to_stop(browser, url):
    with opened(browser, url) as page:
        page.route("**/classify?*", lambda route: None)  # it stays in flight
        with page.expect_request("**/classify?*") as posted:
            upload(page, DEMO)
        with page.expect_request(f"{url}/scans/{posted.value.headers['scan-id']}") as cancelled:
            page.get_by_role("button", name="Cancel").click()
        assert cancelled.value.method == "DELETE"
        expect(page.get_by_role("alert")).to_be_empty()
        expect(page.get_by_role("button", name="Scan a capture")).to_be_enabled()


def test_the_agent_does_no_more_work_for_a_cancelled_scan(url):
    def cancel(scan_id):
        return httpx.delete(f"{url}/scans/{scan_id}", trust_env=False).status_code

    def body():
        capture = DEMO.read_bytes()
        yield capture[:1000]
        wait_for(lambda: cancel("mine") == 204, "the scan to begin")
        assert cancel("other") == 404
        yield capture[1000:]

    before = metrics(url).get("dohwatch_windows_total")
    reply = httpx.post(
        f"{url}/classify", content=body(), headers={"Scan-Id": "mine"}, trust_env=False, timeout=60
    )
    assert (reply.status_code, reply.json()) == (400, {"detail": "the scan was cancelled"})
    assert (metrics(url).get("dohwatch_windows_total"), cancel("mine")) == (before, 404)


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
        expect(page.get_by_role("alert")).to_contain_text("Alerts to webhook were dropped: 8,005")


def test_the_page_may_not_be_framed_and_tells_of_a_lost_agent(browser, url):
    with opened(browser, url) as page:
        assert "frame-ancestors 'none'" in page.reload().headers["content-security-policy"]
        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_contain_text("The agent does not answer")
        page.context.set_offline(False)
        expect(page.get_by_role("alert")).to_be_empty()
