"""The edges that an agent knows: those behind the names it was given, and those that Redis lists."""

import asyncio
import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from itertools import chain
from time import monotonic
from typing import NamedTuple

import grpc

from dohwatch.inference.directory import REFRESH_S, Directory
from dohwatch.inference.link import EdgeLink
from dohwatch.inference.wire import checked_load
from dohwatch.runtime.process import background
from dohwatch.runtime.security.addresses import joined
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_common.errors import InputError
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.scheduler import EDGE_PROBE_S, Scheduler

RESOLVE_S = 3.0
FIRST_ANSWER_S = 2.0  # that readiness waits for the names

log = logging.getLogger(__name__)


class Sources(NamedTuple):
    """Where an agent learns of edges, and how it reaches them."""

    given: Sequence[str]
    directory: Directory | None
    dialer: Dialer
    zone: str | None
    any_bundle: bool  # whether an edge without this model is worth a link, for its releases


class Fleet:
    def __init__(self, model: SplitModel, scheduler: Scheduler, sources: Sources) -> None:
        self.links: dict[str, EdgeLink] = {}
        self.tried = asyncio.Event()
        self._model = model
        self._scheduler = scheduler
        self._sources = sources
        self._directory = sources.directory
        self._resolved: dict[str, list[str]] = {}
        self._all_resolved = asyncio.Event()
        self._listed: set[str] = set()
        self._passed_over: set[str] = set()  # listed, but with other bundles
        self._streams: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Runs until cancelled."""
        try:
            names = dict.fromkeys(self._sources.given)
            async with background(self._watch(), *map(self._keep_resolved, names)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(FIRST_ANSWER_S if names else 0):
                        await self._all_resolved.wait()
                await self._refresh()
                for link in list(self.links.values()):
                    await link.tried.wait()
                self.tried.set()
                while True:
                    await asyncio.sleep(REFRESH_S)
                    await self._refresh()
        finally:
            for address in list(self.links):
                await self._remove(address)
            if self._directory:
                await self._directory.close()

    def use(self, model: SplitModel) -> None:
        self._model = model
        for link in self.links.values():
            link.model = model

    def channels(self) -> dict[str, grpc.aio.Channel]:
        """To the edges that answer, whichever bundles they hold."""
        return {name: link.channel for name, link in self.links.items() if link.channel and link.answers}

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(EDGE_PROBE_S)
            now = monotonic()
            for link in self.links.values():
                link.watch(now)
            if edge := self._scheduler.edge_to_probe(now):
                self.links[edge.name].probe()

    async def _keep_resolved(self, name: str) -> None:
        """A headless Service's name stands for all its pods, and gRPC would send a stream to just one."""
        failing = False
        while True:
            try:
                self._resolved[name], failing = await _addresses(name), False
            except OSError as error:  # the last answer stands
                self._resolved.setdefault(name, [])
                if not failing:
                    log.warning("edge %s has no address: %s", name, error.strerror)
                failing = True
            if self._resolved.keys() == set(self._sources.given):
                self._all_resolved.set()
            await asyncio.sleep(RESOLVE_S)

    async def _refresh(self) -> None:
        given = set(chain.from_iterable(self._resolved.values()))
        for address in given:
            self._add(address)
        if self._directory:
            await self._read(self._directory)
        # An edge that still answers stays, so losing Redis or a name loses no edge.
        for address, link in list(self.links.items()):
            if address not in given and address not in self._listed and not link.view.usable:
                await self._remove(address)

    async def _read(self, directory: Directory) -> None:
        listed, passed_over, zone = set(), set(), self._sources.zone
        for advert in await directory.read():
            if (load := checked_load(advert.load)) is None:
                continue
            try:
                address = self._sources.dialer.address(advert.address)
            except InputError:  # an address that this agent may not talk to
                continue
            if self._sources.any_bundle or self._model.hash in advert.bundles:
                listed.add(address)
                view = self._add(address).view
                view.listed(load, monotonic())
                view.near = not zone or advert.zone == zone
            elif address not in self.links:  # a link reports this itself
                passed_over.add(address)
        if directory.reachable:
            for address in sorted(passed_over - self._passed_over):
                log.warning("edge %s holds another model", address)
            self._listed, self._passed_over = listed, passed_over

    def _add(self, address: str) -> EdgeLink:
        if address not in self.links:
            self.links[address] = link = EdgeLink(address, self._model, self._sources.dialer)
            self._scheduler.edges[address] = link.view
            self._streams[address] = asyncio.create_task(link.keep_connected())
        return self.links[address]

    async def _remove(self, address: str) -> None:
        del self.links[address], self._scheduler.edges[address]
        stream = self._streams.pop(address)
        stream.cancel()
        await asyncio.wait([stream])


async def _addresses(name: str) -> list[str]:
    host, _, port = name.rpartition(":")
    with suppress(ValueError):
        ip_address(host.strip("[]"))
        return [name]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [joined(str(ip_address(entry[4][0])), int(port)) for entry in found]
