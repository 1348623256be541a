import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic

SECRET = "T0PS3CRET"


@contextmanager
def receiver(*statuses, port=0, retry_after=None):
    """A webhook on loopback that gives these statuses and then 200. It hangs while `awake` is clear."""
    statuses = list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.arrivals.append(monotonic())
            server.awake.wait()
            status = statuses.pop(0) if statuses else 200
            if status == 200:
                server.bodies.append(body)
            self.send_response(status)
            self.send_header("Location", server.url)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/hook/{SECRET}"
        server.bodies, server.arrivals, server.awake = [], [], threading.Event()
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.awake.set()
            server.shutdown()
