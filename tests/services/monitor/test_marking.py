"""From a live finding to a closed case, on an agent that was given no state option."""

import httpx

from tests.flows.live.wiring import send
from tests.services.monitor.test_agent import look_up, watching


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
        assert "FindingMarking" in agent.get("/openapi.json")["components"]["schemas"]
