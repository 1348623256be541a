"""How one client words its DNS queries: EDNS, padding, and POST, GET or JSON."""

import base64
from dataclasses import replace
from urllib.parse import quote

import dns.message
import dns.rcode

from dohwatch_models.simulation.draw import weighted
from lab.clients.catalog import CLIENTS
from lab.clients.session import Session
from lab.dns.edns import CLIENT_SUBNET, COOKIE, Edns, framed, option
from lab.draw import HEX, token
from lab.headers import client_headers
from lab.messages import DNS_MESSAGE, Request
from lab.servers.catalog import SERVERS

_NO_SUBNET = option(CLIENT_SUBNET, b"\0\1\0\0")


class Asker:
    def __init__(self, session: Session, needs_messages: bool = False, dnssec: bool = False) -> None:
        """`needs_messages` rules out JSON, for callers that pass the answers on."""
        self.session = session
        self._visit = visit = session.site.visit
        self._rng = rng = visit.rng("asking")
        self._takes_queries = CLIENTS[visit.client].takes_queries
        is_lenient = not SERVERS[visit.server].dns_only
        self._method = weighted(rng, {"POST": 5, "GET": 4, "JSON": 2 * (is_lenient and not needs_messages)})
        self._headers = client_headers(rng)
        self._hashes_body = is_lenient and rng.random() < 0.1  # as dnscrypt-proxy does, to defeat caches
        self._json_extra = rng.choice(("", "", "&do=false&cd=false", "&ct=application/dns-json"))
        padding = {None: 3, Edns(): 4, Edns(block=128): 5, Edns(block=64): 0.7, Edns(random_padding=96): 0.5}
        is_stub = self._takes_queries and visit.client != "asyncio"
        self._edns = Edns() if is_stub else weighted(rng, padding)
        if self._edns and not is_stub:
            options = weighted(rng, {b"": 7, _NO_SUBNET: 2, option(COOKIE, rng.randbytes(8)): 1})
            self._edns = replace(self._edns, options=options)
        if self._edns or dnssec:
            self._edns = replace(self._edns or Edns(), dnssec=rng.random() < 0.2 or dnssec)

    async def ask(self, name: str, kind: str) -> bytes | None:
        if self._method == "JSON" and self._visit.is_http and not self._takes_queries:
            path = f"{self.session.site.doh_path}?name={quote(name)}&type={kind}{self._json_extra}"
            return await self.session.send(
                Request(b"", "GET", path, self._headers | {"accept": "application/dns-json"})
            )
        return await self.relay(dns.message.make_query(name, kind, id=0).to_wire())

    async def relay(self, query: bytes) -> bytes | None:
        answer = await self._send(self._edns.added_to(query, self._rng) if self._edns else query)
        # A stub that cannot reach its server still answers, so only the code tells.
        if answer and answer[3] & 0xF == dns.rcode.SERVFAIL:
            self.session.site.succeeded -= 1
            self.session.site.errors.append("SERVFAIL")
        return answer

    async def _send(self, query: bytes) -> bytes | None:
        if self._takes_queries:
            return await self.session.send(Request(query))
        if not self._visit.is_http:
            answer = await self.session.send(Request(framed(bytes(2) + query[2:])))
            return answer and answer[2:]
        path, headers = self.session.site.doh_path, {"accept": DNS_MESSAGE} | self._headers
        if self._method == "GET":
            encoded = base64.urlsafe_b64encode(query).decode().rstrip("=")
            return await self.session.send(Request(b"", "GET", f"{path}?dns={encoded}", headers))
        if self._hashes_body:
            path += f"?body_hash={token(self._rng, 64, HEX)}"
        return await self.session.send(Request(query, "POST", path, headers | {"content-type": DNS_MESSAGE}))
