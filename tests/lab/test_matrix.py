from collections import Counter
from statistics import median

import pytest

from dohwatch_common.errors import InputError
from lab import matrix
from lab.clients.catalog import CLIENTS
from lab.servers.catalog import SERVERS
from lab.workloads.catalog import WORKLOADS

SHIPPED = matrix.DEFAULT_MATRIX.read_text()


@pytest.fixture(scope="module")
def scenarios():
    return matrix.scenarios(matrix.load(matrix.DEFAULT_MATRIX))


@pytest.fixture(scope="module")
def visits(scenarios):
    return [visit for scenario in scenarios for visit in scenario.visits]


def of_matrix(name):
    return matrix.scenarios(matrix.load(matrix.DEFAULT_MATRIX.with_name(name)))


def test_every_stack_and_workload_is_drawn(visits):
    others = (each for name in ("hosts.toml", "port53.toml", "unseen.toml") for each in of_matrix(name))
    visits = visits + [visit for each in others for visit in each.visits]
    assert {visit.client for visit in visits} >= CLIENTS.keys()
    assert {visit.server for visit in visits} == SERVERS.keys()
    assert WORKLOADS.keys() - {visit.workload for visit in visits} == {"plain-dns"}  # the demo's


def test_a_whole_host_has_one_system_resolver_that_starts_before_its_programs():
    for host in of_matrix("hosts.toml"):
        (system,) = (visit for visit in host.visits if visit.workload == "system")
        assert host.whole_host
        assert system.start == 0
        assert all(visit.start > 0 for visit in host.visits if visit.workload == "downloader")


def test_both_ends_speak_the_wire_and_dns_servers_get_only_dns(visits):
    for visit in visits:
        assert visit.wire in SERVERS[visit.server].wires
        assert visit.client not in CLIENTS or visit.wire in CLIENTS[visit.client].wires
        assert visit.label != "other" or not SERVERS[visit.server].dns_only


def test_link_and_tls_do_not_give_the_label_away(scenarios):
    for label in ("other", "dns", "tunnel"):
        own = [each for each in scenarios if each.visits[0].label == label]
        assert 18 < median(each.link.rtt_ms for each in own) < 28
        tls = [each.visits[0].tls for each in own]
        assert Counter(each.version for each in tls)["1.3"] / len(own) == pytest.approx(0.68, abs=0.05)
        assert Counter(each.tickets for each in tls)[0] / len(own) == pytest.approx(1 / 3, abs=0.05)


def test_connections_of_one_request_come_twenty_or_more_to_a_server(visits):
    assert min(visit.requests for visit in visits if visit.reuse == 1) >= 20


def test_a_scenario_stays_the_same_when_the_matrix_grows(scenarios):
    small = matrix.load(matrix.DEFAULT_MATRIX)
    for family in small.family:
        family.runs = 2
    by_name = {scenario.name: scenario for scenario in scenarios}
    assert len(by_name) == len(scenarios)
    assert all(scenario == by_name[scenario.name] for scenario in matrix.scenarios(small))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("paho = 1", "pahoo = 1", "'pahoo'"),
        ("paho = 1", "paho = 0", "clients"),
        ("mqtt = 1", "", "workloads"),
        ("tls13_share", "tls_share", "tls_share"),
        ("rtt_ms = [2, 250]", "rtt_ms = [0, 250]", "rtt_ms"),
        ('name = "mqtt"', 'name = "../mqtt"', "name"),
        ('name = "mqtt"', 'name = "redis"', "twice"),
        ("clients = { grpcio = 1 }", "clients = { stubby = 1 }", "no server and wire suit stubby"),
        ('name = "mqtt"', 'name = "mqtt"\nbeside = ["nothing"]', "no family 'nothing'"),
        ("[network]", "[network", "line"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(tmp_path, old, new, cause):
    path = tmp_path / "bad.toml"
    path.write_text(SHIPPED.replace(old, new))
    with pytest.raises(InputError, match=cause):
        matrix.scenarios(matrix.load(path))
