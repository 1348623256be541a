"""An agent on loopback: closed to web pages, and silent about flows towards its edge."""

import asyncio
import gzip
import io
import socket
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client import CollectorRegistry
from starlette.responses import Response

from dohwatch.cli.demo import CAPTURE
from dohwatch.client import Client
from dohwatch.runtime import http as web
from dohwatch.runtime import http_connections
from dohwatch.runtime.http_protocol import MAX_HEAD_BYTES
from dohwatch.runtime.security.listening import listen
from dohwatch_proto import edge_pb2
from harness.processes import dohwatch, metrics
from tests.services.agent.helpers import judge
from tests.services.web.browser import chromium


@pytest.fixture(scope="module")
def tapped():
    """An agent whose every byte to its edge is recorded, without TLS to hide anything."""
    sent = bytearray()

    def pump(source, sink, record):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                record += data
                sink.sendall(data)

    class Tap(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", edge_port)) as far:
                threading.Thread(target=pump, args=(far, self.request, bytearray()), daemon=True).start()
                pump(self.request, far, sent)

    with dohwatch("edge", "--port", 0) as edge, ThreadingTCPServer(("127.0.0.1", 0), Tap) as tap:
        edge_port = int(edge.address.rpartition(":")[2])
        threading.Thread(target=tap.serve_forever, args=(0.01,), daemon=True).start()
        via = f"127.0.0.1:{tap.server_address[1]}"
        with dohwatch("agent", "--port", 0, "--policy", "edge", "--edge", via) as agent:
            yield SimpleNamespace(url=agent.address, port=httpx.URL(agent.address).port, sent=sent)
        tap.shutdown()


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {}, 200),
        ("POST", {"Host": "agent"}, 200),
        ("POST", {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ("GET", {"Host": "[::1]:8000"}, 200),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("POST", {"Origin": "https://other.example"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("POST", {"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Host": "other.example"}, 403),
        ("POST", {"Host": "other", "Origin": "http://other"}, 403),
        ("GET", {"Host": "other"}, 403),
        ("GET", {"Host": "localhost.example"}, 403),
        ("GET", {"Host": "127.0.0.1.example"}, 403),
        ("GET", {"Host": b"[\xff"}, 403),
    ],
)
def test_requests_are_told_apart_by_what_a_browser_must_send(tapped, method, headers, status):
    url = tapped.url + ("/classify" if method == "POST" else "/findings")
    reply = httpx.request(method, url, headers=headers, content=b'{"flows": []}', trust_env=False, timeout=60)
    assert reply.status_code == status


def test_in_chromium_other_pages_get_nowhere_and_the_docs_page_works(tapped, tmp_path):
    def served():
        return metrics(tapped.url)["dohwatch_requests_total"]

    post = """url => fetch(url + "/classify", {method: "POST", mode: "no-cors", body: '{"flows": []}'})"""
    other = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
    with other, chromium() as browser:
        page, before = browser.new_page(), served()
        page.goto(f"http://localhost:{other.server_port}")
        page.evaluate(post, tapped.url)
        other.shutdown()
        assert served() == before

        page.goto(f"{tapped.url}/docs")
        page.get_by_text("Judge flows, or scan a capture").click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/classify*") as answer:
            page.get_by_role("button", name="Execute").click()
        assert answer.value.status == 200


def tasks_in(recording):
    """Every gRPC message in an HTTP/2 connection's one stream, which must hold nothing but its fields."""
    at, stream, tasks = len(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), b"", []
    while at < len(recording):
        end = at + 9 + int.from_bytes(recording[at : at + 3])
        stream += recording[at + 9 : end] if recording[at + 3] == 0 else b""
        at = end
    while len(stream) >= (end := 5 + int.from_bytes(stream[1:5])):
        message, stream = edge_pb2.Tasks.FromString(stream[5:end]), stream[end:]
        known = [
            edge_pb2.Task(id=t.id, activations=t.activations, deadline_ms=t.deadline_ms)
            for t in message.tasks
        ]
        assert message == edge_pb2.Tasks(bundle=judge().model.hash, k=judge().model.k, tasks=known)
        tasks += known
    return tasks


def test_a_recording_towards_the_edge_holds_no_address_name_or_port(tapped):
    """Two bytes of a port occur in any data by chance. So the activations must not change when ports do."""

    def scanned(capture):
        for _ in range(20):  # a busy machine may make the edge late, and the agent then keeps some work
            before = len(tasks_in(bytes(tapped.sent)))
            with Client(tapped.url) as client:
                rows = client.scan(io.BytesIO(capture), all=True).results
            if all(row.placement == "edge" for row in rows if row.p_dns is not None):
                sent = b"".join(task.activations for task in tasks_in(bytes(tapped.sent))[before:])
                size = judge().model.activation_bytes
                return rows, sorted(sent[at : at + size] for at in range(0, len(sent), size))
        pytest.fail("the edge never got all the work")

    def ends(row, shift):
        """As they follow each other in a packet of either direction."""
        client, server = ((ip_address(ip) + shift).packed for ip in (row.client_ip, row.server_ip))
        ports = [(port + shift).to_bytes(2) for port in (row.client_port, row.server_port)]
        return client + server + ports[0] + ports[1], server + client + ports[1] + ports[0]

    capture = altered = gzip.decompress(CAPTURE.read_bytes())
    rows, activations = scanned(capture)
    for row in rows:
        for old, new in zip(ends(row, 0), ends(row, 100), strict=True):
            altered = altered.replace(old, new)
        if row.sni:
            altered = altered.replace(row.sni.encode(), b"x" * len(row.sni))
    other_rows, other_activations = scanned(altered)
    assert not {row.server_port for row in rows} & {row.server_port for row in other_rows}
    assert {row.sni for row in rows} != {row.sni for row in other_rows}
    assert activations == other_activations != []
    for row in rows:
        for address in (row.client_ip, row.server_ip):
            assert address.encode() not in tapped.sent
            assert ip_address(address).packed not in tapped.sent
        assert not row.sni or row.sni.encode() not in tapped.sent


REFUSED = b"POST / HTTP/1.1\r\nOrigin: null\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("start", "then", "patience_s"),
    [
        (b"", b"", 0.2),
        (b"GET / HTTP/1.1\r\nA: ", b"a", 0.2),
        (b"GET / HTTP/1.1\r\n\r\n", b"\r\n", 0.2),
        (REFUSED, b"1\r\na\r\n", 0.2),
        (b"GET /", b"a" * (MAX_HEAD_BYTES // 4), 600),
        (b"GET / HTTP/1.1\r\nA: ", b"a" * (MAX_HEAD_BYTES // 4), 600),
        (REFUSED + b"0\r\nA: ", b"a" * (MAX_HEAD_BYTES // 4), 600),
    ],
    ids=["silent", "slow head", "blank lines", "refused body", "long path", "long header", "long trailer"],
)
def test_a_connection_that_never_finishes_a_request_is_closed(monkeypatch, start, then, patience_s):
    async def closed():
        async with web.serving_http(
            Response(), listen("127.0.0.1", 0, None), None, CollectorRegistry()
        ) as url:
            reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
            ended = asyncio.gather(reader.read(), return_exceptions=True)
            writer.write(start)
            for _ in range(500):
                if (await asyncio.wait([ended], timeout=0.02))[0]:
                    break
                writer.write(then)
            verdict = ended.done()
            writer.close()
            return verdict

    monkeypatch.setattr(http_connections, "IDLE_S", patience_s)
    assert asyncio.run(closed())
