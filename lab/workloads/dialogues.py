"""Workloads with clients of their own: scripts over TLS or a WebSocket, MQTT, Redis and plain DNS."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

import aiohttp
import dns.message
import redis.asyncio
from aiohttp import web
from paho.mqtt.client import Client as MqttClient
from paho.mqtt.enums import CallbackAPIVersion

from dohwatch_models.simulation.draw import near, size, spread
from lab.dns.resolver import UdpClient, serve_udp
from lab.draw import token, word
from lab.headers import application_headers
from lab.servers.backend import stream_backend
from lab.site import Site
from lab.stage import LOOPBACK
from lab.workloads.scripts import Script, Turn, cut, play, play_on_stream


def _turns(script: Script, site: Site) -> list[Turn]:
    """Both sides draw the same turns. A visit of short connections has a few in each."""
    visit = site.visit
    turns = (replace(turn, pause=visit.paced(turn.pause)) for turn in script(visit.rng("script")))
    return cut(turns, visit.seconds, 2 * min(visit.requests, visit.reuse + 2))


async def serve_script(script: Script, site: Site) -> None:
    turns = _turns(script, site)

    async def on_websocket(socket: web.WebSocketResponse) -> None:
        await play(turns, False, socket.send_bytes, socket.receive_bytes)
        await socket.receive()

    if site.visit.is_http:
        site.on_websocket = on_websocket
    else:
        await stream_backend(site, partial(play_on_stream, turns, False))


async def _over_websocket(site: Site, turns: list[Turn], rng: Random) -> None:
    headers, context = application_headers(rng)(), site.client_context()
    async with (
        aiohttp.ClientSession() as client,
        client.ws_connect(f"{site.url}/{word(rng, 2, 40)}", headers=headers, ssl=context) as socket,
    ):
        await play(turns, True, socket.send_bytes, socket.receive_bytes)


async def speak_script(script: Script, site: Site) -> None:
    visit, turns = site.visit, _turns(script, site)
    with suppress(TimeoutError):
        async with asyncio.timeout(site.seconds_left + 5):
            while site.started < visit.requests:
                site.started += max(1, min(visit.reuse, len(turns)))
                site.succeeded += 1
                if visit.is_http:
                    await _over_websocket(site, turns, visit.rng("websocket"))
                else:
                    stream = await asyncio.open_connection(visit.name, visit.port, ssl=site.client_context())
                    await play_on_stream(turns, True, *stream)
                if visit.reuse >= visit.requests:
                    return


async def serve_mqtt(site: Site) -> None:
    config = site.stage.file(f"user root\nlistener {site.backend_port} {LOOPBACK}\nallow_anonymous true\n")
    await site.stage.serve(site.backend_port, "mosquitto", "-c", config)


async def speak_mqtt(site: Site) -> None:
    rng = site.visit.rng("mqtt")
    client = MqttClient(CallbackAPIVersion.VERSION2, token(rng, rng.randint(8, 23)))
    client.tls_set_context(site.client_context())
    await asyncio.to_thread(client.connect, site.visit.name, site.visit.port, size(rng, 5, 60))
    client.loop_start()
    topics = [(f"{word(rng, 4, 30)}/{word(rng, 4, 20)}", size(rng, 2, 700)) for _ in range(size(rng, 1, 6))]
    quality, period, jitter = rng.randint(0, 2), spread(rng, 0.2, 8), rng.choice((0, 1))
    for topic, _ in topics[: rng.randint(0, len(topics))]:
        client.subscribe(topic, quality)
    while not site.is_over:
        topic, length = rng.choice(topics)
        client.publish(topic, rng.randbytes(round(near(rng, length, 0.05))), quality)
        await asyncio.sleep(min(near(rng, period, jitter), site.seconds_left))
        site.started += 1
        site.succeeded += client.is_connected()
    client.disconnect()


async def serve_redis(site: Site) -> None:
    await site.stage.serve(
        site.backend_port, "redis-server", "--bind", LOOPBACK, "--port", site.backend_port, "--save", ""
    )


async def speak_redis(site: Site) -> None:
    visit, rng = site.visit, site.visit.rng("redis")
    keys = [f"{word(rng, 3, 12)}:{token(rng, size(rng, 4, 40))}" for _ in range(size(rng, 2, 15))]
    value, gap = size(rng, 8, 2000), spread(rng, 0.005, 1)
    authority = str(site.stage.authority.path)
    async with redis.asyncio.Redis(
        host=visit.name, port=visit.port, ssl=True, ssl_ca_certs=authority
    ) as client:
        while not site.is_over:
            key = rng.choice(keys)
            if await client.get(key) is None or rng.random() < 0.2:
                await client.set(key, rng.randbytes(round(near(rng, value, 0.7))))
            site.started += 1
            site.succeeded += 1
            await asyncio.sleep(min(near(rng, gap, 1.2), site.seconds_left))


async def serve_plain_dns(site: Site) -> None:
    serve_udp(site.visit.address, site.visit.port, site.origin.resolver.answer)


async def speak_plain_dns(site: Site) -> None:
    visit, rng = site.visit, site.visit.rng("plain")
    resolver = UdpClient(visit.address, visit.port)
    for _ in range(visit.requests):
        await resolver.ask(dns.message.make_query(rng.choice(site.stage.scenario.visits).name, "A").to_wire())
        site.succeeded += 1
        await asyncio.sleep(rng.uniform(0, visit.seconds / visit.requests))
