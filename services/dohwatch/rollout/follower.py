"""Keeps a service on the latest release: asks the tier above, fetches, checks, and only then swaps."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from time import monotonic

import grpc

from dohwatch.rollout.signing import is_ours, verify
from dohwatch.rollout.store import (
    MAX_BUNDLE_BYTES,
    MAX_FILES,
    BundleStore,
    Files,
    Index,
    Proof,
    Release,
    serial_now,
)
from dohwatch.runtime.security.credentials import Credentials
from dohwatch_common.errors import InputError
from dohwatch_models.split import SplitModel
from dohwatch_proto import rollout_pb2, rollout_pb2_grpc

ASK_S = 1.0
ANSWER_S = 2.0
FETCH_S = 120.0
RETRY_REFUSED_S = 60.0
# Serials only rise, so one from a clock that is far ahead would shut out every later release.
MAX_AHEAD_MS = 24 * 3600 * 1000

Sources = Callable[[], Mapping[str, grpc.aio.Channel]]

log = logging.getLogger(__name__)


class Follower:
    """Calls `use` on the event loop with the model in force, followed by the one it replaced if `both`.

    `own` is the bundle that the service started with, for a rollback of the first release to return to.
    """

    def __init__(
        self,
        store: BundleStore,
        sources: Sources,
        use: Callable[[list[SplitModel]], None],
        credentials: Credentials | None,
        *,
        both: bool,
        own: Path | None = None,
    ) -> None:
        self.store = store
        self.in_force: Release | None = None
        self.refusals = 0
        self._sources = sources
        self._use = use
        self._credentials = credentials
        self._both = both
        self._own = own
        self._tried: Release | None = None
        self._models: dict[str, SplitModel] = {}  # by digest
        self._refused: dict[tuple[str, Release], float] = {}  # until when
        self._troubles: dict[str, str] = {}
        index = store.index
        self._apply(index, self._loaded(index))

    async def run(self) -> None:
        """Runs until cancelled. One source is asked a turn, so asking does not grow with their number."""
        for turn in count():
            if sources := list(self._sources().items()):
                await self._ask(*sources[turn % len(sources)])
            try:
                # The store decides, so that `dohwatch rollout` on this machine has effect too.
                if (index := self.store.index).current != self._tried:
                    self._apply(index, await asyncio.to_thread(self._loaded, index))
                if (own := self._own) and index.history:
                    self._own = None
                    await asyncio.to_thread(self.store.keep_as_earlier, own)
            except (InputError, OSError) as error:
                self._complain("the store", str(error))
            await asyncio.sleep(ASK_S)

    async def _ask(self, name: str, channel: grpc.aio.Channel) -> None:
        stub = rollout_pb2_grpc.BundlesStub(channel)
        release = Release(0, "")
        try:
            said = await stub.Current(rollout_pb2.CurrentRequest(), timeout=ANSWER_S)
            release = Release(said.serial, said.digest)
            if self._wants(release) and self._refused.get((name, release), 0) < monotonic():
                await self._take(stub, release, Proof(said.certificate, said.signature))
            self._troubles.pop(name, None)
        except grpc.aio.AioRpcError as error:
            self._complain(name, error.code().name.lower().replace("_", " "))
        except grpc.aio.UsageError:
            pass  # its link closed the channel meanwhile
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, which is not the end of this task.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        except (InputError, OSError) as error:
            now = monotonic()
            self.refusals += 1
            self._refused = {key: until for key, until in self._refused.items() if until > now}
            self._refused[name, release] = now + RETRY_REFUSED_S
            log.warning("refused release %d from %s, and kept the model: %s", release.serial, name, error)

    def _wants(self, release: Release) -> bool:
        try:
            index = self.store.index
        except (InputError, OSError):
            return False  # `run` says why
        unusable = release == index.current and release != self.in_force
        return release.serial > index.serial or unusable or (release.serial > 0 and self._is_withdrawn(index))

    def _is_withdrawn(self, index: Index) -> bool:
        """Whether an earlier authority vouched for it. A thief may have, and no agent would take it now."""
        proof, own = index.proof, self._credentials
        return bool(own and proof.certificate and not is_ours(proof, own))

    async def _take(self, stub: "rollout_pb2_grpc.BundlesAsyncStub", release: Release, proof: Proof) -> None:
        if self._credentials:
            verify(release, proof, self._credentials)
        if release.serial > serial_now() + MAX_AHEAD_MS:
            raise InputError("it is dated over a day ahead of this machine's clock")
        files = None
        with suppress(InputError):  # a rollback needs no download
            files = await asyncio.to_thread(self.store.files, release.digest)
        files = files or await _fetch(stub, release)
        self._models[release.digest] = await asyncio.to_thread(
            self.store.adopt, release, proof, files, overrule=self._is_withdrawn(self.store.index)
        )
        self._tried = None

    def _loaded(self, index: Index) -> dict[str, SplitModel]:
        wanted = filter(None, [*index.history[-1:], index.replaced if self._both else None])
        models = {}
        for digest in wanted:
            try:
                models[digest] = self._models.get(digest) or self.store.load(digest)
            except InputError as error:
                log.warning("cannot use a stored bundle: %s", error)
        return models

    def _apply(self, index: Index, models: dict[str, SplitModel]) -> None:
        self._tried, self._models = index.current, models
        if (release := index.current) and (model := models.get(release.digest)):
            self._use(list(models.values()))
            self.in_force = release
            log.info("release %d is in force: model %r, bundle %s", release.serial, model.name, model.hash)

    def _complain(self, about: str, trouble: str) -> None:
        if self._troubles.get(about) != trouble:
            known = self._sources()
            self._troubles = {name: said for name, said in self._troubles.items() if name in known}
            self._troubles[about] = trouble
            log.warning("no release can be had from %s: %s", about, trouble)


async def _fetch(stub: "rollout_pb2_grpc.BundlesAsyncStub", release: Release) -> Files:
    parts: defaultdict[str, list[bytes]] = defaultdict(list)
    size = 0
    call = stub.Fetch(rollout_pb2.Release(**release._asdict()), timeout=FETCH_S)
    try:
        async for part in call:
            parts[part.name].append(part.content)
            size += part.ByteSize()
            if size > 2 * MAX_BUNDLE_BYTES or len(parts) > MAX_FILES:  # the store holds the exact limit
                raise InputError("it is larger than a bundle may be")
    finally:
        call.cancel()
    return {name: b"".join(pieces) for name, pieces in parts.items()}
