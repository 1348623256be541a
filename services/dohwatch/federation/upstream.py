"""The calling side of a round: a terminal's to its edge, and an edge's to the cloud."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, Self, TypeVar

import grpc
import msgspec
import numpy as np
from numpy.typing import NDArray

from dohwatch.federation.tier import POLL_S, outcome_name, packed
from dohwatch.runtime.security.rpc import Dialer
from dohwatch_models.federated.plan import Plan
from dohwatch_proto import federation_pb2 as pb
from dohwatch_proto import federation_pb2_grpc

Reply = TypeVar("Reply")

_CALL_S = POLL_S + 40
_RETRY_S = 0.2, 5.0  # at first, and at most

log = logging.getLogger(__name__)


class Task(NamedTuple):
    round: pb.Round
    plan: Plan


class Upstream:
    """Every call waits for as long as the tier above is away."""

    def __init__(self, dialer: Dialer, address: str, name: str) -> None:
        self._dialer, self._address, self._name = dialer, dialer.address(address), name
        self._last = pb.Update()
        self._connect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def next(self) -> Task:
        """A round that this member has not answered."""
        while True:
            opened = await self._call(lambda: self._stub.Next(pb.Member(name=self._name), timeout=_CALL_S))
            if not opened.id:
                continue
            if opened.id == self._last.round:
                # The tier above has restarted and lost the answer. The same one again costs no privacy.
                await self._send(self._last)
                continue
            try:
                return Task(opened, msgspec.json.decode(opened.plan, type=Plan))
            except (msgspec.DecodeError, UnicodeError) as error:
                log.warning("%s sent settings that this dohwatch cannot follow: %s", self._address, error)
                await asyncio.sleep(POLL_S)

    async def claim(self, opened: pb.Round, voters: Iterable[str]) -> set[str]:
        request = pb.Voters(member=self._name, round=opened.id, names=voters)
        return set((await self._call(lambda: self._stub.Claim(request, timeout=_CALL_S))).names)

    async def submit(self, opened: pb.Round, update: NDArray[np.floating]) -> None:
        self._last = pb.Update(member=self._name, round=opened.id, model=opened.model, values=packed(update))
        await self._send(self._last)

    async def abstain(self, opened: pb.Round) -> None:
        """An empty update is rejected, and the round then waits no longer for this member."""
        await self._send(pb.Update(member=self._name, round=opened.id, model=opened.model))

    async def _send(self, update: pb.Update) -> None:
        receipt = await self._call(lambda: self._stub.Submit(update, timeout=_CALL_S))
        if receipt.outcome != pb.OUTCOME_ACCEPTED:
            log.warning("%s did not take an update: %s", self._address, outcome_name(receipt.outcome))
            await asyncio.sleep(_RETRY_S[0])

    def _connect(self) -> None:
        self._channel = self._dialer.channel(self._address)
        self._stub = federation_pb2_grpc.FederationStub(self._channel)

    async def _call(self, call: Callable[[], Awaitable[Reply]]) -> Reply:
        pause = _RETRY_S[0]
        while True:
            try:
                return await call()
            except grpc.aio.AioRpcError as error:
                if pause == _RETRY_S[0]:
                    log.warning(
                        "waiting for the %s at %s: %s", self._dialer.peer, self._address, error.details()
                    )
            await self._channel.close()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _RETRY_S[1])
            self._connect()  # a new channel has no back-off, and looks the name up again
