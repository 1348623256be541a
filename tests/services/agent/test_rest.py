import gzip
import json
import lzma
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import lz4.frame
import msgspec
import pytest

from dohwatch.cli.demo import CAPTURE
from dohwatch.client import Client
from dohwatch.schema import CAPTURE_TYPE, MAX_CAPTURE_BYTES, MAX_FLOWS, MAX_JSON_BYTES, ClassifyResponse
from dohwatch_flows.flow import Flow
from harness.processes import SCRIPTS, Process, dohwatch, metrics, wait_for
from tests.services.agent.helpers import get, judge, some_flows, verdicts


def post(url, body, **options):
    return httpx.post(f"{url}/classify", content=body, trust_env=False, timeout=120, **options)


def results(url, flows, **fields):
    reply = post(url, msgspec.json.encode({"flows": flows, **fields}))
    assert reply.status_code == 200, reply.text
    return msgspec.json.decode(reply.content, type=ClassifyResponse).results


def test_health_readiness_and_metrics(url):
    assert get(f"{url}/healthz").status_code == 200
    wait_for(lambda: list(get(f"{url}/readyz").json()["edges"].values()) == [True], "the edge")
    before = metrics(url)
    results(url, [Flow(sizes=[90, -90] * 32)])
    after = metrics(url)
    assert after["dohwatch_requests_total:200"] == before.get("dohwatch_requests_total:200", 0) + 1
    assert after["dohwatch_windows_total"] == before.get("dohwatch_windows_total", 0) + 2
    assert after["dohwatch_edge_windows_per_second"] > 0


def test_the_documented_example_works_and_the_page_needs_no_other_host(url):
    operation = get(f"{url}/openapi.json").json()["paths"]["/classify"]["post"]
    (result,) = post(
        url, json.dumps(operation["requestBody"]["content"]["application/json"]["example"])
    ).json()["results"]
    assert result["verdict"] != "undecided"
    assert set(result["schedule"]) == {"priority", "d_local_ms", "d_edge_ms", "reason"}
    assets = re.findall(r'(?:src|href)="([^"]+)"', get(f"{url}/docs").text)
    assert len(assets) >= 2
    assert all(asset.startswith("/") and get(url + asset).is_success for asset in assets)


@pytest.mark.parametrize("count", [0, 1, 40, 900, 3000])
def test_offloaded_answers_equal_local_ones_at_any_size(url, count):
    flows = some_flows(count, seed=count)
    assert verdicts(results(url, flows)) == judge().classify(flows)


