"""What the meter's packet loop calls."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_common.native.octets import be16
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import UDP, Headers
from dohwatch_flows.plain_dns.state import DnsState

DNS_PORT = 53
NOT_DNS = -1
NO_LOOKUP = 0


@compiled
def add_dns_packet(dns: DnsState, data: Bytes, headers: Headers, ts_us: int) -> int:
    """The `Kind` to count the packet under, or `NOT_DNS` if the flow table is to have it."""
    if headers.protocol != UDP or (headers.source_port != DNS_PORT and headers.destination_port != DNS_PORT):
        return NOT_DNS
    one_question = headers.at + 6 <= headers.end and be16(data, headers.at + 4) == 1
    return Kind.PLAIN_DNS.value if one_question else NOT_DNS


@compiled
def dns_output_is_full(dns: DnsState) -> bool:
    return False


@compiled
def find_lookup(dns: DnsState, headers: Headers, sender_is_client: bool, ts_us: int) -> int:
    """For a flow's first packet: a number for the look-up that gave its client the server's address."""
    return NO_LOOKUP
