"""DNS servers as fronts: each serves DoH or DoT, and forwards to the origin's resolver."""

from lab.site import Site
from lab.stage import LOOPBACK

# dnsdist would otherwise ask its makers' domain whether it is out of date.
DNSDIST_COMMON = 'setSecurityPollSuffix("") setACL({"0.0.0.0/0"}) setMaxTCPClientThreads(1) setUDPTimeout(10)'
DNSDIST_COMMAND = ("dnsdist", "--supervised", "--disable-syslog", "-C")
UNBOUND_COMMON = """server:
    username: ""
    chroot: ""
    pidfile: ""
    use-syslog: no
    do-ip6: no
    module-config: "iterator"
    access-control: 0.0.0.0/0 allow
    do-not-query-localhost: no
    infra-cache-min-rtt: 3000
    unknown-server-time-limit: 3000
    outgoing-range: 200
    edns-buffer-size: 4096
    incoming-num-tcp: 50"""


async def dnsdist(site: Site) -> None:
    visit = site.visit
    where = f'"{site.endpoint}", "{site.identity.chain}", "{site.identity.key}"'
    options = f'{{ciphers="{site.ciphers}", sessionTickets={str(bool(visit.tls.tickets)).lower()}}}'
    listen = f'addDOHLocal({where}, "{site.doh_path}", {options})'
    config = f"""{DNSDIST_COMMON} setTCPRecvTimeout({visit.rng("dnsdist").choice((2, 10, 60))})
        setLocal("{LOOPBACK}:{site.stage.port()}")
        newServer({{address="{LOOPBACK}:{site.dns_port}"}}):setUp()
        {listen if visit.is_http else f"addTLSLocal({where}, {options})"}"""
    await site.stage.serve(visit.port, *DNSDIST_COMMAND, site.stage.file(config))


async def unbound(site: Site) -> None:
    visit = site.visit
    config = f"""{UNBOUND_COMMON}
    interface: {visit.address}@{visit.port}
    {"https-port" if visit.is_http else "tls-port"}: {visit.port}
    http-endpoint: "{site.doh_path}"
    tls-service-pem: {site.identity.chain}
    tls-service-key: {site.identity.key}
forward-zone:
    name: "."
    forward-addr: {LOOPBACK}@{site.dns_port}\n"""
    await site.stage.serve(visit.port, "unbound", "-d", "-c", site.stage.file(config))


KNOT_COMMON = """
    for _, module in ipairs({'priming', 'detect_time_skew', 'ta_signal_query', 'ta_sentinel'}) do
        modules.unload(module)
    end
    trust_anchors.remove('.')
    cache.size = 2 * MB
    net.bufsize(4096)"""


async def serve_knot(site: Site, port: int, config: str) -> None:
    cache = site.stage.folder / f"knot-{site.stage.port()}"
    cache.mkdir()
    await site.stage.serve(port, "kresd", "-n", "-c", site.stage.file(f"{KNOT_COMMON}\n{config}"), cache)


async def knot_resolver(site: Site) -> None:
    visit = site.visit
    config = f"""net.tls('{site.identity.chain}', '{site.identity.key}')
        net.listen('{visit.address}', {visit.port}, {{kind = '{"doh2" if visit.is_http else "tls"}'}})
        policy.add(policy.all(policy.STUB('{LOOPBACK}@{site.dns_port}')))"""
    await serve_knot(site, visit.port, config)
