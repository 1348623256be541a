"""The edges that an agent knows: those it was given, and those that Redis lists for its model."""

import asyncio
from contextlib import suppress
from time import monotonic

from dohwatch.agent.link import EdgeLink
from dohwatch.serving.directory import REFRESH_S, Directory
from dohwatch.serving.process import background
from dohwatch.serving.wire import checked_load, edge_address
from dohwatch_flows.errors import InputError
from dohwatch_models.split import SplitModel
from dohwatch_scheduler.scheduler import EDGE_PROBE_S, Scheduler


class Fleet:
    def __init__(
        self, model: SplitModel, scheduler: Scheduler, given: list[str], directory: Directory | None
    ) -> None:
        self.links: dict[str, EdgeLink] = {}
        self.tried = asyncio.Event()
        self._model = model
        self._scheduler = scheduler
        self._given = given
        self._directory = directory
        self._streams: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Runs until cancelled."""
        try:
            for address in self._given:
                self._add(address)
            async with background(self._watch()):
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

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(EDGE_PROBE_S)
            now = monotonic()
            for link in self.links.values():
                link.watch(now)
            if edge := self._scheduler.edge_to_probe(now):
                self.links[edge.name].probe()

    async def _refresh(self) -> None:
        if self._directory is None:
            return
        listed = set(self._given)
        for advert in await self._directory.read():
            load = checked_load(advert.load)
            if load is not None and self._model.hash in advert.bundles:
                with suppress(InputError):  # an address that this agent may not talk to
                    address = edge_address(advert.address)
                    listed.add(address)
                    self._add(address).view.listed(load, monotonic())
        # An edge that still answers stays, so losing Redis loses no edge.
        for address, link in list(self.links.items()):
            if self._directory.reachable and address not in listed and not link.view.usable:
                await self._remove(address)

    def _add(self, address: str) -> EdgeLink:
        if address not in self.links:
            self.links[address] = link = EdgeLink(address, self._model)
            self._scheduler.edges[address] = link.view
            self._streams[address] = asyncio.create_task(link.keep_connected())
        return self.links[address]

    async def _remove(self, address: str) -> None:
        del self.links[address], self._scheduler.edges[address]
        stream = self._streams.pop(address)
        stream.cancel()
        await asyncio.wait([stream])
