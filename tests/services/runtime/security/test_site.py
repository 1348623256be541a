"""Real services off loopback: who gets in, who does not, and what monitoring sees."""

import asyncio
import json
import os
import re
import shutil
import socket
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import grpc
import httpx
import pytest
import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dohwatch.cli.demo import CAPTURE
from dohwatch.client import AgentError, Client, caller_access
from dohwatch.inference.directory import INDEX_KEY
from dohwatch.runtime.security.credentials import load_credentials
from dohwatch.runtime.security.redis import connect_redis
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import CHANNEL_OPTIONS
from dohwatch_proto import edge_pb2, federation_pb2, rollout_pb2
from harness.processes import ROOT, dohwatch
from tests.services.agent.helpers import judge, some_flows, verdicts
from tests.services.command import rows_of, run
from tests.services.runtime.security.helpers import fetch, local, secret
from tests.services.web.browser import chromium

METHODS = [
    f"/{service.full_name}/{method.name}"
    for module in (edge_pb2, federation_pb2, rollout_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
Code = grpc.StatusCode


def test_flows_are_classified_through_an_edge_found_in_redis(site, root):
    flows = some_flows(5)
    with Client(site.url, **caller_access(root / "client")) as client:

        def offloaded():
            results = client.classify(flows)
            assert verdicts(results) == judge().classify(flows)
            return "edge" in {result.placement for result in results}

        site.agent.until(offloaded)


def test_commands_take_the_key_and_the_authority(site, root):
    options = "--agent", site.url, "--credentials", root
    assert "tunnel" in {row["verdict"] for row in rows_of("scan", CAPTURE, *options)}
    assert len(rows_of("classify", "-", *options, stdin=b'{"sizes": [90, -200]}\n')) == 1
    untrusting = run("scan", CAPTURE, "--agent", site.url)
    assert untrusting.returncode == 2
    assert "--credentials" in untrusting.stderr


def test_plain_http_to_a_protected_agent_is_told_to_use_https(site):
    with Client(site.url.replace("https:", "http:")) as client, pytest.raises(AgentError, match="https://"):
        client.classify(some_flows(1))


def test_an_agent_of_another_authority_says_why_it_has_no_edge(site, foreign):
    with dohwatch(
        "agent", "--port", 0, "--credentials", foreign, "--edge", local(site.edge.address)
    ) as agent:
        agent.until(lambda: "its certificate was refused" in agent.log)


def test_every_route_refuses_a_missing_or_wrong_key(site, root):
    key = secret(root, "client/api-key")
    paths = {*fetch(root, f"{site.url}/openapi.json", key).json()["paths"], "/", "/docs", "/openapi.json"}
    wrong = None, key[:-1], key + "0", secret(root, "terminals/other/api-key")
    for path in paths - {"/healthz", "/readyz"}:
        method = "POST" if path == "/classify" else "GET"
        for given in wrong:
            assert fetch(root, site.url + path, given, method=method).status_code == 401, path
        status = fetch(root, site.url + path, key, method=method, json={"flows": []}).status_code
        assert status in ((404, 405) if "{" in path else (200,)), path  # no finding, mark or scan has that id


@pytest.mark.parametrize(
    "header", [b"Bearer", b"Basic", b"Basic ?", b"Basic Og==", b"Bearer \xff", b"Digest x"]
)
def test_a_malformed_authorization_is_a_wrong_key(site, root, header):
    assert fetch(root, f"{site.url}/findings", headers={"Authorization": header}).status_code == 401


def test_a_large_upload_with_a_wrong_key_is_told_so(site, root, tmp_path):
    (tmp_path / "large").write_bytes(bytes(8 << 20))
    with Client(site.url, key="0" * 64, ca=root / "client/ca.crt") as client, pytest.raises(AgentError) as no:
        client.scan(tmp_path / "large")
    assert no.value.status == 401


def test_nothing_is_answered_without_tls(site):
    for url in site.urls.values():
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{url.replace('https', 'http')}/healthz", trust_env=False)


@pytest.mark.parametrize("service", ["agent", "edge", "cloud"])
def test_probes_need_no_key_and_learn_nothing_and_a_scraper_gets_only_metrics(site, root, service):
    def get(path, key=None):
        return fetch(root, site.urls[service] + path, key, service=service)

    key = secret(root, "monitor/metrics-key")
    assert get("/healthz").status_code == 200
    assert get("/readyz").json() == get("/readyz", key).json() == {"ready": True}
    assert get("/metrics").status_code == get("/findings", key).status_code == 401
    assert f'dohwatch_build_info{{service="{service}"' in get("/metrics", key).text


def test_a_browser_logs_in_and_then_other_sites_still_cannot_use_the_agent(site, root):
    key = secret(root, "client/api-key")
    basic = b64encode(f"anyone:{key}".encode()).decode()
    assert fetch(root, f"{site.url}/findings", headers={"Authorization": f"Basic {basic}"}).is_success
    assert fetch(root, site.url).headers["www-authenticate"].startswith("Basic")
    with chromium() as browser:
        page = browser.new_context(ignore_https_errors=True).new_page()
        assert page.goto(site.url).status == 401
        page.get_by_label("This agent's key").fill(key)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Sign out").wait_for()
        assert (
            page.evaluate(
                """fetch("classify", {method: "POST", body: '{"flows": []}'}).then(r => r.status)"""
            )
            == 200
        )
    forged = {"Origin": "https://other.example"}
    assert fetch(root, f"{site.url}/classify", key, method="POST", headers=forged).status_code == 403


def call(address, method, root, expected, holder):
    """The status of a call with `holder`'s certificate, to a server that should have the role `expected`."""
    pair = [(holder / name).read_bytes() for name in ("tls.key", "tls.crt")] if holder else []
    tls = grpc.ssl_channel_credentials((root / "client/ca.crt").read_bytes(), *pair)
    options = *CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", Role(expected).server_name)
    with grpc.secure_channel(local(address), tls, options) as channel:
        return status(channel, method)


def status(channel, method):
    try:
        list(channel.stream_stream(method)(iter([b""]), timeout=30))
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


@pytest.mark.parametrize(
    ("server", "caller", "other"), [("edge", "terminal", "edge"), ("cloud", "edge", "terminal")]
)
def test_grpc_refuses_a_missing_or_foreign_certificate_and_a_wrong_role(
    site, root, foreign, server, caller, other
):
    address, current = getattr(site, server).address, "/dohwatch.v1.Bundles/Current"
    assert call(address, current, root, server, root / caller) == Code.OK
    with grpc.insecure_channel(local(address), CHANNEL_OPTIONS) as plain:
        assert status(plain, current) == Code.UNAVAILABLE
    for holder in (None, foreign / caller, root / "cloud", root / "redis"):
        assert call(address, current, root, server, holder) == Code.UNAVAILABLE, holder
    assert call(address, current, root, "redis", root / caller) == Code.UNAVAILABLE
    for method in METHODS:
        served = server == "edge" or "Enhance" not in method
        refusal = Code.PERMISSION_DENIED if served else Code.UNIMPLEMENTED
        assert call(address, method, root, server, root / other) == refusal, method


def test_redis_needs_a_password_and_a_terminal_can_only_read(site, root):
    async def commands(role):
        async with connect_redis(
            f"rediss://127.0.0.1:{site.redis_port}", load_credentials(root, role)
        ) as store:
            assert len(await store.smembers(INDEX_KEY)) == 1
            await store.srem(INDEX_KEY, "nobody")

    asyncio.run(commands(Role.EDGE))
    with pytest.raises(redis.exceptions.NoPermissionError):
        asyncio.run(commands(Role.TERMINAL))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", site.redis_port, ssl=True, ssl_cert_reqs=None, retry=None).ping()


def test_a_redis_password_goes_to_no_server_but_redis(site, root):
    async def ping(port):
        async with connect_redis(f"rediss://127.0.0.1:{port}", load_credentials(root, Role.EDGE)) as store:
            await store.ping()

    with pytest.raises(redis.ConnectionError, match="mismatch"):
        asyncio.run(ping(httpx.URL(site.url).port))


def test_rules_dashboard_and_manual_name_the_metrics_that_services_have(site, root):
    if os.geteuid():
        pytest.skip("needs root, for an agent that captures")
    with Client(site.url, **caller_access(root)) as client:
        client.classify(some_flows(5))
    served = {
        sample.name: set(sample.labels)
        for service, url in site.urls.items()
        for family in text_string_to_metric_families(
            fetch(root, f"{url}/metrics", secret(root, "monitor/metrics-key"), service=service).text
        )
        for sample in family.samples
    }
    groups = yaml.safe_load((ROOT / "monitoring/rules.yml").read_text())["groups"]
    panels = json.loads((ROOT / "monitoring/grafana/dashboards/dohwatch.json").read_text())["panels"]
    queries = [each["expr"] for part in groups + panels for each in part.get("rules") or part["targets"]]
    for query in queries:
        names = re.findall(r"\b(?:dohwatch|process)_\w+", query)
        assert set(names) <= served.keys(), query
        labels = re.findall(r"(\w+)[!=]", query) + re.findall(r"\w+", str(re.findall(r"by \((.*?)\)", query)))
        assert set(labels) <= {"job", "instance"}.union(*map(served.get, names)), query
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in served if name.startswith("dohwatch_") and stem(name) not in manual] == []


def stem(name):
    return re.sub(r"_(bucket|count|sum)$", "", name)


def test_logs_are_json_and_no_secret_is_in_them_or_in_a_command_line(site, root, foreign):
    key = secret(root, "client/api-key")
    fetch(root, f"{site.url}/classify?key={key}", key, method="POST", content=b"\x1f\x8b")
    call(site.edge.address, METHODS[0], root, "edge", foreign / "terminal")
    with socket.create_connection(("127.0.0.1", httpx.URL(site.urls["edge"]).port)) as stranger:
        stranger.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {key}\r\n\r\n".encode())
    secrets = [path.read_text() for pattern in ("*-key", "*password") for path in root.rglob(pattern)]
    secrets += [path.read_text().splitlines()[1] for path in root.rglob("*.key")]
    for name in site.urls:
        service = getattr(site, name)
        assert {json.loads(line)["service"] for line in service.log.splitlines()} == {name}
        visible = service.log + Path(f"/proc/{service.popen.pid}/cmdline").read_text()
        assert not [found for found in secrets if found in visible]


def test_up_is_protected_too_and_idle_clients_do_not_hold_up_its_exit(root, tmp_path):
    shutil.copytree(root / "terminals/other", tmp_path / "own")
    with ExitStack() as stack:
        options = "--host", "0.0.0.0", "--port", 0, "--policy", "edge", "--credentials", tmp_path / "own"
        both = stack.enter_context(dohwatch("up", *options))
        client = stack.enter_context(Client(local(both.address), **caller_access(tmp_path / "own")))
        assert "edge" in {result.placement for result in client.classify(some_flows(5))}
        assert fetch(root, local(both.address), secret(root, "client/api-key")).status_code == 401
        both.popen.terminate()
        assert both.popen.wait(60) == 0
        assert "timeout" not in both.log
