"""Chromium and Firefox. A page on the loopback makes the requests that it is sent over a WebSocket.

Both resolve names only through the run's `browser` visit, so that connection alone is DNS.
"""

import asyncio
import base64
import hashlib
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import dns.message
from aiohttp import web
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from lab.messages import Request, Send
from lab.scenario import LabError
from lab.site import Site
from lab.stage import LOOPBACK, PEERS, output_of

Launch = Callable[[Site, str], Awaitable[None]]


class _Page:
    def __init__(self) -> None:
        self._socket: asyncio.Future[web.WebSocketResponse] = asyncio.get_running_loop().create_future()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[bool]] = {}

    @classmethod
    async def open(cls, launch: Launch, site: Site) -> "_Page":
        page, port = cls(), site.stage.port()
        server = web.Server(page._handle, access_log=None)
        site.stage.keep(await asyncio.get_running_loop().create_server(server, LOOPBACK, port))
        await launch(site, f"http://{LOOPBACK}:{port}/")
        await page._socket
        return page

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path != "/orders":
            return web.Response(text=(PEERS / "page.html").read_text(), content_type="text/html")
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self._socket.set_result(socket)
        async for message in socket:
            identifier, worked = message.json()
            if not (answer := self._waiting.pop(identifier)).done():
                answer.set_result(worked)
        return socket

    async def fetch(self, method: str, url: str, body: bytes) -> bool:
        identifier = next(self._ids)
        self._waiting[identifier] = asyncio.get_running_loop().create_future()
        answer = self._waiting[identifier]
        await (await self._socket).send_json([identifier, method, url, base64.b64encode(body).decode()])
        return await answer


@asynccontextmanager
async def connect(launch: Launch, site: Site) -> AsyncIterator[Send]:
    # The first visit of a run is its resolver, and is the first to get here.
    page = await site.stage.shared("browser", lambda: _Page.open(launch, site))

    async def fetch(request: Request) -> bytes:
        if not await page.fetch(request.method, site.url + request.path, request.body):
            raise LabError("the browser's fetch failed")
        return b""

    async def look_up(request: Request) -> bytes:
        """Only a whole host has a route to the address; on others the fetch ends with the look-up."""
        name = dns.message.from_wire(request.body).question[0].name.to_text(omit_final_dot=True)
        await page.fetch("GET", f"https://{name}/", b"")
        return b""

    yield fetch if site.visit.label == "other" else look_up


async def chromium(resolver: Site, page: str) -> None:
    stage = resolver.stage
    profile = stage.folder / "profile"
    profile.mkdir()
    template = resolver.url + resolver.doh_path + resolver.visit.rng("method").choice(("", "{?dns}"))
    (profile / "Local State").write_text(
        json.dumps({"dns_over_https": {"mode": "secure", "templates": template}})
    )
    public_key = stage.authority.key.public_key().public_bytes(
        Encoding.DER, PublicFormat.SubjectPublicKeyInfo
    )
    over_quic = ",".join(f"{visit.name}:{visit.port}" for visit in stage.scenario.visits if visit.is_quic)
    stage.spawn(
        # Without its sandbox, because the lab runs as root.
        *("chromium", "--headless", "--no-sandbox", "--no-zygote", "--disable-gpu", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--disable-extensions", "--disable-crash-reporter", "--remote-debugging-port=0"),
        f"--user-data-dir={profile}",
        f"--ignore-certificate-errors-spki-list={base64.b64encode(hashlib.sha256(public_key).digest()).decode()}",
        f"--origin-to-force-quic-on={over_quic}",
        page,
    )


async def firefox(resolver: Site, page: str) -> None:
    stage, rng = resolver.stage, resolver.visit.rng("firefox")
    profile = stage.folder / "profile"
    profile.mkdir()
    await output_of("certutil", "-N", "--empty-password", "-d", profile)
    await output_of("certutil", "-A", "-n", "lab", "-t", "C,,", "-i", stage.authority.path, "-d", profile)
    over_quic = (f"{visit.name};h3=:{visit.port}" for visit in stage.scenario.visits if visit.is_quic)
    preferences = {
        "network.trr.mode": 3,
        "network.trr.uri": resolver.url + resolver.doh_path,
        "network.trr.bootstrapAddr": resolver.visit.address,
        "network.trr.confirmationNS": "skip",
        "network.trr.allow-rfc1918": True,
        "network.trr.useGET": rng.random() < 0.3,
        "network.trr.padding": rng.random() < 0.5,
        "network.http.http3.alt-svc-mapping-for-testing": ",".join(over_quic),
        "network.http.http3.disable_when_third_party_roots_found": False,
        "network.manage-offline-status": False,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "browser.aboutwelcome.enabled": False,
        "browser.newtabpage.enabled": False,
        "browser.newtab.preload": False,
        "datareporting.policy.dataSubmissionEnabled": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "fission.autostart": False,
    }
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    stage.spawn("firefox-esr", "--headless", "--no-remote", "--profile", profile, page)
