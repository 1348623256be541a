"""From a live finding to a closed case, on an agent that was given no state option."""

import os
import pwd
import re
import signal
import socket
import time

import httpx
import pytest

from harness.live_link import FAR_END, WATCHED, add_cable, ip
from harness.processes import SCRIPTS, metrics
from tests.flows.live.wiring import send
from tests.flows.wire import Frame, pcap
from tests.services.cli.test_findings import findings, listed
from tests.services.command import run
from tests.services.monitor.test_agent import ONLY_NET_RAW, Agent, look_up, watching
from tests.services.scanning.test_plain_dns import exfiltration
from tests.services.scanning.test_plain_dns import look_up as plain_look_up

ETH_P_IP = 0x0800


def post(agent, path, **body):
    return httpx.post(f"{agent.address}{path}", json=body, trust_env=False, timeout=60)


def test_findings_are_filtered_and_marked_through_rest(network):
    with watching() as agent:
        send(look_up("10.0.0.1") + look_up("10.0.0.17"))
        first, other = agent.alert_for("10.0.0.1"), agent.alert_for("10.0.0.17")
        assert [row["alert_id"] for row in agent.get("/findings?host=10.0.0.1")["findings"]] == [first["id"]]
        marked = post(agent, f"/findings/{first['id']}", status="false", note="a poller", until="2999-01-01")
        assert marked.json() == agent.get(f"/findings/{first['id']}")
        assert (marked.json()["status"], marked.json()["note"]) == ("false", "a poller")
        assert [row["status"] for row in agent.get("/findings")["findings"]] == ["open", "false"]

        post(agent, f"/findings/{other['id']}", status="sanctioned", scope="server")
        (mark,) = agent.get("/marks")["marks"]
        assert agent.get("/sanctions")["servers"] == [mark["server"]] == ["192.0.2.1"]
        assert agent.get("/findings?status=open")["findings"] == []
        assert httpx.delete(f"{agent.address}/marks/{mark['id']}", trust_env=False).status_code == 204
        assert [row["status"] for row in agent.get("/findings")["findings"]] == ["open", "false"]
        assert metrics(agent.address)["dohwatch_findings"] == 1

        tag = {"If-None-Match": httpx.get(f"{agent.address}/findings", trust_env=False).headers["ETag"]}
        assert httpx.get(f"{agent.address}/findings", headers=tag, trust_env=False).status_code == 304
        findings("mark", other["id"], "handled", "--agent", agent.address)
        assert httpx.get(f"{agent.address}/findings", headers=tag, trust_env=False).status_code == 200
        filters = "--community-id", other["community_id"], "--status", "handled"
        assert listed(*filters, "--agent", agent.address) == listed(*filters) != []

        refused = (
            post(agent, "/findings/0", status="false"),
            post(agent, f"/findings/{first['id']}", status="x"),
        )
        assert [each.status_code for each in refused] == [404, 422]
        assert agent.get("/findings?host=10.0.0.1/8")["detail"].startswith("host: ")
        document = agent.get("/openapi.json")
        assert {"/findings/{alert_id}", "/marks", "/marks/{mark_id}"} <= document["paths"].keys()
        assert set(re.findall(r"#/components/schemas/(\w+)", str(document))) <= set(
            document["components"]["schemas"]
        )
        assert agent.get("/watching").items() >= {"names": True, "model": "compact"}.items()


def started(interface=WATCHED, **options):
    return Agent(
        SCRIPTS / "dohwatch", "agent", "--port", 0, "--interface", interface, "--quiet-period", 1, **options
    )


@pytest.fixture
def sender(network):
    """A UDP socket of the user nobody on the agent's machine, whose packets leave by the watched link."""
    ip(
        f"address add 10.0.0.1/24 dev {WATCHED}",
        f"neighbour add 10.0.0.53 lladdr 02:00:00:00:00:02 dev {WATCHED}",
    )
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        os.fchown(sock.fileno(), pwd.getpwnam("nobody").pw_uid, -1)
        yield sock


def queries(sender, packets):
    """Sends those among the packets, and gives the frames that a capture of the link holds for them."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_IP)) as tap:
        tap.bind((FAR_END, ETH_P_IP))
        tap.settimeout(60)
        for packet in (each for each in packets if each.destination[1] == 53):
            sender.sendto(packet.payload, packet.destination)
            yield Frame(time.time_ns() // 1000, tap.recv(2000))


def test_a_tunnel_goes_from_alert_to_mark_export_and_packets_across_a_kill(sender, tmp_path):
    add_cable("second")
    with started() as agent, started("second") as second:
        assert agent.address and second.address
        second.finds("10.0.0.2", "second-far")
        ordinary = list(queries(sender, plain_look_up("www.example")))
        tunnelled = list(queries(sender, exfiltration()))
        tunnel = agent.alert_for("10.0.0.1", "tunnel")
        agent.kill()
    assert agent.popen.returncode == -signal.SIGKILL
    assert [(each["user"], each["pid"]) for each in tunnel["owners"]] == [("nobody", os.getpid())]
    stored, other = listed()
    assert (stored["owners"], other["client_ip"], other["owners"]) == (tunnel["owners"], "10.0.0.2", [])
    assert f"(pid {os.getpid()}, user nobody)" in findings("list", "--format", "csv")

    findings("mark", tunnel["id"], "handled", "--note", "ticket 4711")
    (capture := tmp_path / "link.pcap").write_bytes(pcap(ordinary + tunnelled))
    assert run("extract", capture, "--finding", tunnel["id"], "-w", tmp_path / "case.pcap").returncode == 0
    assert (tmp_path / "case.pcap").read_bytes() == pcap(tunnelled)

    with watching("--quiet-period", 1) as agent:
        assert agent.get(f"/findings/{tunnel['id']}")["note"] == "ticket 4711"
        for source in ((), ("--agent", agent.address)):
            assert "\n*.out.example IN CNAME .\n" in findings("export", "--format", "rpz", *source)
        list(queries(sender, exfiltration()))
        agent.until(lambda: any(alert["last_ts"] > stored["last_ts"] for alert in agent.alerts()))
        assert listed("--host", "10.0.0.1")[0]["status"] == "open"
        findings("mark", tunnel["id"], "false")
        agent.until(lambda: metrics(agent.address)["dohwatch_findings:high"] == 0)
        earlier, before = agent.alerts(), agent.get(f"/findings/{tunnel['id']}")
        list(queries(sender, exfiltration()))
        agent.until(lambda: agent.get(f"/findings/{tunnel['id']}")["bytes_up"] > before["bytes_up"])
    assert agent.alerts() == earlier
    assert "out.example" not in findings("export", "--format", "rpz")


def test_an_agent_that_may_only_capture_names_the_user_alone(sender):
    with watching(prefix=ONLY_NET_RAW) as agent:
        list(queries(sender, exfiltration()))
        (owner,) = agent.alert_for("10.0.0.1", "tunnel")["owners"]
    assert (owner["user"], owner["process"]) == ("nobody", None)


def test_without_a_home_it_warns_and_a_store_that_is_emptied_fails_the_stop(network, tmp_path):
    with started(env={"XDG_STATE_HOME": "/dev/null", "TMPDIR": str(tmp_path)}) as agent:
        assert agent.address and "will be lost when the agent stops: /dev/null/dohwatch" in agent.log
        (store,) = tmp_path.glob("*/findings.sqlite")
        store.write_bytes(b"")
        agent.finds("10.0.0.1")
        agent.popen.send_signal(signal.SIGTERM)
        assert agent.popen.wait(120) == 1
        assert "dohwatch: findings could not be saved" in agent.log and "Traceback" not in agent.log
