"""`dohwatch agent --interface`, in a network namespace of the test's own."""

import asyncio
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf

import httpx
import pytest

from dohwatch.agent.server import AgentSettings, running_agent
from dohwatch.cli.watching import AlertOptions, WatchOptions
from dohwatch.federation.flow_store.labels import read_labelled
from dohwatch.monitor.store import StateFile
from dohwatch.rollout.store import BundleStore
from dohwatch_flows.live.backlog import CAPACITY
from dohwatch_models import bundle
from harness.live_flood import PACKETS_EACH, flood
from harness.live_link import DEMO, DEMO_TUNNEL, WATCHED, add_cable, chunks_of, ip, replay, settled
from harness.processes import SCRIPTS, Process, children, metrics, wait_for
from tests.flows.live.wiring import send
from tests.flows.traffic import tls_connection
from tests.services.command import run
from tests.services.monitor.alerts.receiver import SECRET, receiver
from tests.services.monitor.following import Follower
from tests.services.scanning.test_plain_dns import EVERY_KIND, every_kind, exfiltration, kinds_of
from tests.services.scanning.test_plain_dns import look_up as plain_look_up

DOT = ("192.0.2.1", 853)
NO_CAPABILITIES = ("setpriv", "--bounding-set", "-all", "--inh-caps", "-all")
ONLY_NET_RAW = ("setpriv", "--bounding-set", "-all,+net_raw", "--inh-caps", "-all")


class Agent(Process):
    said = None  # its whole log, once it has stopped

    @property
    def log(self):
        return self.said or super().log

    def alerts(self):
        """Those on its standard output."""
        return [json.loads(line) for line in self.log.splitlines() if line.startswith('{"format"')]

    def alert_for(self, client, verdict="dns"):
        wanted = {"client_ip": client, "verdict": verdict}.items()
        return self.until(lambda: next((each for each in self.alerts() if each.items() >= wanted), None))

    def says(self, words, times=1):
        self.until(lambda: self.log.count(words) >= times)

    def get(self, path):
        return httpx.get(f"{self.address}{path}", trust_env=False, timeout=60).json()

    def finds(self, client, end=f"{WATCHED}-far"):
        """Sends again and again, for when the agent is about to be listening."""

        def sent_and_found():
            send(look_up(client), end)
            return any(alert["client_ip"] == client for alert in self.alerts())

        self.until(sent_and_found)


@contextmanager
def watching(*options, command="agent", prefix=(), env=None):
    program = *prefix, SCRIPTS / "dohwatch", command, "--port", 0, "--interface", WATCHED
    with Agent(*program, *options, env=env) as agent:
        assert agent.address
        yield agent
        for process in (*(children(agent) if command == "agent" else ()), agent.popen.pid):  # as systemd does
            os.kill(process, signal.SIGTERM)
        assert agent.popen.wait(120) == 0, agent.log
        agent.said = agent.log
        assert "Traceback" not in agent.log
        assert "status -15" not in agent.log


def look_up(client, server=DOT, sizes=(80, -200), **options):
    return tls_connection(sizes, client=(client, 1000), server=server, closes=False, **options)


def test_an_open_connection_on_a_quiet_link_reaches_every_receiver_with_one_capability(network, tmp_path):
    eve = tmp_path / "eve.json"
    with receiver() as hook:
        hook.awake.clear()
        options = "--eve", eve, "--policy", "edge", "--capture-workers", 2
        with watching(
            *options, command="up", prefix=ONLY_NET_RAW, env={"DOHWATCH_WEBHOOK": hook.url}
        ) as agent:
            send(look_up("10.0.0.1"))
            first = agent.alert_for("10.0.0.1")
            send(look_up("10.0.0.2", sni="dns.google"))
            second = agent.alert_for("10.0.0.2")
            assert hook.bodies == []
            hook.awake.set()
            agent.until(lambda: len(hook.bodies) == 2)
            assert metrics(agent.address)["dohwatch_windows_total:edge"] >= 2
    assert [(each["severity"], each["basis"]) for each in (first, second)] == [
        ("medium", "port"),
        ("low", "name"),
    ]
    assert [body["id"] for body in hook.bodies] == [first["id"], second["id"]]
    records = map(json.loads, eve.read_text().splitlines())
    assert [record["community_id"] for record in records] == [first["community_id"], second["community_id"]]
    assert len(agent.alerts()) == 2
    assert SECRET not in agent.log


