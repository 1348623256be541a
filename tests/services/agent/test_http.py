"""HTTP as clients speak it to an agent, byte by byte."""

import json
import socket

import msgspec
import pytest

from dohwatch_flows.capture.reader import CAPTURE_MAGICS
from harness.processes import dohwatch, metrics
from tests.services.agent.helpers import some_flows
from tests.services.agent.raw_http import BODY, HEALTH, assert_judged, connect, request, response


def test_pipelined_requests_are_answered_in_order_and_counted(url):
    before = metrics(url)
    sent = [request(b"{"), request(), HEALTH, request(b"{"), request()]
    with connect(url) as connection, connection.makefile("rb") as stream:
        for _ in range(2):
            connection.sendall(b"".join(sent))
            answers = [response(stream) for _ in sent]
            assert [answer[0] for answer in answers] == [422, 200, 200, 422, 200]
            assert_judged(answers[1])
            assert_judged(answers[4])
    after = metrics(url)
    for name in ("requests_total:422", "request_seconds_count", "request_seconds_bucket:+Inf"):
        assert after[f"dohwatch_{name}"] == before.get(f"dohwatch_{name}", 0) + 4


@pytest.mark.parametrize("held_back", [1, len(BODY), len(BODY) + 3])
def test_a_request_may_end_in_a_later_read(url, held_back):
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(request() + request()[:-held_back])
        assert_judged(response(stream))
        connection.sendall(request()[-held_back:] + request(b"{"))
        assert_judged(response(stream))
        assert response(stream)[0] == 422
        connection.sendall(request()[:-held_back])
        metrics(url)  # by when the agent has read that much
        connection.sendall(request()[-held_back:])
        assert_judged(response(stream))


@pytest.mark.parametrize(
    "sent",
    [request(headers=b"Connection: close\r\n"), request(line=b"POST /classify HTTP/1.0")],
    ids=["close", "1.0"],
)
def test_a_connection_that_is_not_to_be_kept_is_closed(url, sent):
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(sent)
        assert_judged(response(stream))
        assert stream.read() == b""


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("unfinished", [b"", b"POST /cla", request()[:-1]], ids=["none", "head", "body"])
def test_a_client_that_half_closes_gets_an_answer_to_each_whole_request(url, count, unfinished):
    flows = some_flows(1, longest=9)
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(request(msgspec.json.encode({"flows": flows})) * count + unfinished)
        connection.shutdown(socket.SHUT_WR)
        for _ in range(count):
            assert_judged(response(stream), flows)
        assert stream.read() == b""


@pytest.mark.parametrize("magic", CAPTURE_MAGICS, ids=bytes.hex)
def test_a_capture_is_known_by_each_magic_number_though_its_first_byte_comes_alone(url, magic):
    """Only a capture's query is read, and this one's is wrong."""
    sent = request(magic + bytes(9), line=b"POST /classify?all=perhaps HTTP/1.1")
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(sent[: -len(magic) - 8])
        metrics(url)  # by when the agent has read that much
        connection.sendall(sent[-len(magic) - 8 :])
        assert json.loads(response(stream)[2])["detail"].startswith("query")


def test_the_guard_stands_before_classify(url):
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(request(headers=b"Origin: https://other.example\r\n"))
        assert response(stream)[0] == 403


def test_an_offer_to_upgrade_is_passed_over(url):
    """Java's own client makes one with every first request."""
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(request(headers=offer))
        assert_judged(response(stream))
        connection.sendall(request(headers=offer)[: -len(BODY)])
        metrics(url)
        connection.sendall(BODY)
        assert_judged(response(stream))


def test_work_whose_clients_have_left_is_dropped_quietly_at_a_stop():
    body = msgspec.json.encode({"flows": [{"sizes": [9, -9] * 4}] * 1500, "deadline_ms": 600_000})
    with dohwatch("agent", "--port", 0, "--model", "paper", "--threads", 1) as agent:
        for _ in range(30):
            with connect(agent.address) as connection:
                connection.sendall(request(body))
        agent.until(lambda: metrics(agent.address).get("dohwatch_windows_total"))
        agent.popen.terminate()
        assert agent.popen.wait(30) == 0
        assert "Traceback" not in agent.log
