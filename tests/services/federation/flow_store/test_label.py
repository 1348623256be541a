"""A real agent that keeps flows, and the operator's command."""

import signal

import pytest

from dohwatch.client import Client
from dohwatch.federation.flow_store import store
from dohwatch.federation.flow_store.labels import read_labelled
from dohwatch.inference.pipeline import LARGE_WINDOWS
from dohwatch_flows.flow import Flow
from harness.processes import dohwatch, metrics, wait_for
from tests.flows.traffic import tls_connection
from tests.flows.wire import pcap
from tests.services.command import run


def test_an_agent_keeps_flows_and_captures_and_an_operator_corrects_them(tmp_path):
    state, capture = tmp_path / "state", tmp_path / "one.pcap"
    capture.write_bytes(pcap(tls_connection([120, -300] * 400, sni="private.example")))
    with (
        dohwatch("agent", "--port", 0, "--state", state, "--keep-flows", 100) as agent,
        Client(agent.address) as client,
    ):
        client.classify([Flow(sizes=[101, -200], sni="dns.google")])
        (row,) = client.scan(capture, all=True).results
        wait_for(lambda: metrics(agent.address)["dohwatch_store_kept_total"] == 2, "both to be kept")
        assert len(read_labelled(state / store.FOLDER)) == 1

        picks = (
            "--community-id",
            row.community_id,
            "--client-ip",
            "::ffff:10.0.0.1",
            "--sni",
            "Private.Example.",
        )
        assert "(connections: 1)" in run("label", "set", "tunnel", *picks, "--state", state).stdout
        client.classify([Flow(sizes=[102, -200], sni="dns.google")])
        agent.popen.send_signal(signal.SIGTERM)
        assert agent.popen.wait(60) == 0
    rows = read_labelled(state / store.FOLDER)
    assert (rows.dns.sum(), rows.tunnel.sum(), rows.tunnel_known.sum()) == (3, 1, 1)
    listed = [" ".join(line.split()) for line in run("label", "list", "--state", state).stdout.splitlines()]
    assert listed[:3] == ["3 connections kept", "2 known resolver", "1 corrected to tunnel"]
    assert run("label", "remove", 1, "--state", state).returncode == 0
    assert len(read_labelled(state / store.FOLDER)) == 2


def test_a_large_request_is_kept_or_counted_whole(tmp_path):
    flows = [Flow(sizes=[100 + number, -200]) for number in range(LARGE_WINDOWS + 50)]
    with (
        dohwatch("agent", "--port", 0, "--state", tmp_path, "--keep-flows", 10_000) as agent,
        Client(agent.address) as client,
    ):
        client.classify(flows)

        def counted():
            return sum(metrics(agent.address)[f"dohwatch_store_{how}_total"] for how in ("kept", "skipped"))

        wait_for(lambda: counted() == len(flows), "all to be counted")


def test_an_agent_keeps_nothing_unless_told_to(tmp_path):
    with dohwatch("agent", "--port", 0, "--state", tmp_path) as agent, Client(agent.address) as client:
        client.classify([Flow(sizes=[101, -200], sni="dns.google")])
    done = run("label", "list", "--state", tmp_path)
    assert (done.returncode, "--keep-flows" in done.stderr) == (2, True)
    assert not (tmp_path / store.FOLDER).exists()


@pytest.mark.parametrize(
    "picks", [(), ("--sni", "", "--server-port", 443), ("--sni", "*.example"), ("--server-ip", "10.0.0.0/8")]
)
def test_a_correction_that_would_not_pick_what_was_meant_is_refused(tmp_path, picks):
    store.create(tmp_path / store.FOLDER)
    done = run("label", "set", "other", *picks, "--state", tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert store.corrections(tmp_path / store.FOLDER) == []
