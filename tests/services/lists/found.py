"""Rows and findings with only the fields that a test cares about."""

from dohwatch.detect.finding import Findings
from dohwatch.detect.result import Connection
from dohwatch_flows.addresses import community_id, packed


def row(server, sni=None, *, port=443, client="10.0.0.1", client_port=50000, verdict="dns", **fields):
    protocol = fields.pop("protocol", "do53" if port == 53 else "doh")
    usual = {"target": None, "listed": False, "allowed": False, "transport": "tcp", "alpn": ()}
    return Connection(
        *(None, verdict, protocol, None, None, "model", "a reason", "compact"),
        **usual | {"ts": 100.0, "last_ts": 200.0, "packets": 9, "bytes": 900, "records": 4} | fields,
        client_ip=client,
        client_port=client_port,
        server_ip=server,
        server_port=port,
        sni=sni,
        community_id=community_id(packed(client), client_port, packed(server), port, False),
    )


def finding(*ends, status=None, **fields):
    (only,) = Findings([row(*ends, **fields)]).summary(None).findings
    only.status = status or only.status
    return only


def plain_tunnel(domain, resolver="8.8.8.8", **fields):
    return finding(resolver, port=53, verdict="tunnel", domain=domain, **fields)
