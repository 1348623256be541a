import numpy as np

from dohwatch.monitor.self_traffic import own_rows
from dohwatch_flows.addresses import packed
from dohwatch_flows.live.messages import ROW
from harness.live_link import WATCHED, ip

SERVERS = [
    ("192.0.2.1", 8000),
    ("192.0.2.2", 8000),
    ("192.0.2.1", 443),
    ("fd00::5", 50051),
    ("fd00::6", 50051),
]


def test_only_this_machines_port_and_the_edges_are_the_agents_own(network):
    ip(f"address add 192.0.2.1/24 dev {WATCHED}")
    rows = np.zeros(len(SERVERS), ROW)
    rows["facts"]["server_ip"] = [np.void(packed(host)) for host, _ in SERVERS]
    rows["facts"]["server_port"] = [port for _, port in SERVERS]
    for host in ("0.0.0.0", "192.0.2.1"):
        assert np.flatnonzero(own_rows(rows, (host, 8000), ["[fd00::5]:50051", "edge:443"])).tolist() == [
            0,
            3,
        ]
    assert not own_rows(rows, ("127.0.0.1", 8000), []).any()
