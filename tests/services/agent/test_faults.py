"""Real agents, edges and Redis, broken under load. `Traffic` checks every answer."""

import json
import os
import signal
from contextlib import ExitStack

import msgspec
import pytest
import redis

from dohwatch.inference.directory import ENTRY_PREFIX, INDEX_KEY, TTL_MS
from dohwatch.schema import ClassifyResponse
from harness.processes import children, dohwatch, free_port, metrics, wait_for
from tests.services.agent.helpers import (
    Traffic,
    accepts,
    get,
    judge,
    redis_server,
    some_flows,
    verdicts,
)
from tests.services.agent.raw_http import BODY, assert_judged, connect, request, response


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(dohwatch(*arguments))


def offloading_agent(start, *options):
    return start("agent", "--port", 0, "--policy", "edge", *options)


def assert_idle(url):
    """L_edge, and every count of the agent's own, return to zero."""
    loads = [
        f"dohwatch_{name}_windows" for name in ("edge_load", "edge_in_flight", "front_load", "local_load")
    ]
    wait_for(lambda: not any(map(metrics(url).__getitem__, loads)), "the queues to empty")


def test_an_edge_that_freezes_dies_changes_model_and_returns(start):
    port = free_port()
    edge = start("edge", "--port", port)
    agent = offloading_agent(start, "--edge", edge.address)
    with Traffic(agent.address) as traffic:
        traffic.until("edge")

        edge.popen.send_signal(signal.SIGSTOP)
        traffic.until("no edge available")
        agent.until(lambda: "edge was late" in traffic.reasons())
        edge.popen.send_signal(signal.SIGCONT)
        traffic.until("edge", 1)

        edge.kill()
        traffic.until("no edge available")

        stranger = start("edge", "--port", port, "--model", "paper")
        agent.until(lambda: "holds another model" in agent.log)
        traffic.until("no edge available")
        stranger.kill()

        assert start("edge", "--port", port).address
        traffic.until("edge", 1)
    assert_idle(agent.address)
    assert "Traceback" not in agent.log


def test_dpsa_leaves_an_edge_that_freezes_and_returns_to_it(start):
    """How it shares work between two paths that both answer depends on their speeds: see the simulator."""
    options = "--port", 0, "--model", "paper", "--threads", 1
    edge = start("edge", *options)
    agent = start("agent", *options, "--edge", edge.address)

    def offloaded():
        return metrics(agent.address)["dohwatch_windows_total:edge"]

    with Traffic(agent.address, model="paper", flows=400) as traffic:
        traffic.until("edge", 3)
        edge.popen.send_signal(signal.SIGSTOP)
        agent.until(lambda: "does not answer" in agent.log)
        traffic.until("local", 3)
        before = offloaded()
        edge.popen.send_signal(signal.SIGCONT)
        wait_for(lambda: offloaded() > before, "offloading to resume")


def test_an_agent_is_ready_without_its_edge_and_takes_up_one_frozen_for_long(start):
    edge = start("edge", "--port", 0)
    address = edge.address
    edge.popen.send_signal(signal.SIGSTOP)
    agent = offloading_agent(start, "--edge", address)
    assert get(f"{agent.address}/readyz").json()["edges"] == {address: False}
    with Traffic(agent.address, clients=1) as traffic:
        agent.until(lambda: "cannot be reached" in agent.log)
        edge.popen.send_signal(signal.SIGCONT)
        traffic.until("edge", 1)


def test_a_full_edge_refuses_and_the_agent_finishes_locally(start):
    agent = offloading_agent(start, "--edge", start("edge", "--port", 0, "--gamma", 0).address)
    with Traffic(agent.address) as traffic:
        traffic.until("edge refused")
    assert {result.placement for result in traffic.results} == {"local"}


