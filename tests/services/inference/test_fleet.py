"""How an agent finds real edges: by zone through Redis, and behind one name."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager
from time import monotonic
from unittest.mock import patch

import redis
from prometheus_client import CollectorRegistry

from dohwatch.detect.lists import Lists
from dohwatch.inference import fleet
from dohwatch.inference.directory import INDEX_KEY, Directory
from dohwatch.inference.pipeline import Pipeline
from dohwatch.runtime.process import background
from dohwatch.runtime.security.credentials import load_credentials
from dohwatch.runtime.security.issuing import issue
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import Dialer
from dohwatch.web.metrics import Metrics
from dohwatch_scheduler.decision import Policy, Settings
from dohwatch_scheduler.edges import Load
from harness.processes import dohwatch, free_port
from tests.services.agent.helpers import judge, redis_server, some_flows


@asynccontextmanager
async def offloading_agent(credentials=None, edges=(), redis=None, zone=None):
    directory, lists = redis and Directory(redis, credentials), Lists()
    sources = fleet.Sources(edges, directory, Dialer(Role.EDGE, credentials), zone, any_bundle=False)
    pipeline = Pipeline(judge().model, lambda: lists, Settings(Policy.EDGE), 1, sources)
    async with asyncio.timeout(90), background(*pipeline.upkeep()):
        await pipeline.ready.wait()
        yield pipeline


async def until_edges_are(agent, *addresses):
    while agent.edges != dict.fromkeys(addresses, True):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def edges_used(agent, *addresses):
    """By forty tasks, each begun while just these edges answer."""
    pipeline, used = agent, set()
    windows = judge().prepare(some_flows(3)).windows
    for _ in range(40):
        await until_edges_are(agent, *addresses)
        _, placed = await pipeline.score(windows, monotonic() + 60, model=pipeline.model)
        used |= {decision.edge.name for _, decision in placed if decision.edge}
    return used


def test_an_agent_uses_its_own_zone_until_that_is_gone():
    port = free_port()
    url = f"redis://127.0.0.1:{port}"

    async def follow(near, far):
        async with offloading_agent(redis=url, zone="a") as agent:
            assert await edges_used(agent, near.address, far.address) == {near.address}
            near.kill()
            assert await edges_used(agent, far.address) == {far.address}
            Metrics(agent, registry := CollectorRegistry())
            assert registry.get_sample_value("dohwatch_usable_edges") == 1
            far.kill()
            await until_edges_are(agent)
            assert registry.get_sample_value("dohwatch_usable_edges") == 0

    with redis_server(port), ExitStack() as stack, redis.Redis(port=port) as store:
        store.sadd(INDEX_KEY, "an edge that died")
        edges = [
            stack.enter_context(dohwatch("edge", "--port", 0, "--redis", url, "--zone", z)) for z in "ab"
        ]
        assert all(edge.address for edge in edges)
        asyncio.run(follow(*edges))
        assert not store.sismember(INDEX_KEY, "an edge that died")


def test_a_listed_edge_with_another_bundle_is_reported_once(caplog):
    port = free_port()
    url = f"redis://127.0.0.1:{port}"

    async def follow():
        edge = Directory(url, None)
        async with offloading_agent(redis=url) as agent:
            for _ in range(20):
                await edge.publish("127.0.0.1:9", ["another hash"], Load(0, 1000, 0.5), None)
                await asyncio.sleep(0.02)
            while not caplog.messages:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            assert not agent.edges
        await edge.close()

    with redis_server(port), patch.object(fleet, "REFRESH_S", 0.01):
        asyncio.run(follow())
    assert caplog.messages.count("edge 127.0.0.1:9 holds another model") == 1


def test_each_address_behind_a_name_is_an_edge_and_the_name_is_asked_again(tmp_path, monkeypatch):
    issue(tmp_path)
    port, hosts, records = free_port(), ["127.0.0.1", "127.0.0.2"], []

    def look_up(host, *_, **__):
        assert host == "edges.test"
        if not records:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0)) for address in records]

    async def follow(first, second):
        credentials = load_credentials(tmp_path, Role.TERMINAL)
        async with offloading_agent(credentials, edges=[f"edges.test:{port}"]) as agent:
            assert await edges_used(agent) == set()
            records[:] = hosts
            # Both are idle, so all the work may go to whichever seems faster.
            used = await edges_used(agent, first.address, second.address)
            gone, kept = (first, second) if first.address in used else (second, first)
            assert gone.address in used
            records[:] = [kept.address.rpartition(":")[0]]
            gone.kill()
            assert await edges_used(agent, kept.address) == {kept.address}

    with ExitStack() as stack:
        command = ("edge", "--port", port, "--credentials", tmp_path, "--host")
        edges = [stack.enter_context(dohwatch(*command, host)) for host in hosts]
        assert all(edge.address for edge in edges)
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        monkeypatch.setattr(fleet, "RESOLVE_S", 0.05)
        asyncio.run(follow(*edges))
