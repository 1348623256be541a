"""The page of an agent that watches a link, reached from another host with TLS and the key."""

import shlex

from playwright.sync_api import expect

from dohwatch.runtime.security.issuing import issue
from harness.processes import SCRIPTS, Process
from tests.deploy.network import Network
from tests.flows.traffic import tls_connection
from tests.services.web.browser import HOSTILE_NAMES, chromium, chromium_path, opened


def lookups(name, port):
    return tls_connection(
        [80, -120] * 5, sni=name, client=("10.0.0.1", port), server=(f"192.0.2.{port}", 853)
    )


def test_findings_arrive_without_moving_the_reader_and_a_dead_link_shows(tmp_path):
    with Network() as network:
        sensor, analyst = network.host(), network.host()
        feed = network.mirror(sensor, "eth1")
        issue(tmp_path, hosts=[sensor.address])
        options = ("--host", sensor.address, "--credentials", tmp_path, "--interface", "eth1")
        agent = network.enter_context(Process(*sensor.enter, SCRIPTS / "dohwatch", "agent", *options))
        launcher = tmp_path / "chromium"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*analyst.enter, chromium_path()])} "$@"\n')
        launcher.chmod(0o755)
        login = {"username": "analyst", "password": (tmp_path / "client/api-key").read_text()}
        browser = network.enter_context(chromium(launcher))

        with opened(browser, agent.address, http_credentials=login, ignore_https_errors=True) as page:
            expect(page.locator("#list")).to_contain_text("Watching eth1")
            feed.send(lookups(HOSTILE_NAMES[0], 1))
            first = page.locator(".finding", has_text=HOSTILE_NAMES[0])
            expect(first.locator(".bars rect")).to_have_count(10)
            expect(first).to_contain_text("Alert")
            page.keyboard.press("j")

            feed.send(lookups("second.example", 2))
            expect(page.locator(".row")).to_have_count(2)
            expect(first.locator(".row")).to_be_focused()
            expect(page.locator(".detail")).to_have_count(1)

            sensor.ip("link set eth1 down")
            expect(page.get_by_role("alert")).to_contain_text("eth1 is down")