def test_each_result_says_where_it_ran(url):
    def offloaded():
        """On a busy machine the edge may be late, and the agent then keeps the work."""
        both = results(url, [Flow(sizes=[90]), Flow(sizes=[90, -90] * 8)])
        return both[1].placement == "edge" and both

    short, long = wait_for(offloaded, "an answer from the edge")
    assert (short.verdict, short.placement, short.schedule.reason) == (
        "undecided",
        "local",
        "nothing to offload",
    )
    assert long.schedule.reason == "fixed policy"
    assert min(long.schedule.d_local_ms, long.schedule.d_edge_ms) > 0


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "empty"),
        (b"[]", "Expected `object`"),
        (b"{}", "`flows`"),
        (b'{"sizes": [1]}', 'the body is {"flows": [...]}'),
        (b'{"flows": [], "deadline": 5}', "`deadline`"),
        (b'{"flows": [], "deadline_ms": 0}', "deadline_ms"),
        (b'{"flows": [], "deadline_ms": 1e999}', "deadline_ms"),
        (b'{"flows": [{}]}', "`sizes`"),
        (b'{"flows": [{"sizes": [1, "2"]}]}', "flows[0].sizes[1]"),
        (b'{"flows": [{"sizes": [1, 0]}]}', "`sizes`"),
        (b'{"flows": [{"sizes": [%s]}]}' % (b"9" * 9000), "sizes"),
        (b'{"flows": [{"sizes": [1, 2], "times_ms": [0]}]}', "`times_ms`"),
        (b'{"flows": [{"sizes": [1, 2], "times_ms": [0, NaN]}]}', "`times_ms`; JSON has no NaN"),
        (b'{"flows": [{"sizes": [1, 2], "times_ms": [0, -Infinity]}]}', "`times_ms`; JSON has no NaN"),
        (b'{"flows": [{"sizes": [1], "transport": "udp"}]}', "transport"),
        (b'{"flows": [{"sizes": [1], "id": "\xff"}]}', "UTF-8"),
        (b'{"\xff": 1}', "UTF-8"),
        (b'{"flows": [{"sizes": [1], "id": "\\ud800 alone"}]}', "`id`"),
        ('{"flows": []}'.encode("utf-16"), "malformed"),
        (b'{"flows": [{"sizes": [1], "extra": ' + b"[" * 100_000 + b"]" * 100_000 + b"}]}", "nested"),
        (
            b'{"flows": [' + b",".join([b'{"sizes": [1]}'] * (MAX_FLOWS + 1)) + b"]}",
            f"{MAX_FLOWS} - at `$.flows`",
        ),
        (b'{"%s": 1}' % (b"x" * 100_000), "unknown field"),
        (b'{"flows": [{"stats": {"nonsense": 1}}]}', "`stats`"),
        (b"\xd4\xc3\xb2\xa1", "not a pcap"),
        (gzip.compress(b"not a capture at all, whatever its wrapping", mtime=0), "not a pcap"),
        (lzma.compress(b"nor is this one a capture, whatever its wrapping"), "not a pcap"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_body_gets_a_short_422_that_names_the_cause(url, body, named):
    reply = post(url, body)
    assert reply.status_code == 422
    assert named in reply.json()["detail"]
    assert len(reply.content) < 1000


def test_a_bad_flow_fails_only_its_own_request(url):
    good, bad = msgspec.json.encode({"flows": some_flows(2)}), b'{"flows": [{"stats": {"nonsense": 1}}]}'
    with ThreadPoolExecutor(16) as pool, httpx.Client(trust_env=False, timeout=60) as http:
        replies = pool.map(lambda body: http.post(f"{url}/classify", content=body), [good, bad] * 100)
        assert [reply.status_code for reply in replies] == [200, 422] * 100


@pytest.mark.parametrize(("start", "limit"), [(b"{", MAX_JSON_BYTES), (b"\x1f\x8b", MAX_CAPTURE_BYTES)])
def test_an_announced_oversize_body_is_refused_before_it_is_sent(url, start, limit):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
        connection.sendall(
            b"POST /classify HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (limit + 1, start)
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("compress", [bytes, lz4.frame.compress])
def test_a_posted_capture_is_scanned(url, compress):
    assert post(url, compress(gzip.decompress(CAPTURE.read_bytes()))).json()["coverage"]["verdicts"]["tunnel"]


def test_an_unannounced_oversize_body_is_refused(url):
    reply = post(url, iter([b" " * (1 << 20)] * (MAX_JSON_BYTES // (1 << 20) + 1)))
    assert (reply.status_code, reply.json()) == (413, {"detail": "a JSON body may be at most 4 MiB"})


def test_a_small_capture_that_unpacks_past_the_limit_is_refused(url):
    header = bytes.fromhex("d4c3b2a1 0200 0400 00000000 00000000 ffff0000 01000000")
    packet = bytes(8) + (60_000).to_bytes(4, "little") * 2 + bytes(60_000)
    body = gzip.compress(header) + gzip.compress(packet * 100) * (MAX_CAPTURE_BYTES // 6_000_000 + 1)
    assert post(url, body, headers={"Content-Type": CAPTURE_TYPE}).status_code == 413


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_head_request_is_answered(url, connection):
    asset = f"{url}/static-offline-docs/favicon.png"
    assert (
        httpx.head(asset, headers={"Connection": connection}, trust_env=False, timeout=30).status_code == 200
    )


def test_other_methods_are_not_allowed(url):
    assert get(f"{url}/classify").status_code == 405


def test_a_small_request_overtakes_a_large_one_and_an_impossible_deadline_is_refused():
    with (
        dohwatch("agent", "--port", 0, "--model", "paper", "--threads", 1) as agent,
        ExitStack() as stack,
    ):
        url = agent.address
        hopeless = post(url, msgspec.json.encode({"flows": some_flows(50), "deadline_ms": 0.01}))
        assert (hopeless.status_code, hopeless.headers["Retry-After"]) == (429, "1")
        client = stack.enter_context(Client(url))
        large = stack.enter_context(ThreadPoolExecutor()).submit(
            results, url, [Flow(sizes=[9, -9] * 50_000)] * 6, deadline_ms=600_000
        )
        agent.until(lambda: metrics(url)["dohwatch_local_load_windows"])
        assert len(client.classify(some_flows(3))) == 3
        assert not large.done()
        assert len(large.result()) == 6


def test_stats_are_judged_beside_sizes_and_by_an_agent_of_trees(url):
    rows = [Flow(str(n), stats=dict.fromkeys(judge().columns_model.columns, 10.0**n)) for n in range(4)]
    mixed = [*rows[:2], *some_flows(3), *rows[2:]]
    assert verdicts(results(url, mixed)) == judge().classify(mixed)
    with dohwatch("up", "--port", 0, "--model", "trees") as trees:
        judged = results(trees.address, rows)
        assert post(trees.address, msgspec.json.encode({"flows": mixed})).status_code == 422
    assert verdicts(judged) == judge("trees").classify(rows)
    assert {result.placement for result in judged} == {"local"}


def test_settings_come_from_the_environment(tmp_path):
    (tmp_path / "names").write_text("private.example\n")
    env = {"DOHWATCH_PORT": "0", "DOHWATCH_POLICY": "local", "DOHWATCH_RESOLVERS": str(tmp_path / "names")}
    with Process(SCRIPTS / "dohwatch", "agent", env=env) as agent:
        (result,) = results(agent.address, [Flow(sizes=[90, -200], sni="private.example")])
    assert (result.basis, result.schedule.reason) == ("name", "fixed policy")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("agent", "--edge", "nowhere"), "HOST:PORT"),
        (("agent", "--redis", "user:secret@nowhere"), "--redis"),
        (("up", "--model", "missing"), "no model"),
        (("edge", "--model", "trees"), "needs a split model"),
    ],
)
def test_a_bad_setting_gets_one_line(arguments, named):
    with dohwatch(*arguments, "--port", 0) as service:
        assert service.popen.wait(60) == 2
        (line,) = [line for line in service.log.splitlines() if "compiling" not in line]
    assert named in line
    assert "secret" not in line


def test_a_port_in_use_gets_one_line(url):
    with dohwatch("agent", "--port", httpx.URL(url).port) as second:
        assert second.popen.wait(60) == 2
        assert len(second.log.splitlines()) == 1


def test_schemathesis_finds_no_500_and_nothing_undocumented(url, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [SCRIPTS / "schemathesis", "run", f"{url}/openapi.json", "--checks", checks, "--seed", "1"]
    run = subprocess.run([*command, "--max-examples", "40"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
