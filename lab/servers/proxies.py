"""Web servers and reverse proxies as fronts: each ends TLS or QUIC and relays to the origin."""

from lab.site import Site
from lab.stage import BUILT, LOOPBACK, PEERS


def _backend(site: Site) -> str:
    return f"{LOOPBACK}:{site.backend_port}"


async def nginx(site: Site) -> None:
    visit, rng = site.visit, site.visit.rng("nginx")
    tls = f"""
        ssl_certificate {site.identity.chain}; ssl_certificate_key {site.identity.key};
        ssl_protocols TLSv{visit.tls.version}; ssl_ciphers {site.ciphers}; ssl_prefer_server_ciphers on;
        ssl_session_tickets {"on" if visit.tls.tickets else "off"};
        ssl_session_cache {"shared:sessions:1m" if visit.tls.tickets == 1 else "off"};"""
    stream = f"stream {{ server {{ listen {site.endpoint} ssl; {tls} proxy_pass {_backend(site)}; }} }}"
    http = f"""http {{ access_log off; server {{
        listen {site.endpoint} ssl {"http2" if visit.wire == "h2" else ""}; {tls}
        ssl_buffer_size {rng.choice(("16k", "4k", "1400"))}; keepalive_requests {site.visit.server_reuse};
        client_body_buffer_size 1m;
        location / {{
            proxy_pass http://{_backend(site)}; proxy_http_version 1.1; proxy_max_temp_file_size 0;
            proxy_buffering {"off" if visit.workload == "event-stream" else rng.choice(("on", "off"))};
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
        }} }} }}"""
    module = "" if visit.is_http else "load_module /usr/lib/nginx/modules/ngx_stream_module.so;"
    config = f"{module} daemon off; master_process off; pid {visit.name}.pid; events {{}}"
    path = site.stage.file(f"{config} {http if visit.is_http else stream}")
    await site.stage.serve(visit.port, "nginx", "-e", "stderr", "-p", site.stage.folder, "-c", path)


async def haproxy(site: Site) -> None:
    tls = site.visit.tls
    options = (
        f"ssl-max-ver TLSv{tls.version} ciphers {site.ciphers} {'' if tls.tickets else 'no-tls-tickets'}"
    )
    config = f"""global
        nbthread 1
        maxconn 200
    listen front
        mode {"http" if site.visit.is_http else "tcp"}
        timeout client 10m
        timeout server 10m
        timeout connect 10s
        bind {site.endpoint} ssl crt {site.identity.both} alpn {site.alpn} {options}
        server origin {_backend(site)}\n"""
    await site.stage.serve(site.visit.port, "haproxy", "-db", "-f", site.stage.file(config))


async def caddy(site: Site) -> None:
    visit = site.visit
    version = "tls1.3" if visit.is_quic else f"tls{visit.tls.version}"
    protocols = {"h1": "h1", "h2": "h1 h2"}.get(visit.wire, "h1 h3")
    config = f"""{{
        admin off
        auto_https off
        ocsp_stapling off
        servers {{
            protocols {protocols}
        }}
    }}
    https://{visit.name}:{visit.port} {{
        bind {visit.address}
        tls {site.identity.chain} {site.identity.key} {{
            protocols {version} {version}
        }}
        reverse_proxy {_backend(site)}
    }}\n"""
    path = site.stage.file(config)
    await site.stage.serve(visit.port, "caddy", "run", "--adapter", "caddyfile", "--config", path)


async def nghttpx(site: Site) -> None:
    visit = site.visit
    await site.stage.serve(
        visit.port,
        *("nghttpx", "--conf=/dev/null", "--single-process", "--single-thread", "--no-ocsp"),
        f"--frontend={visit.address},{visit.port}",
        f"--backend={LOOPBACK},{site.backend_port}",
        f"--npn-list={site.alpn}",
        f"--tls-max-proto-version=TLSv{visit.tls.version}",
        f"--ciphers={site.ciphers}",
        f"--frontend-max-requests={site.visit.server_reuse}",
        *(site.identity.key, site.identity.chain),
    )


async def h2o(site: Site) -> None:
    visit = site.visit
    config = f"""
user: root
num-threads: 1
crash-handler: /bin/true
http2-idle-timeout: 120
listen:
  host: {visit.address}
  port: {visit.port}
  ssl:
    certificate-file: {site.identity.chain}
    key-file: {site.identity.key}
    maximum-version: TLSv{visit.tls.version}
    cipher-suite: {site.ciphers}
    ocsp-update-interval: 0
    neverbleed: OFF
hosts:
  default:
    paths:
      /:
        proxy.reverse.url: http://{_backend(site)}/
        proxy.websocket: ON
"""
    await site.stage.serve(visit.port, "h2o", "-c", site.stage.file(config))


def _peer_arguments(site: Site) -> tuple[object, ...]:
    tls = site.visit.tls
    where = (site.visit.address, site.visit.port, site.backend_port)
    return site.alpn, *where, site.identity.both, tls.version, tls.tickets


async def go(site: Site) -> None:
    await site.stage.serve(site.visit.port, BUILT / "peer", "front", *_peer_arguments(site))


async def node(site: Site) -> None:
    await site.stage.serve(
        site.visit.port, "node", PEERS / "node/front.js", *_peer_arguments(site), site.ciphers
    )
