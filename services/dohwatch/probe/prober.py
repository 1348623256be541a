"""Tries each protocol that a server may speak, at a bounded rate."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from itertools import islice

import dns.asyncquery
import dns.exception
import dns.message
import httpx

from dohwatch.detect.names import DNS_PORT
from dohwatch.probe import http
from dohwatch.probe.question import NoAnswer, Question
from dohwatch.probe.servers import Proof, Server, Unproven
from dohwatch.runtime.server_text import is_address

USUAL_PATHS = ("/dns-query", "/", "/resolve", "/doh", "/query", "/dns")
# A POST may change something on a web server, so on most paths it follows only these replies to a GET.
_ASKS_FOR_POST = frozenset({400, 405, 415, 501})
_SERVERS_AT_ONCE = 16
_CAUSE_CHARACTERS = 80

_Attempt = Callable[[Server, str], Awaitable[Proof]]


class Prober:
    """Sends at most `rate` queries a second in all, and waits at most `timeout` seconds for each."""

    def __init__(self, *, rate: float, timeout: float) -> None:
        self._interval, self._timeout = 1 / rate, timeout
        self._turn = asyncio.Lock()
        self._next_query = 0.0
        # dnspython's `verify=False` fails where there is a name to send.
        self._dot_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._dot_context.check_hostname = False
        self._dot_context.verify_mode = ssl.CERT_NONE
        self._dot_context.set_alpn_protocols(["dot"])

    async def probe(self, server: Server) -> Proof | Unproven:
        try:
            addresses = await self._addresses(server)
        except (OSError, UnicodeError) as error:
            return Unproven(server, (f"looking up the name: {_cause(error)}",))
        causes = []
        for address in addresses:
            if not server.may_ask(address):
                causes.append(f"not asked, since {address} is a local or special address")
                continue
            for protocol, attempt in self._attempts(server):
                try:
                    return await attempt(server, address)
                except Exception as error:  # a hostile server can make four libraries raise nearly anything
                    causes.append(f"{protocol}: {_cause(error)}")
        return Unproven(server, tuple(dict.fromkeys(causes)))

    async def probe_all(self, servers: Iterable[Server]) -> AsyncIterator[Proof | Unproven]:
        """In the order in which they finish."""
        waiting = iter(servers)
        running: set[asyncio.Task[Proof | Unproven]] = set()
        try:
            while running := running | {
                asyncio.create_task(self.probe(each))
                for each in islice(waiting, _SERVERS_AT_ONCE - len(running))
            }:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    yield task.result()
        finally:
            for task in running:
                task.cancel()

    async def _addresses(self, server: Server) -> list[str]:
        """The first of each family."""
        if is_address(server.host):
            return [server.host]
        await self._wait_for_turn()
        async with asyncio.timeout(self._timeout):
            found = await asyncio.get_running_loop().getaddrinfo(server.host, None, type=socket.SOCK_STREAM)
        first: dict[int, str] = {}
        for family, *_, address in found:
            first.setdefault(family, str(address[0]))
        return list(first.values())

    def _attempts(self, server: Server) -> list[tuple[str, _Attempt]]:
        every: list[tuple[str, bool, str, _Attempt]] = [
            ("tcp", True, "DoH", partial(self._ask_over_http, "tcp")),
            ("tcp", False, "DoT", partial(self._ask_directly, "DoT")),
            ("quic", True, "DoH over HTTP/3", partial(self._ask_over_http, "quic")),
            ("quic", False, "DoQ", partial(self._ask_directly, "DoQ")),
        ]
        if server.port == DNS_PORT:
            every.sort(key=lambda each: each[1])
        return [
            (protocol, attempt)
            for transport, over_http, protocol, attempt in every
            if server.transport in (None, transport) and server.over_http in (None, over_http)
        ]

    async def _ask_directly(self, protocol: str, server: Server, address: str) -> Proof:
        """Certificates are not checked: the question is what the server does, not who it is."""
        ask: Callable[..., Awaitable[dns.message.Message]] = partial(dns.asyncquery.quic, verify=False)
        if protocol == "DoT":
            ask = partial(dns.asyncquery.tls, ssl_context=self._dot_context)
        question = Question()
        await self._wait_for_turn()
        reply = await ask(question.message, address, self._timeout, server.port, server_hostname=server.name)
        return Proof(server, address, protocol, question.rcode_of(reply))

    async def _ask_over_http(self, transport: str, server: Server, address: str) -> Proof:
        """Gives up at the first path if the server cannot be reached, and at any if it stays silent."""
        paths = dict.fromkeys(filter(None, (server.path, *USUAL_PATHS)))
        failures: list[Exception] = []
        async with (http.over_tcp if transport == "tcp" else http.over_quic)(server, address) as send:
            for path in paths:
                for method in ("GET", "POST"):
                    question, status = Question(), 0
                    request = http.doh_request(server, address, method, path, question.message.to_wire())
                    await self._wait_for_turn()
                    try:
                        async with asyncio.timeout(self._timeout):
                            version, status, body = await send(request)
                        if not httpx.codes.is_success(status):
                            raise NoAnswer(f"status {status}")
                        how = f"DoH over {version}, {method} {path}"
                        return Proof(server, address, how, question.rcode_of(body))
                    except (NoAnswer, httpx.RemoteProtocolError, httpx.ReadError) as error:
                        failures.append(error)
                    if status not in _ASKS_FOR_POST and path not in (server.path, USUAL_PATHS[0]):
                        break
        raise NoAnswer(f"no answer on {len(paths)} paths (first: {_cause(failures[0])})")

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            clock = asyncio.get_running_loop().time
            await asyncio.sleep(self._next_query - clock())
            self._next_query = clock() + self._interval


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError | dns.exception.Timeout):
        return "no reply in time"
    if type(error).__name__ in ("EOFError", "UnexpectedEOF"):  # dnspython does not export the latter
        return "the connection ended without an answer"
    if isinstance(error, NoAnswer):
        return str(error)
    if isinstance(error, ConnectionRefusedError | httpx.ConnectError) and "SSL" not in str(error):
        return "no connection"
    return (str(error) or type(error).__name__)[:_CAUSE_CHARACTERS]
