import socket

import pytest

from dohwatch.edge.address import reachable_at
from dohwatch_common.errors import InputError

NEAR, FAR = "redis://localhost", "redis://redis.example"


@pytest.mark.parametrize(
    ("bound", "given", "own_name", "redis", "listed"),
    [
        ("192.0.2.1:5", None, "192.0.2.9", FAR, "192.0.2.1:5"),
        ("0.0.0.0:5", None, "192.0.2.9", FAR, "192.0.2.9:5"),
        ("[::]:5", None, "2001:db8::9", FAR, "[2001:db8::9]:5"),
        ("0.0.0.0:5", None, "127.0.1.1", NEAR, "127.0.1.1:5"),
        ("0.0.0.0:5", "edge.example", "127.0.1.1", FAR, "edge.example:5"),
        ("0.0.0.0:5", "edge.example:6", "127.0.1.1", FAR, "edge.example:6"),
        ("[::]:5", "2001:db8::6", "127.0.1.1", FAR, "[2001:db8::6]:5"),
        ("[::]:5", "[2001:db8::1]:6", "127.0.1.1", FAR, "[2001:db8::1]:6"),
        ("0.0.0.0:5", None, "127.0.1.1", FAR, None),
        ("127.0.0.1:5", None, "192.0.2.9", FAR, None),
    ],
)
def test_an_edge_lists_an_address_that_agents_can_reach(monkeypatch, bound, given, own_name, redis, listed):
    monkeypatch.setattr(socket, "gethostname", lambda: own_name)  # a number, so nothing is looked up
    if listed:
        assert reachable_at(bound, given, redis) == listed
    else:
        with pytest.raises(InputError, match="--advertise") as refusal:
            reachable_at(bound, given, redis)
        assert ("--host" in str(refusal.value)) == bound.startswith("127.")
