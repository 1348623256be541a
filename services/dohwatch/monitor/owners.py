"""Names the users and processes behind the findings whose client is the agent's own machine."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from time import monotonic, thread_time
from typing import NamedTuple

from dohwatch.detect.finding import Finding, Owner
from dohwatch.monitor.self_traffic import is_local
from dohwatch.monitor.sockets import UNBOUND, Socket, open_sockets, processes_holding, user_name
from dohwatch_flows.addresses import community_id, packed

CPU_SHARE, SEARCH_CPU_S = 0.05, 0.5  # of one core over time, and for one search
PATIENCE_S = 2.0  # a user directory or a process's files can hang, and alerts must not wait for that
MAX_CONNECTIONS = 20_000
_ADDRESS_KEPT_S, _MAX_ADDRESSES = 60, 1 << 16


class _Ends(NamedTuple):
    client_ip: str
    server_ip: str
    server_port: int


_Asked = list[tuple[_Ends, tuple[str, ...]]]  # with the Community IDs of their connections


class OwnerFinder:
    """Each connection is looked up once, when it first counts in a finding. By then it may have closed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "owners")
        self._search: Future[list[list[Owner]]] | None = None
        self._known: OrderedDict[str, Owner | None] = OrderedDict()  # by Community ID
        self._allowance_s, self._allowance_at = SEARCH_CPU_S, monotonic()

    async def name(self, findings: Iterable[Finding]) -> None:
        """Adds to the `owners` of their periods."""
        periods, asked = [], _Asked()
        for finding in findings:
            for verdict, period in finding.periods.items():
                row = finding.examples[verdict]
                periods.append(period)
                asked.append((_Ends(row.client_ip, row.server_ip, row.server_port), (*period.community_ids,)))
        if not asked or (self._search and not self._search.done()):
            return
        self._search = self._thread.submit(self._owners, asked)
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):  # `wait_for` loses a cancel that comes with the result
                found = await asyncio.wrap_future(self._search)
            for period, owners in zip(periods, found, strict=True):
                for owner in owners:
                    period.add_owner(owner)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _owners(self, asked: _Asked) -> list[list[Owner]]:
        now, began, known = monotonic(), thread_time(), self._known
        allowance_s = min(self._allowance_s + (now - self._allowance_at) * CPU_SHARE, SEARCH_CPU_S)

        def out_of_time() -> bool:
            return thread_time() > began + SEARCH_CPU_S

        own = [(ends, ids) for ends, ids in asked if _is_own(ends.client_ip, now // _ADDRESS_KEPT_S)]
        new = {id_: ends for ends, ids in own for id_ in ids if id_ not in known}
        # Those for which there is no time now are looked up when their findings next change.
        if new and allowance_s > 0:
            found = _look_up(new, out_of_time)
            known |= found if out_of_time() else dict.fromkeys(new) | found
        self._allowance_s, self._allowance_at = allowance_s - (thread_time() - began), now
        owners = {ids: list(filter(None, map(known.get, ids))) for _, ids in own}
        while len(known) > MAX_CONNECTIONS:
            known.popitem(last=False)
        return [owners.get(ids, []) for _, ids in asked]


@lru_cache(_MAX_ADDRESSES)
def _is_own(address: str, _minute: float) -> bool:
    return is_local(packed(address))


def _look_up(wanted: dict[str, _Ends], out_of_time: Callable[[], bool]) -> dict[str, Owner]:
    ends = {(packed(client), packed(server), port) for client, server, port in set(wanted.values())}
    sockets = {
        id_: socket
        for socket in open_sockets(out_of_time)
        for id_ in _community_ids(socket, ends)
        if id_ in wanted
    }
    processes = processes_holding([socket.inode for socket in sockets.values()], out_of_time)
    return {
        id_: Owner(socket.uid, user_name(socket.uid), *processes.get(socket.inode, ()))
        for id_, socket in sockets.items()
    }


def _community_ids(socket: Socket, ends: set[tuple[bytes, bytes, int]]) -> Iterator[str]:
    """Of the connections between these ends whose client it could be."""
    if socket.remote_port:
        # The server's socket has the same Community ID, if that is on this machine too.
        possible = ends & {(socket.local_ip, socket.remote_ip, socket.remote_port)}
    else:  # a UDP socket can send to anyone without connecting
        possible = {each for each in ends if socket.udp and socket.local_ip in (each[0], *UNBOUND)}
    for client, server, port in possible:
        yield community_id(client, socket.local_port, server, port, socket.udp)
