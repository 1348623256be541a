"""Command-line clients: one process and one connection for each request."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import dns.message
import dns.rdatatype

from lab.messages import Request, Send
from lab.scenario import LabError
from lab.site import Site
from lab.stage import output_of

_CURL_COULD_NOT_CONNECT, _CURL_COULD_NOT_RESOLVE = 7, 6


def _question(request: Request) -> tuple[str, str]:
    question = dns.message.from_wire(request.body).question[0]
    return question.name.to_text(), dns.rdatatype.to_text(question.rdtype)


@asynccontextmanager
async def curl(site: Site) -> AsyncIterator[Send]:
    version = "--http2" if site.visit.wire == "h2" else "--http1.1"

    async def send(request: Request) -> bytes:
        headers = itertools.chain(*(("-H", f"{name}: {text}") for name, text in request.headers.items()))
        body = ("--data-binary", "@-") if request.body else ()
        return await output_of(
            "curl", "-fsSg", version, *headers, *body, site.url + request.path, given=request.body
        )

    yield send


@asynccontextmanager
async def curl_doh(site: Site) -> AsyncIterator[Send]:
    """curl's own resolver. Only a whole host has a route to the addresses that it finds."""

    async def send(request: Request) -> bytes:
        url = f"https://{_question(request)[0]}"
        usual = (0, _CURL_COULD_NOT_CONNECT, _CURL_COULD_NOT_RESOLVE)
        # The invented web sites share one certificate. The resolver's is still checked.
        options = ("-s", "--insecure", "-o", "/dev/null", "--doh-url", site.url + site.doh_path)
        return await output_of("curl", *options, url, exits=usual)

    yield send


def _looking_up(site: Site, program: str, options: list[str]) -> Send:
    async def send(request: Request) -> bytes:
        name, kind = _question(request)
        server = (f"@{site.visit.address}", "-p", site.visit.port, f"+tls-hostname={site.visit.name}")
        output = await output_of(
            program,
            *server,
            f"+tls-ca={site.stage.authority.path}",
            "+timeout=8",
            *options,
            "-q",
            name,
            "-t",
            kind,
        )
        if b"status: " not in output or b"status: SERVFAIL" in output:
            raise LabError(f"{program} got no answer")
        return b""

    return send


@asynccontextmanager
async def kdig(site: Site) -> AsyncIterator[Send]:
    rng = site.visit.rng("kdig")
    options = [f"+https={site.doh_path}", *["+https-get"] * rng.randint(0, 1)]
    options = options if site.visit.is_http else [f"+{site.visit.wire}"]
    yield _looking_up(site, "kdig", [*options, rng.choice(("+padding", "+nopadding", "+dnssec"))])


@asynccontextmanager
async def dig(site: Site) -> AsyncIterator[Send]:
    rng = site.visit.rng("dig")
    transport = f"{rng.choice(('+https', '+https-get'))}={site.doh_path}" if site.visit.is_http else "+tls"
    yield _looking_up(
        site, "dig", [transport, rng.choice(("+cookie", "+nocookie", "+padding=128", "+dnssec"))]
    )
