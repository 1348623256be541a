"""Edges and terminals as forks of this process, which so share one import of torch."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Self

import grpc
from prometheus_client import CollectorRegistry

from dohwatch.federation.relay import relaying
from dohwatch.federation.trainer import Terminal, TerminalSettings
from dohwatch.federation.upstream import Upstream
from dohwatch.runtime import process
from dohwatch.runtime.security.addresses import LOOPBACK
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import SERVER_OPTIONS, Dialer, open_port
from dohwatch.runtime.state import claimed
from dohwatch_common.errors import InputError
from dohwatch_models.federated.records import Records

Reply = Callable[[object], None]
Job = Callable[[str, Reply], None]  # given the address of the tier above


class Member:
    """Make every one before gRPC starts its threads, which a fork would not have. It waits for `join`."""

    def __init__(self, job: Job) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_work, args=(job, theirs))
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def join(self, above: str) -> None:
        self._pipe.send(above)

    async def reply(self) -> object:
        """An edge's address, or None from a terminal whose budget is spent."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._pipe.fileno())
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise OSError("a process of the federation has died") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _work(job: Job, parent: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # these are for the parent, which then ends its members
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        job(parent.recv(), parent.send)
    except (InputError, OSError) as error:
        parent.send(error)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def edge(name: str, terminals: int, host: str = LOOPBACK, credentials: Credentials | None = None) -> Job:
    async def serve(cloud: str, reply: Reply) -> None:
        server = grpc.aio.server(options=SERVER_OPTIONS)
        address = open_port(server, host, 0, credentials)
        upstream = Upstream(Dialer(Role.CLOUD, credentials), cloud, name)
        async with relaying(server, CollectorRegistry(), upstream, terminals):
            await server.start()
            reply(address)
            await asyncio.Event().wait()

    return lambda cloud, reply: process.run(lambda: serve(cloud, reply), "edge")


def terminal(settings: TerminalSettings, records: Records) -> Job:
    def train(above: str, reply: Reply) -> None:
        with claimed(settings.state, "trainer"):
            process.run(Terminal(replace(settings, edge=above), lambda _: records).run, "trainer")
        reply(None)

    return train
