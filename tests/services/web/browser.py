"""Chromium, with pages that must stay free of errors and of requests to anywhere else."""

import shutil
from contextlib import contextmanager
from importlib.resources import files

import pytest
from playwright.sync_api import expect, sync_playwright

from dohwatch.scanning.captures import Scan
from dohwatch.web.report import ReportFile
from dohwatch_models.bundle import load
from tests.flows.traffic import tls_connection
from tests.flows.wire import merged, pcap

DEMO = files("dohwatch") / "demo.pcap.gz"
PATIENCE_MS = 25_000
HOSTILE_NAMES = [
    "</script><script>window.ran=1</script>",
    "<img/src/onerror=window.ran=1>",
    "<!--<script>$script${data}",
    "\"'><svg/onload=window.ran=1>&amp;",
    "w" * 250,
]
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=PATIENCE_MS)


def chromium_path():
    return shutil.which("chromium") or pytest.skip("needs chromium on PATH")


@contextmanager
def chromium(executable=None):
    executable = executable or chromium_path()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_QUIET)


@contextmanager
def opened(browser, url, **options):
    context = browser.new_context(**options)
    context.set_default_timeout(PATIENCE_MS)
    page, problems = context.new_page(), []
    page.on("pageerror", problems.append)
    # Chromium logs each refusal by the agent too, which some tests bring about.
    page.on("console", lambda line: line.text.startswith("Failed to load") or problems.append(line.text))
    page.on("request", lambda request: request.url.startswith((url, "blob:")) or problems.append(request.url))
    page.goto(url)
    try:
        yield page
        assert page.evaluate("window.ran") is None
    finally:
        context.close()
    assert problems == [], problems


def hostile_capture():
    """On DoT's port, so that each connection is a finding whatever the model thinks."""
    connections = (
        tls_connection([80, -120] * 2, sni=name, client=("10.0.0.1", 40000), server=(f"192.0.2.{n}", 853))
        for n, name in enumerate(HOSTILE_NAMES, 1)
    )
    return pcap(merged(*connections))


def scanned(path, **options):
    return Scan(load(), samples=True, **options).read([path]).report()


def written(path, report, rows=None):
    with ReportFile(path, ["office.pcap"]) as file:
        list(file.noting(report.results if rows is None else rows))
        file.write(report.coverage)
    return path.as_uri()


def upload(page, files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Scan a capture").click()
    chooser.value.set_files(files)


def named(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).click()
    return download.value.path().read_text()


def top_of(locator):
    return locator.evaluate("node => node.getBoundingClientRect().top")


def server_names(page):
    return page.locator(".row .who .mono").all_text_contents()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