def test_edges_are_found_through_a_redis_that_is_emptied_frozen_and_killed(start):
    port = free_port()
    url, store = f"redis://127.0.0.1:{port}", redis.Redis(port=port, host="127.0.0.1")

    def in_use():
        return {edge for edge, usable in get(f"{agent.address}/readyz").json()["edges"].items() if usable}

    with ExitStack() as stack:
        server = stack.enter_context(redis_server(port))
        first, other_model = (
            start("edge", "--port", 0, "--redis", url),
            start("edge", "--port", 0, "--redis", url, "--model", "paper"),
        )
        agent = offloading_agent(start, "--redis", url)
        key = ENTRY_PREFIX + first.address
        assert other_model.address
        store.set(ENTRY_PREFIX + "junk", b"\xff{")
        store.sadd(INDEX_KEY, "junk", "expired")
        traffic = stack.enter_context(Traffic(agent.address))
        traffic.until("edge")
        assert list(get(f"{agent.address}/readyz").json()["edges"]) == [first.address]
        assert wait_for(lambda: max(store.pttl(key), 0), "an entry that expires") <= TTL_MS

        store.flushall()
        assert (
            json.loads(wait_for(lambda: store.get(key), "the edge to publish again"))["load"]["capacity"] > 0
        )

        server.popen.send_signal(signal.SIGSTOP)
        agent.until(lambda: "Redis is unavailable" in agent.log)
        traffic.until("edge")
        server.kill()
        second = start("edge", "--port", 0, "--redis", url)
        assert second.address
        traffic.until("edge")

        stack.enter_context(redis_server(port))
        wait_for(lambda: in_use() == {first.address, second.address}, "the new edge")
        first.kill()
        traffic.until("edge")
        wait_for(lambda: first.address not in get(f"{agent.address}/readyz").text, "the dead edge to go")
        traffic.__exit__()
        wait_for(
            lambda: (
                json.loads(store.get(ENTRY_PREFIX + second.address) or "{}").get("load", {}).get("windows")
                == 0
            ),
            "L_edge to return to zero",
        )
        second.popen.terminate()
        assert second.popen.wait(30) == 0
        assert store.get(ENTRY_PREFIX + second.address) is None


def test_clients_that_hang_up_do_not_disturb_their_batch_mates(start):
    agent = offloading_agent(start, "--edge", start("edge", "--port", 0).address)
    body = msgspec.json.encode({"flows": some_flows(5)})
    with Traffic(agent.address) as traffic:
        for turn in range(200):
            with connect(agent.address) as connection:
                connection.sendall(request(body)[: None if turn % 2 else 200])
        traffic.until("edge")
    assert_idle(agent.address)
    assert "Traceback" not in agent.log


def test_sigterm_drains_an_edge(start):
    edge = start("edge", "--port", 0)
    with Traffic(offloading_agent(start, "--edge", edge.address).address) as traffic:
        traffic.until("edge")
        edge.popen.terminate()
        assert edge.popen.wait(30) == 0
        traffic.until("local")
    assert "edge was lost" not in traffic.reasons()
    assert "Traceback" not in edge.log


def test_sigterm_drains_the_agent_and_then_its_edge(start):
    both = start("up", "--port", 0, "--policy", "edge")
    (edge,) = get(f"{both.address}/readyz").json()["edges"]
    with connect(both.address) as connection, connection.makefile("rb") as stream:
        connection.sendall(request(headers=b"Expect: 100-continue\r\n").removesuffix(BODY))
        assert stream.readline() + stream.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        both.popen.terminate()
        both.until(lambda: not accepts(connection.getpeername()[1]))
        assert accepts(int(edge.rpartition(":")[2]))
        connection.sendall(BODY)
        assert_judged(response(stream))
        assert stream.read() == b""
    assert both.popen.wait(30) == 0
    assert not accepts(int(edge.rpartition(":")[2]))


def test_up_replaces_a_dead_edge_which_does_not_outlive_a_killed_agent(start):
    both = start("up", "--port", 0, "--policy", "edge")
    (edge,) = get(f"{both.address}/readyz").json()["edges"]
    (first,) = children(both)
    os.kill(first, signal.SIGKILL)
    both.until(lambda: both.log.count("is connected") == 2)
    assert "the edge process was killed by signal 9" in both.log
    with Traffic(both.address, clients=1) as traffic:
        traffic.until("edge", count=1)
    both.popen.kill()
    wait_for(lambda: not accepts(int(edge.rpartition(":")[2])), "the edge to stop")


def test_a_burst_beyond_capacity_gets_answers_or_429s_and_leaves_nothing_queued(start):
    both = start("up", "--port", 0, "--model", "paper")
    url, flows, clients = both.address, some_flows(100), 300
    speeds = metrics(url)
    capacity = speeds["dohwatch_local_windows_per_second"] + speeds["dohwatch_edge_windows_per_second"]
    # However fast this machine is, the deadline leaves time for about a tenth of the burst.
    body = msgspec.json.encode({"flows": flows, "deadline_ms": 1000 * len(flows) * clients / 10 / capacity})
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(url)) for _ in range(clients)]
        for connection in connections:
            connection.sendall(request(body)[:-1])
        metrics(url)
        both.popen.send_signal(signal.SIGSTOP)  # so that the requests all end at once
        for connection in connections:
            connection.sendall(body[-1:])
        both.popen.send_signal(signal.SIGCONT)
        replies = [response(stack.enter_context(connection.makefile("rb"))) for connection in connections]
    assert {status for status, _, _ in replies} == {200, 429}
    expected = judge("paper").classify(flows)
    for status, headers, content in replies:
        if status == 200:
            assert verdicts(msgspec.json.decode(content, type=ClassifyResponse).results) == expected
        else:
            assert int(headers[b"retry-after"]) >= 1
    assert_idle(url)
