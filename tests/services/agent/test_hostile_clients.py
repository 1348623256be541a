"""Clients that flood, stop reading or hoard connections leave the agent's memory flat, and others served."""

import re
import resource
import socket
import ssl
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import msgspec
import pytest

from dohwatch.runtime.http_connections import MAX_UNSENT_BYTES
from dohwatch.runtime.security.issuing import issue
from harness.processes import SCRIPTS, Process, dohwatch, metrics
from tests.services.agent.raw_http import BODY, HEALTH, assert_judged, connect, request, response

# Its answer repeats the ids, and so is large for little work.
LARGE = request(msgspec.json.encode({"flows": [{"id": "x" * 1000, "sizes": [1]}] * 2000}))
UNREAD = "dohwatch_http_dropped_total:not reading"
TLS_ON_LOOPBACK = """
from dohwatch.cli.main import main
from dohwatch.runtime import http
http.is_loopback = lambda host: False
main()
"""


@pytest.fixture(scope="module")
def agent():
    with dohwatch("agent", "--port", 0) as process:
        assert ask(process.address, LARGE)[0] == 200
        yield process
        assert "Traceback" not in process.log


def ask(url, sent):
    with connect(url) as connection, connection.makefile("rb") as stream:
        connection.sendall(sent)
        return response(stream)


def peak_mib(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def test_a_long_pipeline_is_answered_in_order(agent):
    with connect(agent.address) as connection, connection.makefile("rb") as stream:
        connection.sendall(
            b"".join(request(b'{"flows": [{"id": %d, "sizes": [1]}]}' % n) for n in range(500))
        )
        ids = [msgspec.json.decode(response(stream)[2])["results"][0]["id"] for _ in range(500)]
    assert ids == list(range(500))


def test_an_endless_pipeline_is_read_no_faster_than_it_is_answered(agent):
    before, requests, unsent = peak_mib(agent), request(b'{"flows": []}') * 4000, b""
    with connect(agent.address) as connection, connection.makefile("rb") as stream:
        for _ in range(100):
            connection.setblocking(False)
            with suppress(BlockingIOError):
                for _ in range(8):
                    unsent = unsent or requests
                    unsent = unsent[connection.send(unsent) :]
            connection.settimeout(60)
            assert {response(stream)[0] for _ in range(20)} == {200}
        assert_judged(ask(agent.address, request()))
    assert peak_mib(agent) - before < 10


def test_clients_that_stop_sending_or_reading_are_dropped(agent):
    before, clients = peak_mib(agent), 100
    dropped = metrics(agent.address)[UNREAD]
    with ExitStack() as stack:
        senders = [stack.enter_context(connect(agent.address)) for _ in range(2)]
        senders[0].sendall(request().removesuffix(BODY))
        senders[1].sendall(request()[:-1])
        for _ in range(clients):
            connection = stack.enter_context(connect(agent.address))
            connection.sendall(LARGE + HEALTH * 10)
            assert connection.recv(12) == b"HTTP/1.1 200"
            assert_judged(ask(agent.address, request()))
        # All their answers are 220 MiB.
        assert peak_mib(agent) - before < 3 * MAX_UNSENT_BYTES / 2**20
        agent.until(lambda: metrics(agent.address)[UNREAD] == dropped + clients)
        for sender in senders:
            status, _, content = response(stack.enter_context(sender.makefile("rb")))
            assert (status, msgspec.json.decode(content)) == (408, {"detail": "the body stopped arriving"})
        agent.until(lambda: metrics(agent.address)["dohwatch_http_connections"] == 1)


def test_clients_that_read_their_large_answers_in_turn_are_not_dropped(agent):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(agent.address)) for _ in range(8)]
        for connection in connections:
            connection.sendall(LARGE)
            assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        for connection in connections:
            content = response(stack.enter_context(connection.makefile("rb")))[2]
            assert len(msgspec.json.decode(content)["results"]) == 2000


def test_when_descriptors_run_out_anyway_idle_connections_make_room(agent):
    pid = agent.popen.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(agent.address)) for _ in range(40)]
        agent.until(lambda: metrics(agent.address)["dohwatch_http_connections"] == 41)
        stack.callback(resource.prlimit, pid, resource.RLIMIT_NOFILE, limits)
        fewer = len(list(Path(f"/proc/{pid}/fd").iterdir())) - 10
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (fewer, limits[1]))
        assert ask(agent.address, HEALTH)[0] == 200
        assert idle[0].recv(1) == b""
    assert "ulimit -n" in agent.log


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "in TLS handshakes"])
def test_with_more_clients_than_descriptors_health_is_answered_and_the_log_says_why(tls, tmp_path):
    command, verify = [SCRIPTS / "dohwatch", "agent"], False
    if tls:
        issue(tmp_path)
        command = [sys.executable, "-c", TLS_ON_LOOPBACK, "agent", "--credentials", tmp_path]
        verify = ssl.create_default_context(cafile=next(tmp_path.rglob("ca.crt")))
    with Process("prlimit", "--nofile=64:128", *command, "--port", 0) as agent, ExitStack() as stack:
        url = agent.address
        assert url.startswith("https") == tls
        assert resource.prlimit(agent.popen.pid, resource.RLIMIT_NOFILE) == (128, 128)
        idle = [stack.enter_context(connect(url)) for _ in range(400)]
        assert httpx.get(f"{url}/healthz", verify=verify, trust_env=False, timeout=60).status_code == 200
        assert idle[0].recv(1) == b""
        (warning,) = [line for line in agent.log.splitlines() if "ulimit" in line]
        assert "128 file descriptors" in warning
        agent.popen.terminate()
        assert agent.popen.wait(60) == 0
        assert "Traceback" not in agent.log
