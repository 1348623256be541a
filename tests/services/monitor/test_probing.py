"""`dohwatch agent --probe`, against a resolver on the loopback of a namespace of the test's own."""

from harness.live_link import ip
from tests.flows.live.wiring import send
from tests.flows.traffic import tls_connection
from tests.services.command import run
from tests.services.monitor.test_agent import look_up, watching
from tests.services.probe.conftest import identity, resolver  # noqa: F401
from tests.services.probe.servers import LOOPBACK
from tests.services.scanning.test_scan import lookups


def test_an_answer_settles_a_suspect_and_the_probe_itself_is_no_finding(network, resolver):  # noqa: F811
    ip("link set lo up")
    server = LOOPBACK, resolver.server_port
    sizes, times = lookups(1)
    suspect = tls_connection(sizes[::2], times[::2], client=("10.0.0.1", 1), server=server, sni="a.example")
    with watching("--probe", "--interface", "lo") as agent:
        send(suspect)
        alert = agent.alert_for("10.0.0.1")
        send(look_up("10.0.0.2", server, sni="a.example"))
        agent.alert_for("10.0.0.2")
    assert alert["reason"] == "the server answered a probe's DNS query"
    assert (len(agent.alerts()), resolver.names) == (2, ["a.example"])


def test_options_that_contradict_a_probe_are_refused():
    assert "needs --probe" in run("agent", "--interface", "lo", "--probe-tunnels").stderr
    assert "--no-names" in run("agent", "--interface", "lo", "--probe", "--no-names").stderr
