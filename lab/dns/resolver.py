"""The zone behind the habits of a recursive resolver: cache misses, padding, and a tunnel's domain."""

import asyncio
import itertools
import json
import random
import socket
from collections.abc import Awaitable, Callable
from random import Random

import dns.flags
import dns.message
import dns.name
import dns.rdatatype

from dohwatch_models.simulation.draw import near, spread, weighted
from lab.dns import names
from lab.dns.edns import PADDING, Edns
from lab.dns.zone import Zone
from lab.draw import word

Answerer = Callable[[dns.message.Message], Awaitable[bytes]]

MAX_MESSAGE = 65535


class Resolver:
    def __init__(self, rng: Random, addresses: dict[str, str]) -> None:
        self._rng = rng
        self._zone = Zone(str(rng.random()), addresses, lists_servers=rng.random() < 0.1)
        self._cached: set[str] = set()
        self._miss_share = rng.uniform(0.03, 0.7)
        self._miss_seconds = spread(rng, 0.01, 0.15)
        self._tunnel_seconds = spread(rng, 0.002, 0.25)
        self._padded = weighted(
            rng, {Edns(): 5, Edns(block=468): 7, Edns(block=128): 1.5, Edns(random_padding=200): 0.5}
        )
        self._always_pads = rng.random() < 0.15
        self._json_style = weighted(rng, {"compact": 5, "commented": 4, "indented": 1})
        self.tunnel_domain = rng.choice(("", f"{word(rng, 1, 2)}.", f"{word(rng, 3, 9)}.")) + names.domain(
            rng
        )
        self.tunnel_server: Answerer | None = None

    async def answer(self, wire: bytes) -> bytes:
        query = dns.message.from_wire(wire, ignore_trailing=True)
        padded = self._always_pads or any(option.otype == PADDING for option in query.options)
        has_edns, dnssec = query.edns >= 0, bool(query.ednsflags & dns.flags.DO)
        query.use_edns(query.edns, query.ednsflags, payload=4096)
        response = wire[:2] + (await self._resolve(query))[2:]
        if not has_edns:
            return response
        return (self._padded if padded else Edns(dnssec=dnssec)).added_to(response, self._rng)

    def address_of(self, name: str) -> str | None:
        """The first address in the answer for `name`, if it has any."""
        answer = self._zone.answer(dns.message.make_query(name, "A")).answer
        return next((str(records[0]) for records in answer if records.rdtype == dns.rdatatype.A), None)

    async def answer_json(self, name: str, kind: str) -> bytes:
        response = dns.message.from_wire(await self._resolve(dns.message.make_query(name, kind)))
        body: dict[str, object] = {"Status": response.rcode(), "TC": False, "RD": True, "RA": True}
        body |= {"AD": False, "CD": False, "Question": [{"name": name, "type": response.question[0].rdtype}]}
        for title, section in (("Answer", response.answer), ("Authority", response.authority)):
            if section:
                body[title] = [
                    {"name": str(group.name), "type": group.rdtype, "TTL": group.ttl, "data": str(record)}
                    for group in section
                    for record in group
                ]
        if self._json_style == "commented" and self._rng.random() < self._miss_share:
            body["Comment"] = f"Response from 198.51.100.{self._rng.randint(1, 254)}."
        if self._json_style == "indented":
            return json.dumps(body, indent=2).encode()
        return json.dumps(body, separators=(",", ":")).encode()

    async def _resolve(self, query: dns.message.Message) -> bytes:
        name = query.question[0].name
        if self.tunnel_server and name.is_subdomain(dns.name.from_text(self.tunnel_domain)):
            await asyncio.sleep(near(self._rng, self._tunnel_seconds, 0.15))
            return await self.tunnel_server(query)
        question = query.question[0].to_text()
        if question not in self._cached and self._rng.random() < self._miss_share:
            await asyncio.sleep(min(near(self._rng, self._miss_seconds, 0.9), 1.0))
        self._cached.add(question)
        return self._zone.answer(query).to_wire(max_size=MAX_MESSAGE)


class UdpClient:
    """Asks a DNS server over UDP, many queries at a time. It stays on the host where it was made."""

    def __init__(self, address: str, port: int) -> None:
        self._server = (address, port)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._waiting = Waiting()
        asyncio.get_running_loop().add_reader(
            self._socket, lambda: self._waiting.deliver(self._socket.recv(MAX_MESSAGE))
        )

    async def ask(self, query: bytes) -> bytes:
        query, answer = self._waiting.add(query)
        self._socket.sendto(query, self._server)
        return await answer

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()


class Waiting:
    """Matches answers to queries by their ID, which it assigns."""

    def __init__(self) -> None:
        self._ids = itertools.count(random.getrandbits(16))
        self._answers: dict[bytes, asyncio.Future[bytes]] = {}

    def add(self, query: bytes) -> "tuple[bytes, asyncio.Future[bytes]]":
        identifier = (next(self._ids) % (1 << 16)).to_bytes(2)
        self._answers[identifier] = asyncio.get_running_loop().create_future()
        return identifier + query[2:], self._answers[identifier]

    def deliver(self, response: bytes) -> None:
        if (answer := self._answers.pop(response[:2], None)) and not answer.done():
            answer.set_result(response)

    def fail(self, error: Exception) -> None:
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(error)


def serve_udp(address: str, port: int, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind((address, port))
    tasks: set[asyncio.Task[None]] = set()

    async def reply(query: bytes, peer: tuple[str, int]) -> None:
        listener.sendto(query[:2] + (await answer(query))[2:], peer)

    def receive() -> None:
        task = asyncio.create_task(reply(*listener.recvfrom(MAX_MESSAGE)))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    asyncio.get_running_loop().add_reader(listener, receive)
