"""Servers on port 53: the origin itself, a forwarder and a recursive resolver."""

from collections.abc import Awaitable, Callable

import dns.flags

from lab.dns.resolver import serve_udp
from lab.scenario import DNS_PORT, UPSTREAM_ADDRESS
from lab.servers.resolvers import UNBOUND_COMMON
from lab.site import Site


async def direct(site: Site) -> None:
    serve_udp(site.visit.address, site.visit.port, site.origin.resolver.answer)


def _serve_upstream(site: Site, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
    with site.stage.client.entered():
        serve_udp(UPSTREAM_ADDRESS, DNS_PORT, answer)


async def forwarder(site: Site) -> None:
    _serve_upstream(site, site.origin.resolver.answer)
    await site.stage.serve(
        site.visit.port,
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
        *("--bind-interfaces", f"--listen-address={site.visit.address}", f"--server={UPSTREAM_ADDRESS}"),
        "--edns-packet-max=4096",
    )


async def recursive(site: Site) -> None:
    """unbound, which asks one server that is authoritative for every name, in letters of random case."""

    async def answer(query: bytes) -> bytes:
        response = await site.origin.resolver.answer(query)
        flags = int.from_bytes(response[2:4]) & ~int(dns.flags.RA) | int(dns.flags.AA)
        return response[:2] + flags.to_bytes(2) + response[4:]

    _serve_upstream(site, answer)
    # The tunnels' servers do not answer for a part of a name, and dns2tcp's encoding needs its case.
    is_ordinary = "no" if site.visit.label == "tunnel" else "yes"
    config = f"""{UNBOUND_COMMON}
    interface: {site.visit.address}@{site.visit.port}
    qname-minimisation: {is_ordinary}
    use-caps-for-id: {is_ordinary}
stub-zone:
    name: "."
    stub-addr: {UPSTREAM_ADDRESS}\n"""
    await site.stage.serve(site.visit.port, "unbound", "-d", "-c", site.stage.file(config))
