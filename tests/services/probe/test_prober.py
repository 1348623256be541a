import asyncio
import socket
import time
from itertools import repeat

import dns.message
import pytest

from dohwatch.probe.prober import USUAL_PATHS, Prober
from dohwatch.probe.servers import Proof, Server, Unproven
from tests.services.probe.servers import LOOPBACK, answer, quic_server, web_server


def probing(port, timeout=30, rate=1000, **fields):
    return Prober(rate=rate, timeout=timeout).probe(Server(LOOPBACK, port, **fields))


def probe(port, **fields):
    return asyncio.run(probing(port, **{"transport": "tcp", "over_http": True} | fields))


def another_answer(_):
    return answer(dns.message.make_query("example.com", "A", id=0).to_wire())


def test_unbound_is_proven_over_doh_and_dot(unbound):
    doh, dot = unbound
    assert probe(doh, name="any.example").how == "DoH over HTTP/2, GET /dns-query"
    for name in ("any.example", None):
        proof = probe(dot, name=name, over_http=False)
        assert (proof.how, proof.rcode) == ("DoT", "NXDOMAIN")


@pytest.mark.parametrize("name", ["any.example", None])
@pytest.mark.parametrize(("alpn", "how"), [("doq", "DoQ"), ("h3", "DoH over HTTP/3, GET /dns-query")])
def test_a_quic_resolver_is_proven(identity, alpn, how, name):
    async def run():
        async with quic_server(identity, alpn) as port:
            return await probing(port, name=name, transport="quic")

    assert asyncio.run(run()).how == how


def test_http3_goes_on_after_a_long_page(identity):
    def respond(path, query):
        return answer(query) if path == "/" else bytes(100_000)

    async def run():
        async with quic_server(identity, "h3", respond) as port:
            return await probing(port, transport="quic", over_http=True)

    assert asyncio.run(run()).how == "DoH over HTTP/3, GET /"


@pytest.mark.parametrize("alpn", ["doq", "h3"])
def test_a_quic_echo_is_no_proof(identity, alpn):
    async def run():
        async with quic_server(identity, alpn, lambda path, query: query) as port:
            return await probing(port, transport="quic", over_http=alpn == "h3")

    assert isinstance(asyncio.run(run()), Unproven)


def test_the_seen_address_is_asked_under_the_clients_name_whatever_the_proxy_variables(
    identity, resolver, monkeypatch
):
    with web_server(identity, None) as proxy:
        for variable in ("HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable, f"https://{LOOPBACK}:{proxy.server_port}")
        assert probe(resolver.server_port, name="Secret.Example.").how == "DoH over HTTP/1.0, GET /dns-query"
    assert not proxy.names
    assert resolver.names == ["secret.example"]
    assert resolver.requests == [("GET", "/dns-query", f"secret.example:{resolver.server_port}")]


@pytest.mark.parametrize("name", ["a.example\r\nx: y", "a.example\n", "\x1b[2J", "a.example/x", "*.example"])
def test_a_hostile_name_is_neither_sent_nor_listed(resolver, name):
    proof = probe(resolver.server_port, name=name)
    assert proof.list_line().startswith(f"{LOOPBACK}  # answered")
    assert resolver.names == [None]


def test_other_paths_are_tried_and_post_only_where_it_is_called_for(identity):
    def respond(method, path, query):
        return (
            (404, {}, [])
            if path != "/doh"
            else (405, {}, [])
            if method == "GET"
            else (200, {}, [answer(query)])
        )

    with web_server(identity, respond) as server:
        assert probe(server.server_port).how.endswith("POST /doh")
    assert [path for method, path, _ in server.requests if method == "POST"] == ["/dns-query", "/doh"]


@pytest.mark.parametrize(
    "body",
    [
        lambda query: [b"<html>Welcome</html>"],
        lambda query: [query],
        lambda query: [another_answer(query)],
        lambda query: [bytes([0, 0, 0x80, 5]) + bytes(8)],
        lambda query: [answer(query), b"more"],
        lambda query: repeat(bytes(1 << 14)),
    ],
    ids=["page", "echo", "another question", "no question", "trailing bytes", "endless"],
)
def test_only_an_answer_to_the_question_is_proof(identity, body):
    headers = {"content-type": "application/dns-message"}
    with web_server(identity, lambda method, path, query: (200, headers, body(query))) as server:
        assert isinstance(probe(server.server_port), Unproven)
    assert {path for _, path, _ in server.requests} == set(USUAL_PATHS)


def test_a_redirect_is_not_followed(identity, resolver):
    elsewhere = {"location": f"https://{LOOPBACK}:{resolver.server_port}/dns-query"}
    with web_server(identity, lambda *_: (307, elsewhere, [])) as server:
        assert "status 307" in probe(server.server_port).causes[0]
    assert not resolver.names


@pytest.mark.parametrize(("transport", "kind"), [("tcp", socket.SOCK_STREAM), ("quic", socket.SOCK_DGRAM)])
def test_a_silent_server_is_given_up(transport, kind):
    with socket.socket(type=kind) as silent:
        silent.bind((LOOPBACK, 0))
        if transport == "tcp":
            silent.listen()
        outcome = probe(silent.getsockname()[1], transport=transport, over_http=None, timeout=0.1)
    assert [cause.partition(": ")[2] for cause in outcome.causes] == ["no reply in time"] * 2


def test_the_rate_holds_across_servers(resolver):
    async def run():
        servers = [Server(LOOPBACK, resolver.server_port, f"n{each}.example") for each in range(21)]
        return [outcome async for outcome in Prober(rate=40, timeout=30).probe_all(servers)]

    start = time.monotonic()
    outcomes = asyncio.run(run())
    assert time.monotonic() - start >= 0.5
    assert sum(isinstance(outcome, Proof) for outcome in outcomes) == 21


def test_a_proxy_target_cannot_point_the_probe_at_this_machine(resolver):
    assert "not asked" in probe(resolver.server_port, via_proxy=True).causes[0]
    assert not resolver.names


@pytest.mark.parametrize("address", ["169.254.0.1", "::ffff:169.254.0.1", "224.0.0.1", "0.0.0.0", "fe80::1"])
def test_special_addresses_are_ruled_out(address):
    assert not Server(address, 443).may_ask(address)


@pytest.mark.parametrize("address", ["10.0.0.1", "192.0.2.1", "2001:db8::1", "fd00::1", "64:ff9b::192.0.2.1"])
def test_ordinary_addresses_are_not(address):
    assert Server(address, 443).may_ask(address)
