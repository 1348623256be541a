"""The lines that the page offers for copying, given to the programs that they are for."""

import shlex
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from dohwatch.probe.inputs import named_servers
from tests.flows.plain_dns.designs import DOMAIN
from tests.flows.plain_dns.lookups import A, Lookup, asked
from tests.flows.plain_dns.test_tunnels import upload
from tests.flows.traffic import quic_connection, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.command import rows_of
from tests.services.web.browser import opened, scanned, written

SIZES = [80, -120] * 3


def both_transports(name, client, server):
    ends = {"client": (client, 40000), "server": (server, 853), "sni": name}
    return merged(tls_connection(SIZES, **ends), quic_connection(SIZES, alpn=("doq",), **ends))


TRAFFIC = {
    "four.example": both_transports("four.example", "10.0.0.1", "192.0.2.1"),
    "six.example": both_transports("six.example", "2001:db8::1", "2001:db8::53"),
    "a';reboot;'.example": both_transports("a';reboot;'.example", "10.0.0.1", "192.0.2.11"),
    DOMAIN: asked(upload(), client="10.0.0.1"),
}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands") / "both.pcap"
    ordinary = asked([Lookup("www.example.org", A, [])], client="10.0.0.1")
    path.write_bytes(pcap(merged(*TRAFFIC.values(), ordinary)))
    return path


@pytest.fixture(scope="module")
def copy(browser, capture):
    report = written(capture.with_suffix(".html"), scanned(capture))
    with opened(browser, report, permissions=["clipboard-read", "clipboard-write"]) as page:

        def copied(name, what):
            finding = page.locator(".finding", has=page.locator(".who", has_text=name))
            if not finding.locator(".detail").count():
                finding.locator(".row").click()
            finding.get_by_label(f"Copy {what}").click()
            expect(finding.get_by_label(f"Copy {what}")).to_have_text("Copied")
            return page.evaluate("navigator.clipboard.readText()")

        yield copied


@pytest.mark.parametrize("name", ["four.example", "six.example", DOMAIN])
def test_the_wireshark_filter_selects_all_of_a_findings_packets_and_no_others(copy, capture, name):
    tshark = shutil.which("tshark") or pytest.skip("needs tshark")
    command = [
        tshark,
        "-nr",
        capture,
        "-Y",
        copy(name, "Wireshark filter"),
        "-T",
        "fields",
        "-e",
        "frame.len",
    ]
    lengths = subprocess.run(command, capture_output=True, check=True).stdout.split()
    assert sorted(map(int, lengths)) == sorted(len(packet.data) for packet in TRAFFIC[name])


def test_the_allow_lines_silence_their_findings_and_no_others(copy, capture, tmp_path):
    allow = tmp_path / "allow"
    allow.write_text("\n".join(copy(name, "Line for --allow") for name in ("four.example", "six.example")))
    left = {row["sni"] or row["domain"] for row in rows_of("scan", capture, "--allow", allow)}
    assert left == TRAFFIC.keys() - {"four.example", "six.example"}


@pytest.mark.parametrize(
    ("name", "address", "asks_as"),
    [("six.example", "2001:db8::53", "six.example"), ("reboot", "192.0.2.11", None)],
)
def test_the_probe_command_names_the_server_and_leaves_a_hostile_name_out(copy, name, address, asks_as):
    program, command, argument = shlex.split(copy(name, "Probe"))
    (server,) = named_servers(argument)
    assert (program, command) == ("dohwatch", "probe")
    assert (server.host, server.port, server.name) == (address, 853, asks_as)
