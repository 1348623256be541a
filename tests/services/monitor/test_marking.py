"""From a live finding to a closed case, on an agent that was given no state option."""

import re
import signal

import httpx

from harness.live_link import WATCHED, add_cable
from harness.processes import SCRIPTS, metrics
from tests.flows.live.wiring import send
from tests.services.cli.test_findings import findings, listed
from tests.services.monitor.test_agent import Agent, look_up, watching
from tests.services.scanning.test_plain_dns import exfiltration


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


def test_a_tunnel_and_its_mark_outlast_a_kill_beside_a_second_agent(network):
    add_cable("second")
    with started() as agent, started("second") as second:
        assert agent.address and second.address
        second.finds("10.0.0.2", "second-far")
        send(exfiltration("10.0.0.1"))
        tunnel = agent.alert_for("10.0.0.1", "tunnel")
        agent.kill()
    assert [each["client_ip"] for each in listed()] == ["10.0.0.1", "10.0.0.2"]
    with watching("--quiet-period", 1) as agent:
        assert metrics(agent.address)["dohwatch_findings:high"] == 1
        findings("mark", tunnel["id"], "false")
        agent.until(lambda: metrics(agent.address)["dohwatch_findings:high"] == 0)
        earlier, before = agent.alerts(), agent.get(f"/findings/{tunnel['id']}")
        send(exfiltration("10.0.0.1"))
        agent.until(lambda: agent.get(f"/findings/{tunnel['id']}")["bytes_up"] > before["bytes_up"])
    assert agent.alerts() == earlier
    assert [each["status"] for each in listed("--host", "10.0.0.1")] == ["false"]


def test_without_a_home_it_warns_and_a_store_that_is_emptied_fails_the_stop(network, tmp_path):
    with started(env={"XDG_STATE_HOME": "/dev/null", "TMPDIR": str(tmp_path)}) as agent:
        assert agent.address and "will be lost when the agent stops: /dev/null/dohwatch" in agent.log
        (store,) = tmp_path.glob("*/findings.sqlite")
        store.write_bytes(b"")
        agent.finds("10.0.0.1")
        agent.popen.send_signal(signal.SIGTERM)
        assert agent.popen.wait(120) == 1
        assert "dohwatch: findings could not be saved" in agent.log and "Traceback" not in agent.log
