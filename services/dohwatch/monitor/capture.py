"""The agent's side of capturing: it opens the interfaces, and keeps the processes that read them running."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from time import monotonic

from dohwatch.monitor.status import InterfaceState, InterfaceStatus
from dohwatch_common.errors import InputError
from dohwatch_flows.live.messages import LENGTH, DnsReport, Message, SliceBatch
from dohwatch_flows.live.rings import prepare_kernels
from dohwatch_flows.live.sockets import CaptureSettings, Sockets, link_state
from dohwatch_flows.meter import Meter

CHECK_EVERY_S = 0.5
STOP_S = 5.0  # for judging what is left
_RESTART_PAUSE_S = 1.0
# Each meter counts connections from 0, so the bits above these say which it was.
_CONNECTION_BITS = 40

log = logging.getLogger(__name__)


class _Interface:
    def __init__(self, name: str, silent_after_s: float) -> None:
        self.status = InterfaceStatus(name, "up")
        self.sockets: Sockets | None = None
        self._silent_after_s = silent_after_s
        self._heard_at = monotonic()

    def count(self) -> None:
        if self.sockets:
            packets, dropped = self.sockets.counts()
            self.status.packets += packets
            self.status.dropped += dropped
            if packets:
                self._heard_at = monotonic()

    def close(self) -> None:
        if self.sockets:
            self.count()
            self.sockets.close()
            self.sockets = None

    def report(self, state: InterfaceState) -> None:
        if state != "up" or self.status.state in ("down", "missing"):
            self._heard_at = monotonic()
        elif monotonic() - self._heard_at > self._silent_after_s:
            state = "silent"
        if state != self.status.state:
            self.status.state = state
            level, words = {
                "up": (logging.INFO, "is being watched again"),
                "silent": (logging.WARNING, f"has been silent for {self._silent_after_s:g} s"),
                "down": (logging.WARNING, "is down; waiting for it"),
                "missing": (logging.WARNING, "is gone; waiting for it"),
            }[state]
            log.log(level, "%s %s", self.status.name, words, extra={"interface": self.status.name})


class _Worker:
    """One capture process, for as long as it lives."""

    def __init__(
        self, process: asyncio.subprocess.Process, channel: socket.socket, reader: asyncio.StreamReader
    ) -> None:
        self.process, self.channel, self._reader = process, channel, reader
        self.queued = 0

    async def receive(self) -> Message | None:
        try:
            (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return Message.decoded(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None


@asynccontextmanager
async def _ready_worker(settings: CaptureSettings, every_resolver: bool) -> AsyncIterator[_Worker]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "dohwatch_flows.live.worker"),
            *map(str, (len(settings.interfaces), settings.buffer_bytes, int(every_resolver))),
            stdin=theirs.fileno(),
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the agent, which still wants what is left
        )
    reader, writer = await asyncio.open_unix_connection(sock=ours.dup())
    try:
        worker = _Worker(process, ours, reader)
        if not await worker.receive():
            raise InputError("a capture process did not start")
        yield worker
    finally:
        writer.close()
        ours.close()
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


class Capture:
    """`handle` gets each batch, and one call ends before the next begins."""

    def __init__(
        self,
        settings: CaptureSettings,
        silent_after_s: float,
        handle: Callable[[SliceBatch], Awaitable[None]],
        handle_dns: Callable[[int, DnsReport], None],
        *,
        every_resolver: bool,
    ) -> None:
        """`handle_dns` gets the number of a meter, and its report on plain DNS."""
        # A first run compiles here: once for all the processes, and with its notice in the agent's log.
        Meter(max_flows=1)
        prepare_kernels()
        self.slices = self.skipped = self.restarts = 0
        self._settings = settings
        self._handle, self._handle_dns, self._every_resolver = handle, handle_dns, every_resolver
        self._interfaces = [_Interface(name, silent_after_s) for name in settings.interfaces]
        self._workers: list[_Worker | None] = [None] * settings.workers
        self._meters = count()
        self._turn, self._opening = asyncio.Lock(), asyncio.Lock()
        self._staffed, self._stopping = asyncio.Event(), False

    @property
    def interfaces(self) -> list[InterfaceStatus]:
        return [interface.status for interface in self._interfaces]

    @property
    def queued(self) -> int:
        return sum(worker.queued for worker in self._workers if worker)

    def loops(self) -> list[Awaitable[None]]:
        """These must run from before `start` until after `stop`."""
        return [self._keep_checking(), *map(self._keep_working, range(len(self._workers)))]

    async def start(self) -> None:
        await self._staffed.wait()
        try:
            await self._check()
        except OSError as error:
            raise InputError(f"cannot capture: {error}") from None

    async def stop(self) -> None:
        self._stopping = True
        for worker in filter(None, self._workers):
            worker.channel.shutdown(socket.SHUT_WR)
        by = monotonic() + STOP_S
        while any(self._workers) and monotonic() < by:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if any(self._workers):
            log.warning("stopping with at least %d slices not judged", self.queued)
        for interface in self._interfaces:
            interface.close()

    async def _keep_working(self, number: int) -> None:
        while not self._stopping:
            async with _ready_worker(self._settings, self._every_resolver) as worker:
                async with self._opening:
                    # All get new rings, since a new process cannot tell where the last stopped reading.
                    for interface in self._interfaces:
                        interface.close()
                    self._workers[number] = worker
                if all(self._workers):
                    self._staffed.set()
                await self._read(worker, next(self._meters))
                self._workers[number] = None
            if not self._stopping:
                self.restarts += 1
                log.error("a capture process ended (status %s); starting another", worker.process.returncode)
                await asyncio.sleep(_RESTART_PAUSE_S)
        await asyncio.Future()

    async def _read(self, worker: _Worker, meter: int) -> None:
        while message := await worker.receive():
            if message.dns:
                self._handle_dns(meter, message.dns)
                continue
            batch = message.batch()
            batch.rows["facts"]["connection"] |= meter << _CONNECTION_BITS
            worker.queued = message.queued
            self.skipped += message.skipped
            async with self._turn:
                await self._handle(batch)
            self.slices += len(batch)

    async def _keep_checking(self) -> None:
        await self._staffed.wait()
        problem = None
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            try:
                await self._check()
            except (OSError, InputError) as error:  # as when an interface goes while it is being opened
                if str(error) != problem:
                    log.warning("cannot capture: %s; trying again", error)
                problem = str(error)

    async def _check(self) -> None:
        failure: OSError | InputError | None = None
        async with self._opening:
            for number, interface in enumerate(self._interfaces):
                interface.count()
                if interface.sockets and not interface.sockets.bound:
                    interface.close()
                state = link_state(interface.status.name)
                if state == "up" and not interface.sockets and not self._stopping:
                    try:
                        await self._open(number, interface)
                    except (OSError, InputError) as error:
                        interface.close()
                        failure, state = error, "down"
                interface.report(state)
        if failure:
            raise failure

    async def _open(self, number: int, interface: _Interface) -> None:
        interface.sockets = await asyncio.to_thread(Sockets, interface.status.name, self._settings)
        for worker, sock in zip(self._workers, interface.sockets.each, strict=True):
            if worker:
                socket.send_fds(worker.channel, [bytes([number])], [sock.fileno()])
