"""Probing for a service that runs for months."""

import asyncio
import logging
import math
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable

from dohwatch.probe.prober import Prober
from dohwatch.probe.servers import Proof, Server

DAY = 86_400.0
CAPACITY = 1 << 14
_RECENT = 256
_log = logging.getLogger(__name__)


class ProbeQueue:
    """Probes each server that it is offered at most once a day, one at a time, while `run` is running.

    `counts` has the servers that were "proven" and "unproven", the offers that were "dropped" for want of
    room, and those that were "skipped" as a tunnel's. `recent` has the latest probes, with when each began
    and ended, in seconds since 1970.
    """

    def __init__(
        self,
        on_proof: Callable[[Proof], None],
        *,
        tunnels: bool = False,
        rate: float = 1.0,
        timeout: float = 5.0,
        capacity: int = CAPACITY,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.recent: deque[tuple[Server, float, float]] = deque(maxlen=_RECENT)
        self._on_proof, self._probes_tunnels = on_proof, tunnels
        self._capacity, self._clock = capacity, clock
        self._prober = Prober(rate=rate, timeout=timeout)
        self._waiting: asyncio.Queue[Server] = asyncio.Queue()
        self._queued: set[Server] = set()
        self._probed_at: OrderedDict[Server, float] = OrderedDict()
        self._avoided: OrderedDict[str, None] = OrderedDict()

    def offer(self, server: Server) -> None:
        """Call this in the loop's thread."""
        while self._probed_at and next(iter(self._probed_at.values())) <= self._clock() - DAY:
            self._probed_at.popitem(last=False)
        if server in self._queued or server in self._probed_at or self._skips(server):
            return
        # Forgetting a server to make room would let it be probed twice in a day.
        if len(self._queued) + len(self._probed_at) >= self._capacity:
            self.counts["dropped"] += 1
            return
        self._queued.add(server)
        self._waiting.put_nowait(server)

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            server = await self._waiting.get()
            self._queued.remove(server)
            try:
                if not self._skips(server):  # it may have turned out to be a tunnel's while it waited
                    self._probed_at[server] = self._clock()
                    await self._probe(server)
            except Exception:
                _log.exception("the probe of %s could not be completed", server)
            finally:
                self._waiting.task_done()

    async def join(self) -> None:
        """Waits until every offer so far has been dealt with."""
        await self._waiting.join()

    async def _probe(self, server: Server) -> None:
        self.recent.append((server, began := time.time(), math.inf))
        try:
            outcome = await self._prober.probe(server)
        finally:
            self.recent[-1] = server, began, time.time()
        self.counts["proven" if isinstance(outcome, Proof) else "unproven"] += 1
        if isinstance(outcome, Proof):
            self._on_proof(outcome)

    def avoid(self, server: Server) -> None:
        """It is a tunnel's, so neither it nor its operator's other servers are asked, unless `tunnels`."""
        for identity in () if self._probes_tunnels else server.identities():
            self._avoided[identity] = None
            self._avoided.move_to_end(identity)
        while len(self._avoided) > 2 * self._capacity:
            self._avoided.popitem(last=False)

    def _skips(self, server: Server) -> bool:
        if skipped := any(identity in self._avoided for identity in server.identities()):
            self.counts["skipped"] += 1
        return skipped
