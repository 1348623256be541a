"""The serving side of a round: an edge's for its terminals, and the cloud's for its edges."""

import asyncio
import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
import msgspec
import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Counter, Gauge

from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import require
from dohwatch_models.features import Floats
from dohwatch_models.federated.plan import MOST_MEMBERS, Plan
from dohwatch_proto import federation_pb2 as pb
from dohwatch_proto import federation_pb2_grpc

POLL_S = 20.0  # that `Next` waits
MOST_NAME_LENGTH = 255
_VALUES = np.dtype("<f4")

Context = grpc.aio.ServicerContext[Any, Any]

log = logging.getLogger(__name__)


def packed(vector: NDArray[np.floating]) -> bytes:
    return vector.astype(_VALUES).tobytes()


def unpacked(content: bytes) -> Floats:
    return np.frombuffer(content, _VALUES)


def new_round(number: int, model: str, weights: NDArray[np.floating], plan: Plan) -> pb.Round:
    opened = pb.Round(number=number, model=model, weights=packed(weights), plan=msgspec.json.encode(plan))
    opened.id = hashlib.sha256(opened.SerializeToString()).hexdigest()[:32]
    return opened


def outcome_name(outcome: "pb.Outcome.ValueType") -> str:
    return pb.Outcome.Name(outcome).removeprefix("OUTCOME_").lower()


class Tier(federation_pb2_grpc.FederationServicer):
    def __init__(self, server: grpc.aio.Server, role: Role, expected: int, registry: CollectorRegistry):
        """Serves `expected` members of this role. No round closes with fewer than half of them."""
        federation_pb2_grpc.add_FederationServicer_to_server(self, server)
        self.quorum = math.ceil(expected / 2)
        self._role, self._expected = role, expected
        self._round, self._open, self._first = pb.Round(), False, True
        self._updates: dict[str, Floats] = {}
        self._voted: set[str] = set()  # a rejected vote is used up too
        self._awaited: set[str] = set()  # those that took this round, or voted in the last
        self._claims: dict[str, str] = {}  # the edge of each terminal
        self._asking = 0
        # Apart, or each vote would wake every member that waits for the next round.
        self._opened, self._heard = asyncio.Event(), asyncio.Event()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"dohwatch_federation_{name}", meaning, labels, registry=registry)

        self._outcomes = counter("updates", "Updates received, by what became of them", "outcome")
        self._absences = counter("absences", "Members that were awaited, and missed their round")
        self.left_out = counter("left_out", "Sound updates that the aggregator did not use")
        self._number = Gauge("dohwatch_federation_round", "The latest round opened", registry=registry)
        for outcome in pb.Outcome.values()[1:]:
            self._outcomes.labels(outcome_name(outcome))

    @property
    def terminals(self) -> int:
        """How many voted in the last round, here or at the edges that did."""
        return max(len(self._claims), len(self._updates))

    async def wanted(self) -> None:
        """Waits until enough members ask for a round. Fewer would pay for one that cannot close."""
        await _until(self._heard, lambda: self._asking >= self.quorum, None)

    async def gather(self, opened: pb.Round, patience_s: float) -> dict[str, Floats] | None:
        """The sound updates, once every member that is about has voted or the time is up.

        None if they are too few. The round then stays open, and may be gathered again.
        """
        if opened.id != self._round.id or not self._open:
            self._round, self._open = opened, True
            self._awaited, self._voted, self._updates, self._claims = self._voted, set(), {}, {}
            self._number.set(opened.number)
            _wake(self._opened)

        def complete() -> bool:
            # At the start, nobody knows yet who is about.
            everyone = len(self._voted) >= self._expected or not self._first
            return everyone and self._awaited <= self._voted and len(self._updates) >= self.quorum

        await _until(self._heard, complete, patience_s)
        if len(self._updates) < self.quorum:
            counts = len(self._updates), self.quorum
            log.warning("round %d has %d of the %d updates that it needs", opened.number, *counts)
            self._voted = set(self._updates)  # the rejected may try again, or the round could never close
            return None
        if absent := self._awaited - self._voted:
            self._absences.inc(len(absent))
            log.warning("round %d closes without %d of its %ss", opened.number, len(absent), self._role)
        self._open = self._first = False
        return self._updates

    async def Next(self, request: pb.Member, context: Context) -> pb.Round:
        member = await self._identify(request.name, context)
        self._asking += 1
        _wake(self._heard)
        try:
            if not await _until(self._opened, lambda: self._open and member not in self._voted, POLL_S):
                return pb.Round()
        finally:
            self._asking -= 1
        if len(self._awaited) < MOST_MEMBERS:
            self._awaited.add(member)
        return self._round

    async def Claim(self, request: pb.Voters, context: Context) -> pb.Voters:
        member = await self._identify(request.member, context)
        if not self._open or request.round != self._round.id or len(self._claims) > MOST_MEMBERS**2:
            return pb.Voters()
        names = [name[:MOST_NAME_LENGTH] for name in request.names[:MOST_MEMBERS]]
        granted = [name for name in names if self._claims.setdefault(name, member) == member]
        self._outcomes.labels(outcome_name(pb.OUTCOME_ALREADY_VOTED)).inc(len(names) - len(granted))
        return pb.Voters(names=granted)

    async def Submit(self, request: pb.Update, context: Context) -> pb.Receipt:
        member = await self._identify(request.member, context)
        outcome = self._take(member, request)
        self._outcomes.labels(outcome_name(outcome)).inc()
        _wake(self._heard)
        return pb.Receipt(outcome=outcome)

    def _take(self, member: str, update: pb.Update) -> "pb.Outcome.ValueType":
        if not self._open or update.round != self._round.id:
            return pb.OUTCOME_WRONG_ROUND
        if member in self._voted:
            return pb.OUTCOME_ALREADY_VOTED
        if len(self._voted) >= MOST_MEMBERS:
            return pb.OUTCOME_FULL
        self._voted.add(member)
        if update.model != self._round.model:
            return pb.OUTCOME_WRONG_MODEL
        if len(update.values) != len(self._round.weights):
            return pb.OUTCOME_WRONG_SHAPE
        if not np.isfinite(values := unpacked(update.values)).all():
            return pb.OUTCOME_NOT_FINITE
        self._updates[member] = values
        return pb.OUTCOME_ACCEPTED

    async def _identify(self, claimed: str, context: Context) -> str:
        if identity := await require(context, self._role):
            return identity.name
        if not 0 < len(claimed) <= MOST_NAME_LENGTH:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a member needs a name, and a short one")
        return claimed


def _wake(event: asyncio.Event) -> None:
    event.set()
    event.clear()


async def _until(event: asyncio.Event, holds: Callable[[], bool], seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not holds():
                await event.wait()
    return holds()
