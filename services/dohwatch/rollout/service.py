"""Serves a store over gRPC: the cloud's to edges, and an edge's to agents."""

import asyncio
from collections.abc import AsyncIterator
from functools import lru_cache

import grpc

from dohwatch.rollout.signing import sign
from dohwatch.rollout.store import BundleStore
from dohwatch.runtime.security.credentials import Credentials
from dohwatch.runtime.security.roles import Role
from dohwatch.runtime.security.rpc import require
from dohwatch_common.errors import InputError
from dohwatch_proto import rollout_pb2, rollout_pb2_grpc

# Small, since an agent's tasks share the connection and wait behind each part.
PART_BYTES = 64 << 10


class _Bundles(rollout_pb2_grpc.BundlesServicer):
    def __init__(self, store: BundleStore, credentials: Credentials | None) -> None:
        self._store = store
        self._signer = credentials if credentials and credentials.identity.role is Role.CLOUD else None
        self._callers = Role.EDGE if self._signer else Role.TERMINAL
        # All agents ask for the same bundle at about the same time. They share one copy, read once.
        self._files = lru_cache(maxsize=1)(store.files)
        self._reading = asyncio.Lock()

    async def Current(
        self,
        request: rollout_pb2.CurrentRequest,
        context: grpc.aio.ServicerContext[rollout_pb2.CurrentRequest, rollout_pb2.Release],
    ) -> rollout_pb2.Release:
        await require(context, self._callers)
        try:
            index = self._store.index
        except (InputError, OSError):
            await context.abort(grpc.StatusCode.DATA_LOSS, "the list of releases cannot be read")
        if (release := index.current) is None:
            return rollout_pb2.Release()
        proof = sign(release, self._signer) if self._signer else index.proof
        return rollout_pb2.Release(
            **release._asdict(), certificate=proof.certificate, signature=proof.signature
        )

    async def Fetch(
        self,
        request: rollout_pb2.Release,
        context: grpc.aio.ServicerContext[rollout_pb2.Release, rollout_pb2.FilePart],
    ) -> AsyncIterator[rollout_pb2.FilePart]:
        await require(context, self._callers)
        try:
            async with self._reading:
                files = await asyncio.to_thread(self._files, request.digest)
        except (InputError, OSError):
            await context.abort(grpc.StatusCode.NOT_FOUND, "no whole copy of that bundle is held here")
        for name, content in files.items():
            for first in range(0, len(content) or 1, PART_BYTES):
                yield rollout_pb2.FilePart(name=name, content=content[first : first + PART_BYTES])


def add_bundles(server: grpc.aio.Server, store: BundleStore, credentials: Credentials | None) -> None:
    rollout_pb2_grpc.add_BundlesServicer_to_server(_Bundles(store, credentials), server)
