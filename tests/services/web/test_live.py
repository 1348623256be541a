"""The page of an agent that watches a link, reached from another host with TLS and the key."""

import shlex
import shutil
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from dohwatch.runtime.security.issuing import issue
from harness.processes import SCRIPTS, Process
from tests.deploy.network import Network
from tests.flows.plain_dns.lookups import asked
from tests.flows.plain_dns.test_tunnels import upload as exfiltration
from tests.flows.traffic import tls_connection
from tests.services.command import rows_of
from tests.services.web.browser import (
    DEMO,
    HOSTILE_NAMES,
    PATIENCE_MS,
    chromium,
    chromium_path,
    opened,
    top_of,
    upload,
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The tests share it, so each has clients of its own."""
    folder = tmp_path_factory.mktemp("site")
    with Network() as network:
        sensor, analyst = network.host(), network.host()
        feed = network.mirror(sensor, "eth1")
        issue(folder, hosts=[sensor.address])
        options = ("--host", sensor.address, "--credentials", folder, "--interface", "eth1")
        agent = network.enter_context(Process(*sensor.enter, SCRIPTS / "dohwatch", "agent", *options))
        launcher = folder / "chromium"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*analyst.enter, chromium_path()])} "$@"\n')
        launcher.chmod(0o755)
        browser, key = network.enter_context(chromium(launcher)), (folder / "client/api-key").read_text()
        yield SimpleNamespace(
            browser=browser, url=agent.address, key=key, sensor=sensor, analyst=analyst, feed=feed
        )
        assert "Traceback" not in agent.log


def sign_in(page, key):
    page.get_by_label("This agent's key").fill(key)
    page.keyboard.press("Enter")


@pytest.fixture
def page(site):
    with opened(site.browser, site.url, ignore_https_errors=True) as page:
        sign_in(page, site.key)
        expect(page.locator("#status")).to_contain_text("eth1")
        yield page


def lookups(client, name="dot.example", server="192.0.2.1"):
    return tls_connection([80, -120] * 5, sni=name, client=(client, 40000), server=(server, 853))


def paced(packets):
    """As fast as they were recorded, since timing is part of a tunnel's shape."""
    for before, packet in pairwise([packets[0], *packets]):
        time.sleep((packet.ts_us - before.ts_us) / 1e6)
        yield packet


def test_signing_in_takes_the_key_and_signing_out_ends_the_session(site):
    def status_of(path, **options):
        return page.evaluate("([path, options]) => fetch(path, options).then(r => r.status)", [path, options])

    with opened(site.browser, site.url, ignore_https_errors=True) as page:
        assert page.reload().header_value("www-authenticate") == "Bearer"  # Basic would bring up a box
        for wrong in (site.key[:-1], "schlüssel…"):
            sign_in(page, wrong)
            expect(page.get_by_role("alert")).to_have_text("That is not this agent's key.")
        assert status_of("findings") == 401

        sign_in(page, site.key)
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")
        assert site.key not in cookie["value"]
        assert (status_of("findings"), status_of("session", method="POST")) == (200, 401)

        other_tab = page.context.new_page()
        other_tab.goto(site.url)
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        expect(other_tab.get_by_role("alert")).to_contain_text("You are signed out")
        page.context.add_cookies([cookie])
        assert status_of("findings") == 401


def test_an_open_finding_stays_put_while_others_arrive_and_its_verdict_changes(site, page):
    page.evaluate("document.querySelector('#search').value = '10.1.0.0/16'")
    for number in range(60):
        site.feed.send(lookups(f"10.1.0.{number + 1}", HOSTILE_NAMES[0]))
    expect(page.locator(".row")).to_have_count(60)
    card = page.locator("#list .card").nth(40)
    client = card.locator("h2 .mono").text_content()
    finding = page.locator(f".finding[data-key='{card.locator('.finding').get_attribute('data-key')}']")
    finding.locator(".row").click()
    finding.get_by_label("Note").fill("half a thou")
    finding.get_by_label("Copy Alert").hover()
    top = top_of(finding)
    page.mouse.down()

    (iodine,) = (flow for flow in rows_of("flows", DEMO) if flow["sni"] == "doh.resolver.example")
    ends = {"client": (client, 40001), "server": ("192.0.2.1", 853)}
    site.feed.send(paced(tls_connection(iodine["sizes"], iodine["times_ms"], sni="dot.example", **ends)))
    for number in range(5):
        site.feed.send(lookups(f"10.1.1.{number}"))
    expect(finding.locator(".badge")).to_contain_text("Tunnel")
    expect(page.locator(".row")).to_have_count(65)
    assert top_of(finding) == pytest.approx(top, abs=1)
    expect(finding.get_by_label("Note")).to_have_value("half a thou")
    expect(finding.locator("tbody tr")).to_have_count(2)
    page.mouse.up()

    page.get_by_role("button", name="Show 6 new findings, with 1 tunnel").click()
    expect(finding.locator(".row")).to_be_focused()
    expect(page.locator(".row").first).to_be_focused()


def test_a_click_outlasts_an_update_of_its_line(site, page):
    site.feed.send(lookups("10.2.0.1"))
    page.locator("#search").fill("10.2.0.1")
    line = page.locator(".row")
    expect(line).to_have_count(1)
    opened_before, volume = line.get_attribute("aria-expanded"), line.locator(".amount").text_content()
    line.locator(".amount").hover(force=True)
    page.mouse.down()
    site.feed.send(tls_connection([80, -120] * 9, client=("10.2.0.1", 40001), server=("192.0.2.1", 853)))
    expect(line.locator(".amount")).not_to_have_text(volume)
    page.mouse.up()
    expect(line).not_to_have_attribute("aria-expanded", opened_before)


def test_a_tunnel_shows_from_another_tab_and_its_mark_is_set_found_and_undone(site, page):
    upload(page, DEMO)
    expect(page.get_by_role("button", name="Save as a report")).to_be_visible()
    site.feed.send(asked(exfiltration(), client="10.3.0.1"))
    page.get_by_role("button", name="Live 1 new tunnel").wait_for()
    assert page.title().startswith("(1 new tunnel)")
    page.get_by_role("button", name="Live").click()
    assert "new tunnel" not in page.title()

    headline = page.locator("h1").text_content()
    page.locator("#search").fill("10.3.0.1")
    finding = page.locator(".finding")
    if not finding.locator(".detail").count():
        finding.locator(".row").click()
    finding.get_by_label("Note").fill("<b>the red team")
    finding.get_by_label("Until").fill("2001-01-01")
    finding.get_by_role("button", name="False").click()
    expect(page.get_by_role("alert")).to_contain_text("The mark was not changed: until")
    finding.get_by_label("Until").fill("2099-01-01")
    finding.get_by_role("button", name="False").click()
    expect(finding).to_contain_text("Marked false until 2099-01-01 23:59:59 UTC: <b>the red team")
    expect(page.locator("h1")).not_to_have_text(headline)

    for status, count in (("handled", 0), ("open", 0), ("false", 1)):
        page.get_by_label("Status").select_option(status)
        expect(finding).to_have_count(count)
    finding.get_by_role("button", name="Reopen").click()
    expect(page.locator("h1")).to_have_text(headline)

    finding.get_by_role("combobox").select_option("domain")
    finding.get_by_role("button", name="Sanctioned", exact=True).click()
    expect(page.locator("h1")).not_to_have_text(headline)
    page.locator("#marks").get_by_role("button", name="Undo").click()
    expect(page.locator("h1")).to_have_text(headline)


@pytest.fixture
def firefox(site):
    """Through WebDriver, since Playwright drives only its own build. From this host it cannot call home."""
    program, driver = map(shutil.which, ("firefox-esr", "geckodriver"))
    if not (program and driver):
        pytest.skip("needs firefox-esr and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.accept_insecure_certs = program, True
    options.add_argument("-headless")
    with site.analyst.entered(), webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser


def test_firefox_signs_in_holds_still_marks_scans_and_signs_out(site, firefox):
    wait = WebDriverWait(firefox, PATIENCE_MS / 1000, 0.1, [StaleElementReferenceException])

    def every(selector):
        return firefox.find_elements(By.CSS_SELECTOR, selector)

    def one(selector, text=""):
        return wait.until(lambda _: next((each for each in every(selector) if text in each.text), None))

    def top(node):
        return firefox.execute_script("return arguments[0].getBoundingClientRect().top", node)

    firefox.get(site.url)
    one("#key").send_keys(site.key.strip(), Keys.ENTER)
    one("#status", "eth1")
    for number in range(1, 21):
        site.feed.send(lookups(f"10.4.0.{number}", HOSTILE_NAMES[0]))
    wait.until(lambda _: one("#search").is_displayed())
    one("#search").send_keys("10.4.0.0/16")
    wait.until(lambda _: len(every(".row")) == 20)

    line = every(".row")[12]
    line.click()
    finding = line.find_element(By.XPATH, "..")
    finding.find_element(By.NAME, "note").send_keys("<b>a poller")
    before = top(line)
    site.feed.send(asked(exfiltration(), client="10.4.1.1"))
    one("#arrived button", "with 1 tunnel")
    assert top(line) == pytest.approx(before, abs=1)
    finding.find_element(By.CSS_SELECTOR, "button[value=false]").click()
    one(".mark", "Marked false: <b>a poller")

    line.send_keys("/", "10.4.0.1")
    assert [each.text for each in every("#list h2 .mono")] == ["10.4.0.1"]
    assert (one(".who .mono").text, firefox.execute_script("return window.ran")) == (HOSTILE_NAMES[0], None)

    one("input[type=file]").send_keys(str(DEMO))
    one("#sources", DEMO.name)
    assert (one("h1").text, len(every(".tunnel .bars rect"))) == ("1 likely tunnel, from 1 host", 64)
    one("#actions button", "Sign out").click()
    one("h1", "Sign in")


def test_a_dead_link_shows(site, page):
    site.sensor.ip("link set eth1 down")
    expect(page.get_by_role("alert")).to_contain_text("eth1 is down")
    site.sensor.ip("link set eth1 up")
    expect(page.get_by_role("alert")).not_to_contain_text("eth1 is down")