def test_it_outlasts_silence_and_the_loss_of_a_link_an_interface_or_a_capture_process(network):
    add_cable("second")
    ip("link set second down")
    with watching("--interface", "second", "--silent-after", 1, "--capture-workers", 2) as agent:
        agent.says("second is down")
        agent.says("watched has been silent for 1 s")
        ip("link set second up")
        agent.says("second is being watched again")
        agent.finds("10.0.0.1", "second-far")

        ip(f"link set {WATCHED} down")
        agent.says("watched is down")
        ip(f"link set {WATCHED} up")
        agent.finds("10.0.0.2")

        ip(f"link del {WATCHED}")
        agent.says("watched is gone")
        assert metrics(agent.address)["dohwatch_capture_state:missing"] == 1
        add_cable(WATCHED)
        agent.finds("10.0.0.3")

        os.kill(children(agent)[0], signal.SIGKILL)
        agent.says("a capture process ended")
        for client in range(4, 8):  # enough pairs to reach both workers
            send(look_up(f"10.0.0.{client}"))
        for client in range(4, 8):
            agent.finds(f"10.0.0.{client}")


def test_findings_and_evidence_survive_a_restart(network, tmp_path):
    def saved_pool():
        pool = Follower().tracker.detector.pool
        StateFile(tmp_path).load(pool)
        return pool.state()

    with watching("--state", tmp_path) as agent:
        send(look_up("10.0.0.1", sni="first.example"))
        first = agent.alert_for("10.0.0.1")
        send(look_up("10.0.0.3"))  # too late for anything but the last look
    assert "10.0.0.3" in [alert["client_ip"] for alert in agent.alerts()]
    with watching("--state", tmp_path) as agent:
        assert first["id"] in [finding["alert_id"] for finding in agent.get("/findings")["findings"]]
        send(look_up("10.0.0.1", seed=1) + look_up("10.0.0.2", sni="second.example"))
        agent.alert_for("10.0.0.2")
    assert [alert["client_ip"] for alert in agent.alerts()] == ["10.0.0.2"]
    assert b"first.example" in saved_pool() and b"second.example" in saved_pool()


def test_lists_reload_and_a_broken_one_leaves_the_old_in_force(network, tmp_path):
    resolvers, allow = tmp_path / "resolvers.txt", tmp_path / "allow.csv"
    resolvers.write_text("first.example\n")
    allow.write_text("client,server\n10.0.0.5,192.0.2.1\n")
    with watching("--resolvers", resolvers, "--allow", allow) as agent:
        send(look_up("10.0.0.5") + look_up("10.0.0.1"))
        agent.alert_for("10.0.0.1")
        resolvers.write_text("second.example\n")
        allow.write_text("client,server\n10.0.0.5,192.0.2.1\n10.0.0.0/30,192.0.2.1\n")
        agent.says(" again", 2)
        agent.until(lambda: agent.get("/findings")["findings"] == [])

        resolvers.unlink()
        allow.write_text("client,server\n10.0.0.0/30,nonsense\n")
        agent.says("the last good list stays in force", 2)
        assert agent.get("/watching")["broken_lists"].keys() == {"resolvers", "allow"}
        send(look_up("10.0.0.2") + look_up("10.0.0.7", ("192.0.2.7", 443), sni="second.example"))
        assert agent.alert_for("10.0.0.7")["basis"] == "name"
        flows = {"flows": [{"sizes": [80, -200], "sni": "second.example"}]}
        answer = httpx.post(f"{agent.address}/classify", json=flows, trust_env=False, timeout=60).json()
        assert answer["results"][0]["basis"] == "name"
    assert [alert["client_ip"] for alert in agent.alerts()] == ["10.0.0.1", "10.0.0.7"]


