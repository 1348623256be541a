"""The connections that a whole host makes to the invented web sites, after a look-up or without one."""

import asyncio
import ssl
from contextlib import suppress
from functools import cache
from random import Random

import aiohttp

from dohwatch_models.simulation.draw import size, spread
from lab.clients.catalog import CLIENTS
from lab.dns import names
from lab.draw import word
from lab.headers import application_headers
from lab.scenario import WEB_ADDRESSES
from lab.site import Site

# Of look-ups. Some are prefetches that nothing follows, and some are followed only later.
_PROMPT_SHARE, _LATE_SHARE = 0.65, 0.1
_REMEMBERED_SHARE = 0.12  # of look-ups, near which the host also connects to an address that it knew before


@cache
def _context() -> ssl.SSLContext:
    """The web sites share one certificate, so it is not checked."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _fetch(rng: Random, host: str, name: str, delay: float = 0) -> None:
    """A few objects of the site `name` over one connection to `host`, which is an address or that name."""
    await asyncio.sleep(delay)
    headers = application_headers(rng)
    with suppress(aiohttp.ClientError):  # a few names do not exist
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=_context())) as client:
            for _ in range(size(rng, 0.6, 3)):
                url, own = f"https://{host}/{word(rng, 0, 30)}", headers() | {"host": name}
                async with client.get(url, headers=own, server_hostname=name) as response:
                    await response.read()


def connect_after_lookup(site: Site, name: str) -> None:
    if not site.stage.scenario.whole_host or CLIENTS[site.visit.client].connects:
        return
    rng = site.visit.rng(f"connect {name} {site.succeeded}")
    if (chance := rng.random()) < _PROMPT_SHARE + _LATE_SHARE and (
        address := site.origin.resolver.address_of(name)
    ):
        site.stage.background(
            _fetch(rng, address, name, 0 if chance < _PROMPT_SHARE else spread(rng, 0.02, 3))
        )
    if rng.random() < _REMEMBERED_SHARE:
        known = names.host(rng, names.domain(rng))
        site.stage.background(_fetch(rng, rng.choice(WEB_ADDRESSES), known, rng.uniform(0, 3)))


async def connect_as_told(site: Site, rng: Random, by_name: bool) -> None:
    """To a name, which the host's resolver is asked for, or straight to an address."""
    if site.stage.scenario.whole_host:
        name = names.host(rng, names.domain(rng))
        await _fetch(rng, name if by_name else rng.choice(WEB_ADDRESSES), name)
