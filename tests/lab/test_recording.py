"""`python -m lab`, with real programs in real namespaces."""

import gzip
import json
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from dohwatch.datasets.reading import read_dataset
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_flows.meter import Meter
from dohwatch_flows.rows import flow_rows
from lab import matrix, recorder
from lab.run import CAPTURE, OUTCOME
from lab.scenario import Outcome

ROOT = Path(__file__).parents[2]
needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/dev/net/tun").exists() or not shutil.which("ip"),
    reason="making hosts needs root, /dev/net/tun and iproute2",
)

NETWORK = """
format = 1
seed = "test"
[network]
rtt_ms = [40, 40]
jitter_share = [0.01, 0.01]
lossy_share = 0
loss = [0.01, 0.01]
mbit_per_s = [100, 100]
mtu = [1500]
tls13_share = 1
"""
FAMILY = """
[[family]]
name = "{}"
runs = 1
seconds = [20, 20]
requests = [8, 8]
workloads = {{ {} = 1 }}
clients = {{ {} = 1 }}
servers = {{ {} = 1 }}
wires = {{ {} = 1 }}
"""
FAMILIES = [
    ("doh", "forwarder", "httpx", "unbound", "h2"),
    ("dot", "forwarder", "asyncio", "unbound", "tls"),
    ("doq", "dummy-bulk", "aioquic", "aioquic", "quic"),
    ("web", "autocomplete", "h2", "h2", "h2"),
]


@pytest.fixture
def small_matrix(tmp_path):
    path = tmp_path / "matrix.toml"
    path.write_text(NETWORK + "".join(FAMILY.format(*family) for family in FAMILIES))
    return path


def lab(*arguments):
    command = [sys.executable, "-m", "lab", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)


def test_resuming_skips_what_has_an_outcome_and_retries_only_failures(tmp_path, small_matrix):
    worked, failed, interrupted, new = scenarios = matrix.scenarios(matrix.load(small_matrix))
    for scenario in (worked, failed, interrupted):
        (tmp_path / scenario.name).mkdir()
        (tmp_path / scenario.name / CAPTURE).touch()
    for scenario, failure in ((worked, None), (failed, "timed out")):
        (tmp_path / scenario.name / OUTCOME).write_bytes(msgspec.json.encode(Outcome(scenario, [failure], 0)))
    assert recorder.pending(scenarios, tmp_path, retry=False) == [interrupted, new]
    assert recorder.pending(scenarios, tmp_path, retry=True) == [failed, interrupted, new]

    small_matrix.write_text(small_matrix.read_text().replace('"test"', '"another"'))
    with pytest.raises(InputError, match="another seed"):
        recorder.pending(matrix.scenarios(matrix.load(small_matrix)), tmp_path, retry=False)


def test_exporting_nothing_keeps_the_old_flows(tmp_path):
    out = tmp_path / "flows.jsonl.gz"
    out.write_bytes(b"old")
    result = lab("export", tmp_path, out)
    assert (result.returncode, out.read_bytes()) == (2, b"old")
    assert "holds no recorded run" in result.stderr


@needs_namespaces
def test_the_hosts_have_routes_to_each_other_only():
    program = """
import subprocess
from lab.network import make_hosts
from lab.scenario import Link, Scenario
for host in make_hosts(Scenario("routes", Link(1, 0, 0, 1, 1500, 0), [])):
    with host.entered():
        subprocess.run(["ip", "route"])
"""
    routes = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).splitlines()
    assert [route.split()[0] for route in routes] == ["203.0.113.0/24", "192.0.2.0/24"]


@needs_namespaces
@pytest.mark.skipif(not shutil.which("unbound"), reason="needs unbound")
def test_a_recording_gives_labelled_flows_and_leaves_out_a_failed_visit(tmp_path, small_matrix):
    runs, out, hosts = tmp_path / "runs", tmp_path / "flows.jsonl.gz", Path("/etc/hosts").read_text()
    recorded = lab("record", runs, "--matrix", small_matrix, "--most-lateness-ms", 5000)
    assert recorded.returncode == 0, recorded.stderr
    assert Path("/etc/hosts").read_text() == hosts

    assert "4 runs, 4 visits, 0 failed" in lab("export", runs, out).stdout
    lines = gzip.decompress(out.read_bytes()).splitlines()
    rows = [json.loads(line) for line in lines]
    assert {(row["label"], row["protocol"], row["tool"], row["transport"]) for row in rows} == {
        ("dns", "doh", None, "tcp"),
        ("dns", "dot", None, "tcp"),
        ("tunnel", "doq", "dummy", "quic"),
        ("other", None, None, "tcp"),
    }
    assert all(msgspec.json.decode(line, type=Flow).sizes for line in lines)
    dot = next(row for row in rows if row["protocol"] == "dot")
    assert sum(size > 50 for size in dot["sizes"]) >= 8

    failed = runs / "dot-0000" / OUTCOME
    failed.write_text(failed.read_text().replace('"failures":[null]', '"failures":["timed out"]'))
    assert "asyncio to unbound: 'timed out'" in lab("export", runs, out).stdout
    assert b'"dot"' not in gzip.decompress(out.read_bytes())


@needs_namespaces
def test_a_whole_host_connects_after_its_lookups_and_its_kept_capture_meters_the_same(tmp_path):
    resolver = FAMILY.format("host", "system", "aioquic", "aioquic", "h3") + 'beside = ["script"]\n'
    script = FAMILY.format("script", "downloader", "requests", "aiohttp", "h1").replace(
        "runs = 1", "runs = 0"
    )
    (tmp_path / "matrix.toml").write_text(NETWORK + resolver + script.replace("[20, 20]", "[2, 2]"))
    runs, out = tmp_path / "runs", tmp_path / "kept"
    recorded = lab("record", runs, "--matrix", tmp_path / "matrix.toml", "--most-lateness-ms", 5000)
    assert recorded.returncode == 0, recorded.stderr
    assert "1 of 1 runs kept" in lab("captures", runs, out).stdout

    def connections(capture):
        rows = (row for slices in Meter().read_all([capture]) for row in flow_rows(slices))
        return sorted((row.client_port, row.server_ip, row.sni, row.sizes) for row in rows if row.sizes)

    whole, kept = runs / "host-0000" / CAPTURE, out / "host-0000.pcap.xz"
    assert connections(kept) == connections(whole)
    assert kept.stat().st_size < len(lzma.compress(whole.read_bytes())) / 3
    examples = read_dataset([kept], out / "labels.csv").captures[0].examples
    assert {(each.server_ip.rpartition(".")[0], each.label, each.protocol) for each in examples} == {
        ("203.0.113", "dns", "doh"),
        ("203.0.113", "other", None),  # the script found its server through the host's resolver
        ("198.51.100", "other", None),
    }
