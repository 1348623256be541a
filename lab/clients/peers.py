"""The Go, Node and Java clients of `lab/peers`, driven by lines on their standard input.

A request is one line of tab-separated fields: an ID, the connection's ID, the stack or ALPN name,
seconds between pings, the method, the URL, the body in base64, then header names and values in turn.
The method CLOSE closes the connection. Each request but CLOSE is answered by a line of ID, status and
body, in any order.
"""

import asyncio
import base64
import itertools
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from lab.messages import Request, Send, checked
from lab.site import Site
from lab.stage import BUILT, PEERS

_JARS = f"{BUILT}:/usr/share/java/okhttp.jar:/usr/share/java/okio.jar"
_COMMANDS = {
    "go": (str(BUILT / "peer"), "client"),
    "node": ("node", str(PEERS / "node/client.js")),
    "java": (
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-cp",
        _JARS,
        "Client",
    ),
}
_LONGEST_LINE = 1 << 22


class _Program:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.ids = map(str, itertools.count())
        self._waiting: dict[str, asyncio.Future[list[str]]] = {}
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, command: Sequence[str]) -> "_Program":
        pipe = subprocess.PIPE
        return cls(
            await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, limit=_LONGEST_LINE)
        )

    def write(self, fields: Sequence[str]) -> "asyncio.Future[list[str]]":
        identifier = next(self.ids)
        self._waiting[identifier] = asyncio.get_running_loop().create_future()
        self._input.write("\t".join((identifier, *fields)).encode() + b"\n")
        return self._waiting[identifier]

    async def _read(self) -> None:
        async for line in self._output:
            identifier, *fields = line.decode().rstrip("\n").split("\t")
            if not (answer := self._waiting.pop(identifier)).done():
                answer.set_result(fields)


@asynccontextmanager
async def connect(language: str, library: str, site: Site) -> AsyncIterator[Send]:
    program = await site.stage.shared(language, partial(_Program.start, _COMMANDS[language]))
    connection = (next(program.ids), library or site.alpn, str(site.ping_seconds))

    async def send(request: Request) -> bytes:
        fields = (request.method, site.url + request.path, base64.b64encode(request.body).decode())
        status, body = await program.write((*connection, *fields, *itertools.chain(*request.headers.items())))
        return checked(status, base64.b64decode(body))

    try:
        yield send
    finally:
        program.write((*connection, "CLOSE", site.url, ""))
