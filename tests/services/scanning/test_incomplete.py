"""An all-clear has to be earned."""

import pytest

import dohwatch
from tests.flows.traffic import tls_connection
from tests.flows.wire import Frame, merged, pcap
from tests.services.command import run

WEB = [500, *[-1400] * 11]


def web(connections, one_way=0):
    each = [tls_connection(WEB, client=("10.0.0.1", 40000 + number)) for number in range(connections)]
    halves = [[packet for packet in packets if packet.source[1] == 443] for packets in each[:one_way]]
    return merged(*halves, *each[one_way:])


def undecodable(share):
    packets = web(2)
    encrypted = Frame(packets[0].ts_us, bytes(12) + b"\x88\xe5" + bytes(60))
    return pcap([*[encrypted] * round(len(packets) * share / (1 - share)), *packets])


CASES = {
    "whole": (pcap(web(5)), None),
    "a fifth one way": (pcap(web(5, 1)), None),
    "a little undecoded": (undecodable(0.15), None),
    "cut": (pcap(web(5))[:-30], "an input was cut short or damaged"),
    "one way": (pcap(web(5, 2)), "40% of the connections were seen in one direction only"),
    "undecoded": (undecodable(0.25), "25% of the packets could not be decoded"),
    "unknown link": (pcap([Frame(1, bytes(60))], link=147), "100% of the packets could not be decoded"),
}


@pytest.mark.parametrize(("capture", "cause"), CASES.values(), ids=CASES)
def test_what_the_capture_lacks_is_named(tmp_path, capture, cause):
    (tmp_path / "a.pcap").write_bytes(capture)
    assert dohwatch.scan(tmp_path / "a.pcap").coverage.incomplete == ([cause] if cause else [])


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_the_headline_says_so_and_fail_on_exits_with_4(options):
    done = run("scan", "-", "--fail-on", "tunnel", *options, stdin=CASES["cut"][0])
    assert (done.returncode, done.stdout.startswith("Incomplete scan: an input was cut")) == (4, True)
    assert "No encrypted DNS" not in done.stdout


def test_a_finding_comes_before_the_gap_and_without_fail_on_the_status_is_0():
    capture = pcap(merged(web(3), tls_connection([80, -200] * 5, sni="dns.google")))[:-30]
    assert run("scan", "-", "--fail-on", "dns", stdin=capture).returncode == 3
    done = run("scan", "-", "--format", "jsonl", stdin=capture)
    assert (done.returncode, "Incomplete scan" in done.stderr) == (0, True)


def test_coverage_counts_mid_stream_connections_and_names_what_was_not_examined(tmp_path):
    (tmp_path / "a.pcap").write_bytes(undecodable(0.1) + pcap(tls_connection(WEB * 2)[12:])[24:])
    lines = "\n".join(dohwatch.scan(tmp_path / "a.pcap").coverage.lines())
    assert "met mid-stream, so without a name: 1" in lines
    assert "EtherType 0x88e5" in lines
