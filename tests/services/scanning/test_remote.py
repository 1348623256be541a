"""`scan --agent` gives the rows and the summary of a local scan."""

import io

import msgspec
import pytest

from dohwatch import schema
from dohwatch.cli.demo import CAPTURE
from dohwatch.client import AgentError, Client
from dohwatch.detect.lists import Lists
from dohwatch.lists.files import ListSources, read_lists
from dohwatch.scanning.captures import Scan
from dohwatch.scanning.remote import scan_remotely
from dohwatch_flows.sources import Ordered
from dohwatch_models.bundle import load
from tests.flows.carriers import DAY_US, LAYOUTS, saved
from tests.flows.distortions import frames_of
from tests.flows.traffic import START, tls_connection
from tests.flows.wire import Frame, merged, pcap
from tests.services.agent.helpers import verdicts
from tests.services.command import run
from tests.services.scanning.test_plain_dns import exfiltration, look_up


@pytest.fixture(scope="module")
def office():
    """The demo, with a tunnel on port 53, a look-up at an outside resolver and DoH through a proxy."""
    preamble = [(True, b"CONNECT 9.9.9.9:443 HTTP/1.1\r\n\r\n"), (False, b"HTTP/1.1 200 OK\r\n\r\n")]
    proxied = tls_connection(
        [92, 146, 62, 159, 159, -303, -303],
        sni="dns.quad9.net",
        preamble=preamble,
        server=("192.0.2.8", 3128),
    )
    more = merged(exfiltration(), look_up("a.example", "10.0.0.2", "8.8.8.8"), proxied)
    frames = frames_of(CAPTURE)
    frames += later(frames_of(pcap(more)), frames[0].ts_us - int(START * 10**6))
    return sorted(frames, key=lambda frame: frame.ts_us)


def later(frames, by_us):
    return [Frame(ts_us + by_us, data) for ts_us, data in frames]


def both(url, sources, lists, *, all_rows=True):
    remote = scan_remotely(url, sources, all_rows=all_rows, names=True, lists=lists)
    remote.results = verdicts(remote.results)
    return remote, Scan(load(), lists, all_rows=all_rows).read(sources).report()


@pytest.mark.parametrize(
    ("layout", "all_rows"), [("one file", False), ("rotated halves", False), ("by thread", True)]
)
def test_rows_and_coverage_are_those_of_a_local_scan(url, office, tmp_path, layout, all_rows):
    folder = saved(tmp_path / "saved", office, LAYOUTS[layout])
    (folder / "notes.txt").write_text("not a capture, and longer than the header of one")
    (folder / "broken.pcap").write_bytes(pcap(office)[:30])
    last = max(set(folder.iterdir()) - {folder / "notes.txt", folder / "broken.pcap"})
    last.write_bytes(last.read_bytes()[:-9])
    (allow := tmp_path / "allow.csv").write_text("client,server\n0.0.0.0/0,9.9.9.9\n")
    lists = read_lists(ListSources(allow=allow, proxies=["192.0.2.0/28"], own_resolvers=["10.0.0.53"]))
    remote, local = both(url, [folder], lists, all_rows=all_rows)
    assert remote == local
    assert (local.coverage.damaged, local.coverage.allowed) == (2, 1)
    assert local.coverage.plain_verdicts.keys() == {"tunnel", "dns"}


def test_the_command_prints_the_same(url, office, tmp_path):
    folder = saved(tmp_path / "tap", office, LAYOUTS["rotated halves"])
    command = "scan", folder, "--own-resolvers", "10.0.0.53", "--proxy", "192.0.2.8", "--fail-on", "dns"
    local, remote = run(*command), run(*command, "--agent", url)
    assert (remote.returncode, remote.stdout, remote.stderr) == (3, local.stdout, local.stderr)


@pytest.fixture
def days(office, tmp_path):
    for day in range(3):
        (tmp_path / f"day{day}.pcap").write_bytes(pcap(later(office, day * DAY_US)))
    return tmp_path


def refusing_long_reports(monkeypatch, most_rows):
    """As an agent does whose limit on rows is that low."""
    scan = Client.scan

    def limited(*arguments, **options):
        if len((report := scan(*arguments, **options)).results) > most_rows:
            raise AgentError("too many rows", 413)
        return report

    monkeypatch.setattr(Client, "scan", limited)


@pytest.mark.parametrize("limit", ["bytes", "rows"])
def test_unrelated_captures_beyond_a_limit_go_apart_and_add_up(url, days, monkeypatch, limit):
    lists, first = read_lists(ListSources(own_resolvers=["10.0.0.53"])), days / "day0.pcap"
    one = Scan(load(), lists, all_rows=True).read([first]).report()
    if limit == "bytes":
        monkeypatch.setattr(schema, "MAX_CAPTURE_BYTES", first.stat().st_size * 3 // 2)
    else:
        refusing_long_reports(monkeypatch, len(one.results))
    remote, local = both(url, [days], lists)
    assert [row.verdict for row in remote.results] == [row.verdict for row in one.results] * 3
    assert len({row.id for row in remote.results}) == len(remote.results)
    assert "3 uploads" in remote.coverage.notices[0]
    assert remote.coverage.plain_verdicts == {
        verdict: 3 * count for verdict, count in one.coverage.plain_verdicts.items()
    }
    for field in ("traffic", "verdicts", "flawed", "unexamined", "incomplete"):
        assert getattr(remote.coverage, field) == getattr(local.coverage, field)
    assert remote.coverage.plain_resolvers == [
        msgspec.structs.replace(each, queries=3 * each.queries) for each in one.coverage.plain_resolvers
    ]


def test_one_recording_beyond_the_limit_keeps_every_packet_and_its_tunnels(
    url, office, tmp_path, monkeypatch
):
    folder = saved(tmp_path / "ring", office, LAYOUTS["rotated"])
    monkeypatch.setattr(schema, "MAX_CAPTURE_BYTES", len(pcap(office)) * 9 // 10)
    remote, local = both(url, [folder], Lists())
    assert "2 uploads" in remote.coverage.notices[0]
    assert sum(each.packets for each in remote.coverage.traffic) == len(office)
    tunnels = [{row.client_ip for row in each.results if row.verdict == "tunnel"} for each in (remote, local)]
    assert tunnels[0] == tunnels[1] != set()


def test_a_file_that_vanishes_before_its_upload_costs_only_its_own_rows(url, tmp_path):
    remote, local = both(url, Ordered([CAPTURE, tmp_path / "gone.pcap"]), Lists(), all_rows=False)
    assert remote == local and remote.results
    assert "gone.pcap: No such file" in remote.coverage.notices[0] and remote.coverage.incomplete


def test_a_bad_range_in_the_query_is_refused(url):
    with Client(url) as client, pytest.raises(AgentError, match=r"422.*addresses and ranges"):
        client.scan(io.BytesIO(pcap([])), own_resolvers="resolver.example")
