"""Stubs and forwarders: programs that take plain DNS on the client's loopback and send it on encrypted."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from lab.dns.resolver import UdpClient
from lab.messages import Send
from lab.servers.resolvers import DNSDIST_COMMAND, DNSDIST_COMMON, UNBOUND_COMMON, serve_knot
from lab.site import Site
from lab.stage import LOOPBACK

Start = Callable[[Site, int], Awaitable[None]]


@asynccontextmanager
async def through(start: Start, site: Site) -> AsyncIterator[Send]:
    async def started() -> UdpClient:
        port = site.stage.port()
        await start(site, port)
        return UdpClient(LOOPBACK, port)

    stub = await site.stage.shared(site.visit.name, started)
    yield lambda request: stub.ask(request.body)


async def dnss(site: Site, port: int) -> None:
    # Each of dnss's upstreams is a public resolver unless it is set.
    nowhere = f"{LOOPBACK}:{site.stage.port()}"
    await site.stage.serve(
        port,
        *("dnss", "-enable_dns_to_https", "-enable_cache=false", f"-dns_listen_addr={LOOPBACK}:{port}"),
        *(f"-https_upstream={site.url}{site.doh_path}", f"-fallback_upstream={nowhere}"),
        f"-dns_upstream={nowhere}",
    )


async def stubby(site: Site, port: int) -> None:
    visit, rng = site.visit, site.visit.rng("stubby")
    config = f"""
resolution_type: GETDNS_RESOLUTION_STUB
dns_transport_list: [GETDNS_TRANSPORT_TLS]
tls_query_padding_blocksize: {rng.choice((0, 128, 128, 256))}
edns_client_subnet_private: {rng.randint(0, 1)}
idle_timeout: {rng.choice((2000, 10000, 60000))}
listen_addresses:
  - {LOOPBACK}@{port}
upstream_recursive_servers:
  - address_data: {visit.address}
    tls_port: {visit.port}
    tls_auth_name: "{visit.name}"
"""
    path = site.stage.file(config)
    await site.stage.serve(port, "stubby", "-C", path.rename(path.with_suffix(".yml")))


async def unbound(site: Site, port: int) -> None:
    visit = site.visit
    config = f"""{UNBOUND_COMMON}
    interface: {LOOPBACK}@{port}
    tls-cert-bundle: {site.stage.authority.path}
    pad-queries: {visit.rng("unbound").choice(("yes", "no"))}
forward-zone:
    name: "."
    forward-tls-upstream: yes
    forward-addr: {visit.address}@{visit.port}#{visit.name}\n"""
    await site.stage.serve(port, "unbound", "-d", "-c", site.stage.file(config))


async def dnsdist(site: Site, port: int) -> None:
    doh = f', dohPath="{site.doh_path}"' if site.visit.is_http else ""
    trust = f'subjectName="{site.visit.name}", caStore="{site.stage.authority.path}"'
    config = f"""{DNSDIST_COMMON} setLocal("{LOOPBACK}:{port}")
        newServer({{address="{site.endpoint}", tls="openssl", maxInFlight=100, {trust}{doh}}}):setUp()"""
    await site.stage.serve(port, *DNSDIST_COMMAND, site.stage.file(config))


async def knot_resolver(site: Site, port: int) -> None:
    visit = site.visit
    target = f"'{visit.address}@{visit.port}', hostname='{visit.name}', ca_file='{site.stage.authority.path}'"
    config = f"net.listen('{LOOPBACK}', {port}) policy.add(policy.all(policy.TLS_FORWARD({{{{{target}}}}})))"
    await serve_knot(site, port, config)


async def smartdns(site: Site, port: int) -> None:
    name = site.visit.name
    doh = f"server-https https://{site.endpoint}{site.doh_path} -http-host {name}"
    # Its speed check would ping every address in an answer.
    config = f"""bind {LOOPBACK}:{port}
speed-check-mode none
dualstack-ip-selection no
cache-persist no
log-file /dev/null
{doh if site.visit.is_http else f"server-tls {site.endpoint}"} -host-name {name}\n"""
    await site.stage.serve(port, "smartdns", "-f", "-p", "-", "-c", site.stage.file(config))
