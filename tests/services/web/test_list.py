"""The list of findings among hundreds: filters, keys, downloads and paper."""

import csv
import io
import json
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.flows.traffic import START
from tests.services.web.browser import downloaded, opened, server_names, top_of, written

FINDINGS = 700
FORMULAS = ["=1+1", '";=cmd|x', "@SUM(1)", "-2"]


def community_id(number):
    return f"1:{number:+027}="


@pytest.fixture(scope="module")
def office(demo, tmp_path_factory):
    """A tunnel, and 70 hosts with ten servers each. An hour passes between one finding and the next."""
    plain, tunnel = (next(row for row in demo.results if row.verdict == each) for each in ("dns", "tunnel"))

    def row(number, **fields):
        ts = START + 3600 * number
        usual = {
            "client_ip": f"10.0.0.{number % 70 + 1}",
            "server_ip": f"198.51.100.{number // 70}",
            "sni": f"r{number}.example",
            "community_id": community_id(number),
        }
        return replace(plain, listed=False, ts=ts, last_ts=ts + 10, **usual | fields)

    rows = [
        *(row(n) for n in range(FINDINGS - len(FORMULAS) - 2)),
        *(row(n, client_ip="10.9.9.9", server_ip=f"10.8.8.{n}", sni=name) for n, name in enumerate(FORMULAS)),
        row(0, community_id=community_id(9000), p_dns=0.0),
        row(5, client_ip="2001:db8::1", server_ip="2001:db8:1::53", sni="six.example"),
        tunnel,
    ]
    return written(tmp_path_factory.mktemp("office") / "out.html", demo, rows)


@pytest.fixture
def page(browser, office):
    with opened(browser, office, permissions=["clipboard-read", "clipboard-write"]) as page:
        expect(page.locator("#count")).to_have_text(f"Showing 100 of {FINDINGS}.")
        yield page


def hosts(page):
    return set(page.locator("#list h2 .mono").all_text_contents())


def test_filters_match_exact_hosts_ranges_times_and_any_community_id(page):
    search = page.locator("#search")
    for text, expected in {
        "10.0.0.1": {"10.0.0.1"},
        "10.0.0.4/30": {f"10.0.0.{n}" for n in (4, 5, 6, 7)},
        "10.8.8.1": {"10.9.9.9"},
        "2001:DB8:0::1": {"2001:db8::1"},
        "2001:db8::/32": {"2001:db8::1"},
        "10.0.0.1/33": set(),
        community_id(9000): {"10.0.0.1"},
        "R693. 10.0.0.0/8": {"10.0.0.64"},
    }.items():
        search.fill(text)
        assert hosts(page) == expected, text
    search.clear()
    page.locator("#since").fill("2023-11-15T08:13")  # of the tenth finding
    page.locator("#until").fill("2023-11-15T09:13")
    assert server_names(page) == ["r10.example", "r11.example"]


def test_a_hosts_history_is_in_the_order_of_time(page):
    page.locator(".row", has_text="r1.example").click()
    page.get_by_role("button", name="History of this host").last.click()
    assert hosts(page) == {"10.0.0.2"}
    expect(page.locator("#history td .mono")).to_have_text([f"r{n}.example" for n in range(1, 690, 70)])


def test_keys_move_open_filter_and_choose_a_kind(page):
    lines = page.locator(".row")
    for key in ("j", "ArrowDown", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(lines.nth(1)).to_be_focused()
    expect(page.locator(".detail")).to_have_count(2)
    page.keyboard.type("/SIX. jg")
    expect(page.locator("#list")).to_have_text("No finding matches the filter.")
    for key in ("Backspace", "Backspace", "Enter"):
        page.keyboard.press(key)
    expect(lines).to_have_count(1)
    expect(lines).to_be_focused()
    page.locator("#search").clear()
    page.get_by_role("button", name="Tunnels").click()
    expect(lines).to_have_text([re.compile("^Tunnel")])


def test_show_more_and_regrouping_keep_the_place_and_values_are_copied_by_keyboard(page):
    before = server_names(page)
    page.get_by_role("button", name="Show more").focus()
    page.keyboard.press("Enter")
    assert server_names(page)[:100] == before
    expect(page.locator(".row").nth(100)).to_be_focused()

    for key in "jjj":
        page.keyboard.press(key)
    finding = page.locator(".finding:focus-within")
    key, top = finding.get_attribute("data-key"), top_of(finding)
    for grouping in ("By server", "By host"):
        page.keyboard.press("g")
        expect(page.get_by_role("button", name=grouping)).to_have_attribute("aria-pressed", "true")
        assert (finding.get_attribute("data-key"), top_of(finding)) == (key, pytest.approx(top, abs=1))

    for press in ("Enter", "Tab", "Enter"):
        page.keyboard.press(press)
    expect(page.locator(".copy:focus")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == key


def test_downloads_hold_all_that_matches_and_no_formula(page):
    assert len(json.loads(downloaded(page, "JSON"))["findings"]) == FINDINGS
    page.locator("#search").fill("10.9.9.9")
    assert [finding["sni"] for finding in json.loads(downloaded(page, "JSON"))["findings"]] == FORMULAS
    rows = list(csv.DictReader(io.StringIO(downloaded(page, "CSV"))))
    assert [row["names"] for row in rows] == ["'=1+1", "\";'=cmd|x", "'@SUM(1)", "'-2"]
    assert rows[0]["first_seen"] == "2023-11-14 22:13:20 UTC"


def test_paper_has_every_finding_with_its_time_and_a_legible_label(page):
    page.evaluate(
        "addEventListener('beforeprint', () => (self.rows = document.querySelectorAll('.row').length))"
    )
    page.pdf(page_ranges="1")
    assert page.evaluate("self.rows") == FINDINGS
    expect(page.locator(".row")).to_have_count(100)
    page.emulate_media(media="print")
    expect(page.locator(".tunnel .badge")).to_have_css("color", "rgb(192, 32, 47)")
    expect(page.locator(".amount small").first).to_be_visible()
