"""One HTTPS server on every address that invented names resolve to."""

import asyncio
import os
from random import Random

from aiohttp import web

from dohwatch_models.simulation.draw import size
from lab.headers import content_headers, server_headers
from lab.scenario import WEB_ADDRESSES
from lab.site import Site

HTTPS_PORT = 443


async def serve(site: Site) -> None:
    """With the certificate and the TLS settings of `site`."""
    rng = site.visit.rng("web sites")

    async def handle(request: web.BaseRequest) -> web.Response:
        own = Random(request.host)
        headers = server_headers(own)() | content_headers(own)()
        return web.Response(headers=headers, body=os.urandom(size(rng, 100, 5000)))

    context = site.server_context()
    context.set_alpn_protocols(["http/1.1"])
    server, loop = web.Server(handle, access_log=None), asyncio.get_running_loop()
    for address in WEB_ADDRESSES:
        site.stage.keep(await loop.create_server(server, address, HTTPS_PORT, ssl=context))
