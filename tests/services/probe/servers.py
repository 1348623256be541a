"""Real servers on loopback, under a certificate that no one trusts."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time
from base64 import urlsafe_b64decode
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import dns.message
from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import StreamDataReceived

LOOPBACK = "127.0.0.1"


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as holder:
        holder.bind((LOOPBACK, 0))
        return holder.getsockname()[1]


def answer(wire):
    return dns.message.make_response(dns.message.from_wire(wire)).to_wire()


def query_in(target):
    return urlsafe_b64decode(parse_qs(urlsplit(target).query)["dns"][0] + "==")


@contextmanager
def running(command, ports):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for port in ports:
                while not _listens(port):
                    assert process.poll() is None, f"{command[0]} did not start"
                    time.sleep(0.02)
            yield
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def web_server(identity, respond):
    """HTTP/1.1. `respond(method, path, query)` gives a status, headers and the body's chunks."""

    class Handler(BaseHTTPRequestHandler):
        def handle_query(self):
            length = int(self.headers.get("content-length", 0))
            query = self.rfile.read(length) if length else query_in(self.path)
            path = urlsplit(self.path).path
            server.requests.append((self.command, path, self.headers["host"]))
            status, headers, chunks = respond(self.command, path, query)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                self.wfile.writelines(chunks)

        do_GET = do_POST = handle_query

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)
    context.sni_callback = lambda _, name, __: server.names.append(name)
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.requests, server.names = [], []
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@asynccontextmanager
async def quic_server(identity, alpn, respond=lambda path, query: answer(query)):
    """DoQ, or DoH over HTTP/3. Yields its port."""

    class Protocol(QuicConnectionProtocol):
        http = None

        def quic_event_received(self, event):
            if alpn == "h3":
                self.http = self.http or H3Connection(self._quic)
                for request in self.http.handle_event(event):
                    if isinstance(request, HeadersReceived):
                        self.reply(request.stream_id, dict(request.headers)[b":path"].decode())
            elif isinstance(event, StreamDataReceived) and event.data:
                reply = respond("", event.data[2:])
                self._quic.send_stream_data(event.stream_id, len(reply).to_bytes(2) + reply, end_stream=True)

        def reply(self, stream, target):
            body = respond(urlsplit(target).path, query_in(target)) if "?" in target else b""
            self.http.send_headers(stream, [(b":status", b"200")])
            self.http.send_data(stream, body, end_stream=True)

    configuration = QuicConfiguration(is_client=False, alpn_protocols=[alpn])
    configuration.load_cert_chain(*identity)
    port = free_port(socket.SOCK_DGRAM)
    server = await serve(LOOPBACK, port, configuration=configuration, create_protocol=Protocol)
    try:
        yield port
    finally:
        server.close()
        await asyncio.sleep(0)