def test_capture_goes_on_while_the_agent_stands_still_and_a_tunnel_is_found_in_the_backlog(network):
    with watching("--buffer-mib", 128) as agent, ThreadPoolExecutor() as threads:
        agent.popen.send_signal(signal.SIGSTOP)
        # These block the way to the agent, so the tunnel's pair is still unseen when the backlog fills.
        sent = replay(flood(1024), 2000)
        office = threads.submit(replay, chunks_of(DEMO))
        sent += replay(flood(2 * CAPACITY // 8, first=1024), 15_000) + office.result()
        agent.popen.send_signal(signal.SIGCONT)
        agent.alert_for(DEMO_TUNNEL, "tunnel")
        agent.says("slices were skipped")
        assert settled(agent, sent)["dohwatch_capture_dropped_packets_total"] == 0


def test_packets_that_the_kernel_drops_are_reported(network):
    with watching("--buffer-mib", 4) as agent:
        (worker,) = children(agent)
        os.kill(worker, signal.SIGSTOP)
        try:
            sent = replay(flood(2048), inf)
        finally:
            os.kill(worker, signal.SIGCONT)
        agent.says("packets on watched were dropped by the kernel")
        assert (
            0 < settled(agent, sent)["dohwatch_capture_dropped_packets_total"] < sent == 2048 * PACKETS_EACH
        )


def test_without_the_capability_it_says_how_to_grant_it(network):
    command = [*NO_CAPABILITIES, SCRIPTS / "dohwatch", "agent", "--port", "0", "--interface", WATCHED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "AmbientCapabilities=CAP_NET_RAW" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--eve", "eve.json"], "add --interface"),
        (["--no-names"], "add --interface"),
        (["--interface", WATCHED, "--model", "trees"], "reads records"),
    ],
)
def test_options_that_cannot_work_together_are_refused(network, options, words):
    done = run("agent", "--port", 0, *options)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_new_model_takes_over_open_connections_and_the_flow_store_is_fed(network, tmp_path):
    alerts = tmp_path / "alerts"
    options = WatchOptions(interface=[WATCHED], alerting=AlertOptions(alerts=alerts))
    settings = AgentSettings(
        "compact", state=tmp_path, keep_flows=100, take_bundles=True, watch=options.settings()
    )

    async def found(client):
        send(look_up(client, sni="dns.google", sizes=[80 + int(client[-1]), -200] * 8))
        await asyncio.to_thread(wait_for, lambda: f'"{client}"' in alerts.read_text(), "an alert")

    async def swap():
        async with running_agent(settings) as url:
            await found("10.0.0.1")
            BundleStore(tmp_path / "bundles").publish(bundle.locate("paper"))
            await asyncio.to_thread(
                wait_for, lambda: httpx.get(f"{url}/readyz").json()["model"] == "paper", "it"
            )
            await found("10.0.0.2")

    asyncio.run(swap())
    sent = map(json.loads, alerts.read_text().splitlines())
    assert [alert["model"] for alert in sent if alert["event"] == "new"] == ["compact", "paper"]
    pairs = StateFile(tmp_path).load(Follower().tracker.detector.pool)
    assert [(pair.finding.example.model, pair.finding.connections) for pair in pairs] == [("paper", 1)] * 2
    assert len(read_labelled(tmp_path / "flows")) == 2


def test_connections_to_the_agent_itself_are_left_out(network):
    with watching() as agent:
        port = httpx.URL(agent.address).port
        send(look_up("10.0.0.1", ("127.0.0.1", port), sni="dns.google"))
        send(look_up("10.0.0.2", ("192.0.2.1", port), sni="dns.google"))
    assert [alert["client_ip"] for alert in agent.alerts()] == ["10.0.0.2"]


def test_live_capture_finds_every_kind_of_plain_dns_that_a_scan_does(network):
    with watching("--own-resolvers", "10.0.0.53") as agent:
        send(every_kind())
        agent.until(lambda: kinds_of(agent.get("/findings")["findings"]) == EVERY_KIND)
    assert {alert["client_ip"] for alert in agent.alerts()} == {client for client, *_ in EVERY_KIND}


def test_plain_dns_alerts_for_a_tunnel_and_for_an_outside_resolver(network, tmp_path):
    with watching("--own-resolvers", "10.0.0.53", "--eve", tmp_path / "eve") as agent:
        send([*exfiltration("10.0.0.1"), *plain_look_up("a.example", "10.0.0.2", "8.8.8.8")])
        tunnel, bypass = agent.alert_for("10.0.0.1", "tunnel"), agent.alert_for("10.0.0.2")
        send(exfiltration("10.0.0.1"))
        agent.until(lambda: agent.get("/findings")["findings"][0]["bytes_up"] > tunnel["bytes_up"])
        agent.until(lambda: len(agent.get("/watching")["plain_resolvers"]) == 2)
    assert (tunnel["severity"], tunnel["domain"], bypass["protocol"]) == ("high", "out.example", "do53")
    records = [json.loads(line) for line in (tmp_path / "eve").read_text().splitlines()]
    assert {(each["proto"], each["app_proto"]) for each in records} == {("UDP", "dns")}
    assert len(records) == len(agent.alerts()) == 2
