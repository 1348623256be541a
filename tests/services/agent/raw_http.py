"""Requests and responses as bytes, for what an HTTP library would not send."""

import socket

import httpx
import msgspec

from dohwatch.schema import ClassifyResponse
from tests.services.agent.helpers import judge, some_flows, verdicts

FLOWS = some_flows(3)
BODY = msgspec.json.encode({"flows": FLOWS})


def request(body=BODY, headers=b"", line=b"POST /classify HTTP/1.1"):
    return b"%b\r\nHost: localhost\r\nContent-Length: %d\r\n%b\r\n%b" % (line, len(body), headers, body)


HEALTH = request(b"", line=b"GET /healthz HTTP/1.1")


def connect(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)


def response(stream):
    status = int(stream.readline().split()[1])
    headers = dict(line.rstrip().split(b": ", 1) for line in iter(stream.readline, b"\r\n"))
    return status, headers, stream.read(int(headers[b"content-length"]))


def assert_judged(answer, flows=FLOWS):
    status, headers, content = answer
    assert (status, headers[b"content-type"]) == (200, b"application/json")
    assert verdicts(msgspec.json.decode(content, type=ClassifyResponse).results) == judge().classify(flows)
