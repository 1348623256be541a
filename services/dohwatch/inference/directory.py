"""The list of edges in Redis. Edges write it and agents read it, never while a request waits."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Literal, cast

import msgspec
from redis.exceptions import RedisError

from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.redis import connect_redis
from dohwatch_scheduler.edges import Load

INDEX_KEY = "dohwatch:edges"
ENTRY_PREFIX = "dohwatch:edge:"
PUBLISH_S = 0.25
REFRESH_S = 1.0
TTL_MS = 3000
_TIDY_EVERY = 40

log = logging.getLogger(__name__)


class Advert(msgspec.Struct):
    version: Literal[1]
    address: str
    bundles: list[str]
    load: Load
    zone: str | None = None


class Directory:
    """No method raises when Redis is away: the services carry on with the edges that they know."""

    def __init__(self, url: str, credentials: Credentials | None) -> None:
        self._redis = connect_redis(url, credentials)
        self._publications = count()
        self.reachable = True

    async def publish(self, address: str, bundles: list[str], load: Load, zone: str | None) -> None:
        entry = msgspec.json.encode(Advert(1, address, bundles, load, zone))
        with self._tolerated():
            async with self._redis.pipeline(transaction=False) as commands:
                commands.set(ENTRY_PREFIX + address, entry, px=TTL_MS)
                commands.sadd(INDEX_KEY, address)
                await commands.execute()
            # Edges tidy up after those that died, since an agent may only read.
            if next(self._publications) % _TIDY_EVERY == 0 and (
                gone := [name for name, entry in (await self._entries()).items() if entry is None]
            ):
                await self._redis.srem(INDEX_KEY, *gone)

    async def withdraw(self, address: str) -> None:
        with self._tolerated():
            await self._redis.delete(ENTRY_PREFIX + address)

    async def read(self) -> list[Advert]:
        adverts: list[Advert] = []
        with self._tolerated():
            for entry in filter(None, (await self._entries()).values()):
                with suppress(msgspec.DecodeError, UnicodeError):  # another version's entry
                    adverts.append(msgspec.json.decode(entry, type=Advert))
        return adverts

    async def close(self) -> None:
        await self._redis.aclose()

    async def _entries(self) -> dict[bytes, bytes | str | None]:
        addresses = list(cast(set[bytes], await self._redis.smembers(INDEX_KEY)))
        keys = [ENTRY_PREFIX.encode() + address for address in addresses]
        return dict(zip(addresses, await self._redis.mget(keys) if keys else [], strict=True))

    @contextmanager
    def _tolerated(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            yield
        except (RedisError, OSError) as error:
            if self.reachable:
                log.warning("Redis is unavailable, carrying on without it: %s", error)
            self.reachable = False
        else:
            if not self.reachable:
                log.info("Redis is back")
            self.reachable = True
        # redis-py sends through `wait_for`, which before Python 3.12 swallows a cancellation that comes as
        # the sending ends. The caller's loop would go on, and the service would never stop.
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError
