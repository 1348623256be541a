import asyncio
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dohwatch import client as client_module
from dohwatch.cli.demo import CAPTURE
from dohwatch.client import AgentError, AsyncClient, Client
from dohwatch.scanning.captures import Scan
from dohwatch.schema import MAX_CAPTURE_BYTES, MAX_FLOWS
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from harness.processes import SCRIPTS, free_port
from tests.services.agent.helpers import judge, some_flows, verdicts


class Blocking:
    """The async client behind the blocking one's interface, so that each test covers both."""

    def __init__(self, *arguments, **options):
        self._client, self._runner = AsyncClient(*arguments, **options), asyncio.Runner()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.run(self._client.close())
        self._runner.close()

    def __getattr__(self, name):
        return lambda *given, **options: self._runner.run(getattr(self._client, name)(*given, **options))


@pytest.fixture(params=[Client, Blocking])
def connect(request):
    return request.param


@contextmanager
def scripted(*replies):
    """A server that gives these (status, body) replies in turn."""
    pending = list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = pending.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "3")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_more_flows_and_bytes_than_one_request_takes_come_back_in_order(url, connect):
    flows = some_flows(MAX_FLOWS + 1, longest=3) + [Flow(sizes=[100_000, -100_000] * 20_000)] * 16
    with connect(url) as client:
        assert verdicts(client.classify(iter(flows))) == judge().classify(flows)


@pytest.mark.parametrize(("all_rows", "names"), [(False, True), (True, False)])
def test_a_posted_capture_gives_what_scan_gives(url, connect, all_rows, names):
    expected = Scan(judge().model, all_rows=all_rows, names=names).read([CAPTURE]).report()
    with connect(url) as client:
        report = client.scan(CAPTURE, all=all_rows, names=names)
    assert verdicts(report.results) == expected.results != []
    assert report.coverage == expected.coverage
    for row in report.results:
        assert (row.schedule.reason == "nothing to offload") == (row.p_dns is None)
    assert "edge" in {row.placement for row in report.results}


def test_a_refusal_counts_flows_as_the_caller_does(url, connect):
    flows = [Flow(sizes=[90, -200])] * 1500 + [Flow(sizes=[2**21])]
    with connect(url) as client, pytest.raises(AgentError, match=r"flows\[1500\]"):
        client.classify(flows)


def test_a_flow_may_hold_numpy_values(url, connect):
    sizes = [90, -200] * 6
    with connect(url) as client:
        found = client.classify(Flow(sizes=each) for each in (sizes, np.array(sizes), list(np.array(sizes))))
    assert len({result.p_dns for result in found}) == 1


def test_a_capture_can_come_from_a_pipe(url, connect):
    with subprocess.Popen(["cat", CAPTURE], stdout=subprocess.PIPE) as cat, connect(url) as client:
        assert verdicts(client.scan(cat.stdout).results) == verdicts(client.scan(CAPTURE).results)


def test_unusable_captures_get_one_line(url, connect, tmp_path):
    (tmp_path / "text").write_text("plain words, and more than a file header's worth")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(MAX_CAPTURE_BYTES + 1)
    with connect(url) as client:
        for name, cause in (("missing", "No such file"), ("text", "422"), ("huge", "256 MiB")):
            with pytest.raises(InputError, match=cause):
                client.scan(tmp_path / name)


def test_overload_is_retried_after_the_pause_asked_for(connect, monkeypatch):
    asked = []
    real_pause = client_module._pause_s
    monkeypatch.setattr(client_module, "_pause_s", lambda reply: asked.append(real_pause(reply)) or 0)
    busy = 429, b'{"detail": "busy"}'
    with (
        scripted(busy, busy, (200, b'{"results": []}'), busy, busy, busy) as url,
        connect(url, retries=2) as client,
    ):
        assert client.classify(some_flows(1)) == []
        with pytest.raises(AgentError, match="429: busy") as refusal:
            client.classify(some_flows(1))
    assert refusal.value.status == 429
    assert len(asked) == 4
    assert all(3 <= pause <= 4 for pause in asked)


def test_something_other_than_an_agent_gets_one_line(connect):
    with (
        scripted((200, b"<html>")) as url,
        connect(url) as client,
        pytest.raises(AgentError, match="not a dohwatch"),
    ):
        client.classify(some_flows(1))
    with connect(f"http://me:secret@127.0.0.1:{free_port()}") as client, pytest.raises(AgentError) as refusal:
        client.classify(some_flows(1))
    assert "no answer from an agent at 127.0.0.1" in str(refusal.value)
    assert "secret" not in str(refusal.value)


def test_the_demo_finds_the_tunnel_with_the_edge_at_work(tmp_path):
    run = subprocess.run(
        [SCRIPTS / "dohwatch", "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    assert re.search(r"^tunnel DoH +192\.0\.2\.13 ", run.stdout, re.MULTILINE)
    assert re.search(r"the edge ran the model's tail for [1-9]", run.stdout)
    assert "Traceback" not in run.stderr
