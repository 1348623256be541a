"""The list of edges in Redis. Edges write it and agents read it, never while a request waits."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, cast

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from dohwatch_flows.errors import InputError
from dohwatch_scheduler.edges import Load

INDEX_KEY = "dohwatch:edges"
ENTRY_PREFIX = "dohwatch:edge:"
PUBLISH_S = 0.25
REFRESH_S = 1.0
TTL_MS = 3000
TIMEOUT_S = 1.0

log = logging.getLogger(__name__)


class Advert(msgspec.Struct):
    version: Literal[1]
    address: str
    bundles: list[str]
    load: Load


class Directory:
    """No method raises when Redis is away: the services carry on with the edges that they know."""

    def __init__(self, url: str) -> None:
        try:
            # The defaults retry with back-off and would hang for many seconds on a frozen server.
            self._redis = Redis.from_url(
                url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S, retry=Retry(NoBackoff(), 0)
            )
        except ValueError:
            # Not the URL or the parser's words about it: either may show a password.
            raise InputError("--redis needs a URL such as redis://127.0.0.1:6379") from None
        self.reachable = True

    async def publish(self, address: str, bundles: list[str], load: Load) -> None:
        entry = msgspec.json.encode(Advert(1, address, bundles, load))
        with self._tolerated():
            async with self._redis.pipeline(transaction=False) as commands:
                commands.set(ENTRY_PREFIX + address, entry, px=TTL_MS)
                commands.sadd(INDEX_KEY, address)
                await commands.execute()

    async def withdraw(self, address: str) -> None:
        with self._tolerated():
            await self._redis.delete(ENTRY_PREFIX + address)

    async def read(self) -> list[Advert]:
        adverts: list[Advert] = []
        with self._tolerated():
            addresses = list(cast(set[bytes], await self._redis.smembers(INDEX_KEY)))
            keys = [ENTRY_PREFIX.encode() + address for address in addresses]
            for address, entry in zip(addresses, await self._redis.mget(keys) if keys else [], strict=True):
                if entry is None:
                    await self._redis.srem(INDEX_KEY, address)
                    continue
                with suppress(msgspec.DecodeError, UnicodeError):  # another version's entry
                    adverts.append(msgspec.json.decode(entry, type=Advert))
        return adverts

    async def close(self) -> None:
        await self._redis.aclose()

    @contextmanager
    def _tolerated(self) -> Iterator[None]:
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
