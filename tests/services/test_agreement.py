"""Every way in gives a connection the same verdict. Each has a server of its own, so little is pooled."""

import random

import msgspec
import pytest

import dohwatch
from dohwatch.client import Client
from dohwatch.datasets.flows import read_flows
from dohwatch.datasets.reading import read_dataset
from dohwatch.evaluate import runs
from dohwatch.evaluate.gate import VALIDATION_FLOWS
from dohwatch_common.text.lines import open_text
from dohwatch_flows.addresses import packed
from harness import processes
from tests.flows.traffic import START, quic_connection, tls_connection
from tests.flows.wire import merged, pcap
from tests.services.monitor.following import Follower, compact, findings

CONNECTIONS = 40
NAMES = (None, "shop.example", "cdn.example", "dns.google")
LEAST_DATAGRAM = 30


@pytest.fixture(scope="module")
def recorded():
    """The lab's flows of under a minute."""
    with open_text(VALIDATION_FLOWS) as text:
        return [flow for flow in read_flows(text) if len(flow.sizes) >= 8 and flow.times_ms[-1] < 60_000]


@pytest.fixture(scope="module")
def agent():
    with processes.dohwatch("agent", "--port", 0) as process, Client(process.address) as client:
        yield client


def connection(kind, number, flow, chance):
    sizes, times_ms = flow.sizes, flow.times_ms
    if chance.random() < 0.15:  # so long that it has several slices
        sizes, times_ms = (sizes * 100)[:700], [20 * at for at in range(700)]
    elif chance.random() < 0.15:
        sizes, times_ms = sizes[:4], times_ms[:4]
    name, client = chance.choice(NAMES), (f"10.0.0.{number}", 50_000 + number)
    ends = {"client": client, "server": (f"198.51.100.{number}", 443), "start": START + chance.uniform(0, 20)}
    if flow.transport == "quic":
        sizes = [max(size, LEAST_DATAGRAM) if size > 0 else min(size, -LEAST_DATAGRAM) for size in sizes]
        packets = quic_connection(sizes, times_ms, sni=name, **ends)
    elif kind == "proxied":
        request = f"CONNECT {name or '203.0.113.9'}:443 HTTP/1.1\r\n\r\n".encode()
        preamble = [(True, request), (False, b"HTTP/1.1 200 OK\r\n\r\n")]
        ends["server"] = ends["server"][0], 3128
        packets = tls_connection(sizes, times_ms, preamble=preamble, **ends)
    else:
        packets = tls_connection(sizes, times_ms, sni=name, **ends)
    if kind == "one-way" and chance.random() < 0.7:
        from_client = chance.random() < 0.7
        return [packet for packet in packets if (packet.source == client) == from_client]
    return packets


def evaluated(data, labels=None):
    """By server: the verdict with names, without them, and of the connection alone."""
    outcomes, _ = runs.of_bundle(compact(), read_dataset([data], labels))
    servers = [bytes.fromhex(server.split()[0]) for server in outcomes.server]
    return [
        dict(zip(servers, each, strict=True)) for each in (outcomes.named, outcomes.pooled, outcomes.alone)
    ]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["whole", "one-way", "proxied", "rotated"])
def test_every_way_in_agrees(kind, seed, recorded, agent, tmp_path):
    chance = random.Random(f"{kind} {seed}")
    chosen = enumerate(chance.sample(recorded, CONNECTIONS), 1)
    packets = merged(*(connection(kind, number, flow, chance) for number, flow in chosen))
    (whole := tmp_path / "whole.pcap").write_bytes(pcap(packets))
    (folder := tmp_path / "ring").mkdir()
    cuts = sorted(chance.sample(range(1, len(packets)), 5 if kind == "rotated" else 0))
    for number, (first, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
        (folder / f"ring{number}.pcap").write_bytes(pcap(packets[first:end]))
    (labels := tmp_path / "labels.csv").write_text("label,transport\nother,\n")
    flows = list(dohwatch.flows(folder))
    labelled = [msgspec.to_builtins(flow) | {"label": "other"} for flow in flows]
    (jsonl := tmp_path / "flows.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(labelled))
    of_capture, of_flows = evaluated(folder, labels), evaluated(jsonl)
    with_records = {packed(flow.server_ip) for flow in flows if flow.sizes}
    unsliced = {flow.id: packed(flow.server_ip) for flow in flows if flow.last and flow.id.endswith(".0")}
    assert len(with_records) > CONNECTIONS * 0.7 and CONNECTIONS / 2 < len(unsliced) < len(flows)

    for way, names in enumerate((True, False)):
        rows = {packed(row.server_ip): row for row in dohwatch.scan(folder, all=True, names=names)}
        verdicts = {server: row.verdict for server, row in rows.items()}
        assert len(set(verdicts.values())) >= 3

        posted = agent.scan(whole, all=True, names=names).results
        assert {packed(row.server_ip): (row.verdict, row.p_dns) for row in posted} == {
            server: (row.verdict, row.p_dns) for server, row in rows.items()
        }

        live = findings(Follower(names=names).follow(whole).finish().findings.ranked())
        assert {packed(server): verdict for (_, server, _), (verdict, _) in live.items()} == {
            server: verdict for server, verdict in verdicts.items() if verdict in ("dns", "tunnel")
        }

        assert of_capture[way] == {server: verdicts[server] for server in with_records}
        assert of_flows[way] == verdicts

        # `classify` judges each slice by itself.
        classified = dohwatch.classify(jsonl, names=names)
        alone = {unsliced[row.id]: row.verdict for row in classified if row.id in unsliced}
        assert alone == {server: verdicts[server] for server in alone}
        if not names:
            assert alone == {server: of_flows[2][server] for server in alone}
