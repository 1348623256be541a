"""No alert is lost over a dead receiver and restarts of a real agent."""

from harness.live_link import WATCHED
from harness.processes import SCRIPTS, free_port, metrics
from tests.flows.live.wiring import send
from tests.services.monitor.alerts.receiver import receiver
from tests.services.monitor.test_agent import Agent, look_up, watching


def test_alerts_wait_for_a_dead_webhook_across_a_kill_and_a_stop(network, tmp_path):
    port = free_port()
    options = "--state", tmp_path, "--webhook-template", "discord"
    env = {"DOHWATCH_WEBHOOK": f"http://127.0.0.1:{port}/"}
    program = SCRIPTS / "dohwatch", "agent", "--port", 0, "--interface", WATCHED
    with Agent(*program, *options, env=env) as killed:
        assert killed.address
        send(look_up("10.0.0.1"))
        first = killed.alert_for("10.0.0.1")
    with watching(*options, env=env) as stopped:
        send(look_up("10.0.0.2"))
        second = stopped.alert_for("10.0.0.2")
        assert metrics(stopped.address)["dohwatch_alerts_waiting"] >= 2
    assert "alerts are kept for the next start" in stopped.log
    with receiver(port=port) as hook, watching(*options, env=env) as agent:
        agent.until(lambda: not metrics(agent.address)["dohwatch_alerts_waiting"])
    # The kill may have come before the finding was saved as alerted, which repeats its alert.
    *early, last = (body["content"].split()[-1] for body in hook.bodies)
    assert (set(early), last) == ({first["id"]}, second["id"])
