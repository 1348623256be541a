"""Real DNS tunnels, iodine and dns2tcp, carrying a script of random bytes between the lab's two hosts."""

import asyncio
from contextlib import suppress
from random import Random

from dohwatch_models.simulation.draw import weighted
from lab.clients.session import Session
from lab.dns.resolver import UdpClient, serve_udp
from lab.scenario import DNS_PORT, WEB_NETWORK, LabError
from lab.site import Site
from lab.stage import LOOPBACK
from lab.workloads.asking import Asker
from lab.workloads.scripts import Script, Turn, cut, play_on_stream

_INSIDE_IODINE = f"{WEB_NETWORK}.1"
_CARRIED_PORT = 2222
_PASSWORD = "lab"
_MOST_TURNS = 400


def _turns(script: Script, site: Site) -> list[Turn]:
    return cut(script(site.visit.rng("carried")), site.visit.seconds * 4, _MOST_TURNS)


async def _serve(script: Script, site: Site, address: str, port: int) -> None:
    """Delegate the tunnel's domain to the tool on `port`, and await the carried connection at `address`."""
    tool = UdpClient(LOOPBACK, port)
    site.origin.resolver.tunnel_server = lambda query: tool.ask(query.to_wire())

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await play_on_stream(_turns(script, site), False, reader, writer, site.moved)

    site.stage.keep(await asyncio.start_server(answer, address, _CARRIED_PORT))


async def serve_iodine(script: Script, site: Site) -> None:
    port, domain = site.stage.port(), site.origin.resolver.tunnel_domain
    options = ("-f", "-c", "-P", _PASSWORD, "-l", LOOPBACK, "-p", port)
    await site.stage.serve(port, "iodined", *options, _INSIDE_IODINE, domain)
    await _serve(script, site, _INSIDE_IODINE, port)


async def serve_dns2tcp(script: Script, site: Site) -> None:
    port, domain = site.stage.port(), site.origin.resolver.tunnel_domain
    config = f"listen = {LOOPBACK}\nport = {port}\ndomain = {domain}\nkey = {_PASSWORD}\n"
    config += f"resources = carried:{LOOPBACK}:{_CARRIED_PORT}\n"
    await site.stage.serve(port, "dns2tcpd", "-F", "-f", site.stage.file(config))
    await _serve(script, site, LOOPBACK, port)


def _name_server(session: Session) -> str:
    """Where a tool sends its plain DNS: to the visit's server, or to a stub that encrypts it."""
    if session.site.visit.is_plain:
        return session.site.visit.address
    asker = Asker(session, needs_messages=True)

    async def relay(query: bytes) -> bytes:
        if session.site.is_over or not (answer := await asker.relay(query)):
            raise asyncio.CancelledError
        return answer

    serve_udp(LOOPBACK, DNS_PORT, relay)
    return LOOPBACK


async def _carry(script: Script, session: Session, address: str, port: int) -> None:
    site = session.site
    while await session.pause(0.5):
        with suppress(OSError):  # there is no route until the tool has logged in
            stream = await asyncio.wait_for(asyncio.open_connection(address, port), site.seconds_left)
            break
    else:
        raise LabError("the tunnel did not come up")
    carried = site.stage.background(play_on_stream(_turns(script, site), True, *stream, site.moved))
    while not carried.done() and await session.pause(1):
        pass
    # Both tools leave queries unanswered on purpose, so time-outs are no sign of failure.
    site.errors.clear()
    site.succeeded += bool(site.moved.up)  # in clear, no query passes through the session


async def iodine(script: Script, session: Session, rng: Random) -> None:
    server = _name_server(session)
    kind = weighted(rng, {"NULL": 4, "TXT": 3, "CNAME": 1, "MX": 1, "SRV": 1, "A": 0.5})
    options = ["-T", kind, "-L", weighted(rng, {"1": 3, "0": 1}), "-I", str(rng.choice((1, 2, 4, 4)))]
    options += ["-M", str(rng.choice((255, 255, 200, 150, 100)))]
    if kind != "NULL":
        options += ["-O", rng.choice(("base32", "base64", "base128"))]
    if rng.random() < 0.9:  # otherwise it probes for the size, which takes most of a visit
        options += ["-m", str(100 if kind in ("A", "CNAME") else rng.choice((200, 400, 700)))]
    domain = session.site.origin.resolver.tunnel_domain
    # Without -r, iodine would leave DNS for plain UDP.
    session.site.stage.spawn("iodine", "-f", "-r", "-P", _PASSWORD, *options, server, domain)
    await _carry(script, session, _INSIDE_IODINE, _CARRIED_PORT)


async def dns2tcp(script: Script, session: Session, rng: Random) -> None:
    server, site = _name_server(session), session.site
    port, domain = site.stage.port(), site.origin.resolver.tunnel_domain
    options = ["-T", weighted(rng, {"TXT": 3, "KEY": 1}), *["-c"] * rng.randint(0, 1)]
    site.stage.spawn("dns2tcpc", *options, "-z", domain, "-k", _PASSWORD, "-r", "carried", "-l", port, server)
    await _carry(script, session, LOOPBACK, port)
