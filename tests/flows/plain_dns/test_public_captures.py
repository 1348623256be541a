import pytest

from dohwatch_flows.addresses import address_text
from tests.flows.plain_dns.lookups import found_in, meter_of, tunnels_in


@pytest.mark.parametrize("name", ["iodine-1", "iodine-2", "dns2tcp-1", "dns2tcp-2", "dns2tcp-3"])
def test_each_tunnel_is_found_once_behind_its_forwarder(shared, name):
    assert found_in(shared / f"data/port53/{name}.pcap.xz") == [("192.168.0.30", "example.attack")]


def test_the_amounts_of_two_known_uploads(shared):
    amounts = {
        address_text(each.client_ip): each.data_up for each in tunnels_in(shared / "cases/office.pcap.xz")
    }
    assert amounts == pytest.approx({"10.10.0.11": 100_000, "10.10.0.12": 100_000}, rel=0.2)


def test_surveys_and_dnscrypt_hold_no_tunnel(shared):
    for path in [*shared.glob("data/port53/top-sites-*"), *shared.glob("data/port53/dnscrypt-*")]:
        plain_dns = meter_of(path).plain_dns
        assert plain_dns.tunnels() == []
        assert bool(plain_dns.resolver_use("dnscrypt")) == path.name.startswith("dnscrypt")
