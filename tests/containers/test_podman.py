"""The images, and each profile of docker-compose.yml, on podman."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from harness.live_link import DEMO, DEMO_TUNNEL, chunks_of, replay
from harness.processes import wait_for
from tests.containers.compose import Compose
from tests.containers.podman import podman
from tests.deploy.containers import request
from tests.deploy.use import CALLERS, MODEL, Caller
from tests.services.agent.helpers import judge, some_flows

EDGES = ("edge-1", "edge-2")
UP = ("up", "--detach", "--no-recreate")  # on podman 4.3, Compose would replace the containers that run
LOCKED_DOWN = ("--rm", "--network=none", "--read-only", "--cap-drop=ALL")


@pytest.fixture(scope="module")
def compose():
    with Compose() as made:
        made.start()
        made("up", "--detach", "--wait")
        yield made


@pytest.fixture(scope="module")
def agent(compose):
    return Caller(compose.host, compose.volume("client"), "https://localhost:8000")


@pytest.fixture(scope="module")
def watch(compose):
    compose("--profile=watch", *UP, "--wait")
    return Caller(compose.host, compose.volume("client"), "https://localhost:8001")


def test_the_image_scans_without_compiling_and_knows_the_names_of_ports():
    script = """
        dohwatch demo 2>&1
        python -c 'from dohwatch_flows.live.bpf import keeping; keeping("not port ssh", ethernet=True)'
        test ! -s /etc/pip.conf
    """
    printed = podman("run", *LOCKED_DOWN, "--entrypoint=sh", "dohwatch", "-ec", script)
    assert re.search(rf"tunnel DoH +{DEMO_TUNNEL}", printed)
    assert "compiling" not in printed


def test_an_agent_with_no_settings_keeps_its_state_in_the_volume():
    options = "--detach", *LOCKED_DOWN[1:], "--cap-add=NET_RAW", "--volume=/var/lib/dohwatch"
    name = podman(
        "run", *options, "--entrypoint=dohwatch-capture", "dohwatch", "agent", "--interface=any"
    ).strip()
    try:
        wait_for(lambda: "ready on" in podman("logs", name), "the agent")
        assert podman("exec", name, "ls", "/var/lib/dohwatch/.local/state/dohwatch")
        assert "will be lost" not in podman("logs", name)
    finally:
        podman("rm", "--force", "--volumes", name)


def test_the_stack_classifies_through_an_edge(compose, agent):
    agent.classify_through_an_edge(map(compose.address, EDGES))
    assert request(compose.host, f"{agent.url}/findings") is None  # without the key
    print(compose("ps", "--format=table {{.Service}}\t{{.Status}}\t{{.Ports}}"), agent.ask("/readyz"))


def test_watch_finds_a_replayed_tunnel_and_listens_on_loopback_only(compose, watch):
    sender = compose.network.mirror(compose.host, "mirror")
    with sender.entered():
        replay(chunks_of(DEMO), end="eth0")  # at its own pace, since the models read timing

    def tunnels():
        return {
            each["client_ip"] for each in watch.ask("/findings")["findings"] if each["verdict"] == "tunnel"
        }

    wait_for(lambda: DEMO_TUNNEL in tunnels(), "the tunnel")
    assert request(compose.host, f"{watch.url}/findings") is None
    assert compose.host.run("ss", "-Hltn", "sport = 8001").split()[3::5] == ["127.0.0.1:8001"]
    listed = compose("exec", "watch", "dohwatch", "findings", "list")
    assert DEMO_TUNNEL in listed
    print(listed)


def test_monitoring_scrapes_every_service(compose, watch):
    """No stand-in for Grafana's image is packaged."""
    services = "prometheus", "watch-relay-in", "watch-relay-out"
    compose("--profile=monitoring", *UP, *services)

    def scraped():
        reply = request(compose.host, f"http://{address}:9090/api/v1/targets")
        targets = reply.json()["data"]["activeTargets"] if reply else []
        return {each["labels"]["instance"].partition(":")[0] for each in targets if each["health"] == "up"}

    address = compose.address("prometheus")
    wait_for(lambda: scraped() == {"agent", "watch", "cloud", *EDGES}, "every target")
    compose("--profile=monitoring", "stop", "watch", *services)


def test_the_trainer_starts_and_reaches_its_edge(compose):
    compose("--profile=training", *UP, "trainer")
    wait_for(lambda: "ready on" in compose("logs", "trainer"), "the trainer")
    sockets = f"--net=/proc/{compose.inspect('trainer')['State']['Pid']}/ns/net", "ss", "-Htn"
    edge = compose.address("edge-1")
    wait_for(lambda: edge in compose.host.run("nsenter", *sockets, "state", "established"), "a connection")
    compose("--profile=training", "stop", "trainer")
    assert compose.inspect("trainer")["State"]["ExitCode"] == 0, compose("logs", "trainer")


def test_work_moves_to_the_edges_under_stress(compose, agent):
    def offload_share():
        compose("--profile=locust", "rm", "--force", "locust")
        compose("--profile=locust", *UP, "locust", LOCUST_RUN_TIME="20s")
        podman("wait", "dohwatch-locust-1")
        log = compose("logs", "--no-log-prefix", "locust")
        agent.assert_answered_locust(log)
        summary = re.search(r"Of .* Offload share: ([\d.]+)%\.", log)
        print(summary[0])
        return float(summary[1])

    for edge in EDGES:
        limit = "cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us"
        quota, period = compose("exec", edge, "sh", "-c", limit).split()
        assert quota == period  # one core
    idle = offload_share()
    compose("--profile=stress", *UP, "stress")
    try:
        for service in ("agent", "stress"):
            status = Path(f"/proc/{compose.inspect(service)['State']['Pid']}/status").read_text()
            assert "Cpus_allowed_list:\t0\n" in status
        stressed = offload_share()
    finally:
        compose("--profile=stress", "kill", "stress")
    assert stressed > max(idle, 50)


def test_no_request_is_lost_when_an_edge_is_killed(compose, agent):
    flows = some_flows(100)
    body = msgspec.json.encode({"flows": flows, "deadline_ms": 60_000})
    answers, done = [], threading.Event()

    def call():
        while not done.is_set():
            answers.append(agent.ask("/classify", content=body))

    def offloads_go_on():
        start = len(answers)
        wait_for(
            lambda: json.dumps(answers[start:]).count('"placement": "edge"') > 20 * len(flows), "offloads"
        )

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call) for _ in range(CALLERS)]
        try:
            offloads_go_on()
            compose("kill", "edge-1")
            offloads_go_on()
            compose("kill", "edge-2")
            enough = len(answers) + 2 * CALLERS
            wait_for(lambda: len(answers) > enough, "answers without an edge")
            compose("start", *EDGES)
            offloads_go_on()
        finally:
            done.set()
    assert [caller.result() for caller in callers] == [None] * CALLERS
    expected = [(result.verdict, result.p_dns) for result in judge(MODEL).classify(flows)]
    for answer in answers:
        assert answer and [(each["verdict"], each["p_dns"]) for each in answer["results"]] == expected
    print(len(answers), "requests, none lost")
