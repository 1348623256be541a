"""The bundles that a service keeps on disk, and which of them is in force."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from dohwatch.inference.classifier import Classifier
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_models import bundle, manifest
from dohwatch_models.federated import durable
from dohwatch_models.split import SplitModel

FOLDER = "bundles"  # within a service's state
FORMAT = 1
INDEX = "releases.json"
KEPT = 5  # bundles, and so one more than the steps that can be rolled back
MAX_BUNDLE_BYTES = 128 << 20
MAX_FILES = 64

_DIGEST = re.compile(r"[0-9a-f]{64}")
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_INCOMING = "incoming"
_TRIAL = Flow(sizes=[100, -200] * 80)

Digest = Annotated[str, Meta(pattern=f"^{_DIGEST.pattern}$")]
Files = Mapping[str, bytes]


class Release(NamedTuple):
    serial: int  # when it was made, in ms since 1970, so that a cloud that lost its disk still counts upwards
    digest: str  # SHA-256 of manifest.json. Unlike the bundle's hash, it covers the thresholds too


class Proof(Struct, frozen=True):
    certificate: bytes = b""
    signature: bytes = b""


class Index(durable.Versioned):
    serial: int = 0
    history: tuple[Digest, ...] = ()  # the last is in force, and a rollback returns to the one before
    replaced: Digest | None = None  # in force until the latest release, so some agents still use it
    proof: Proof = Proof()  # as it came with the release, to be passed on

    @property
    def current(self) -> Release | None:
        return Release(self.serial, self.history[-1]) if self.history else None


def serial_now() -> int:
    return time.time_ns() // 1_000_000


class BundleStore:
    """Any number of processes may read and change it. A crash leaves the old release or the new one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def index(self) -> Index:
        return durable.read(self.folder / INDEX, Index, FORMAT) or Index(FORMAT)

    @property
    def current(self) -> Release | None:
        return self.index.current

    def folder_of(self, release: Release) -> Path:
        return self.folder / release.digest

    def load(self, digest: str) -> SplitModel:
        return checked(self.folder / digest)

    def in_force(self) -> SplitModel | None:
        """None too if it is damaged, which must not keep another from being published."""
        if current := self.current:
            with suppress(InputError):
                return self.load(current.digest)
        return None

    def files(self, digest: str) -> Files:
        """Verified, with the manifest first."""
        if not _DIGEST.fullmatch(digest):
            raise InputError("not a bundle's digest")
        return _files(self.folder / digest)

    def publish(self, folder: Path) -> Release:
        """Put a copy of this bundle in force."""
        files = _files(folder)
        with self._locked():
            digest = _digest(files)
            self._admit(digest, files)
            return self._promote(Release(self._next_serial(), digest), Proof())

    def adopt(self, release: Release, proof: Proof, files: Files, *, overrule: bool = False) -> SplitModel:
        """Put another service's release in force, if its files pass every check.

        A newer one here stays, unless it is to be overruled.
        """
        if manifest.FILE not in files or _digest(files) != release.digest:
            raise InputError(f"its {manifest.FILE} is not the one that was announced")
        with self._locked():
            model = self._admit(release.digest, files)
            if overrule or release.serial > self.index.serial:
                self._promote(release, proof)
            return model

    def roll_back(self) -> Release:
        """Release again the bundle that came before this one. Done twice, it goes back two."""
        if len(self.index.history) > 1:  # without the lock too, which would make the folder
            with self._locked():
                if len(history := self.index.history) > 1:
                    self.load(history[-2])
                    return self._write(Index(FORMAT, self._next_serial(), history[:-1], history[-1]))
        raise InputError(f"{self.folder} holds no earlier bundle; `dohwatch rollout publish` takes any")

    def keep_as_earlier(self, folder: Path) -> None:
        """Let a rollback return to this bundle, if it would have none to return to."""
        files = _files(folder)
        with self._locked():
            if len((index := self.index).history) == 1 and (digest := _digest(files)) not in index.history:
                self._admit(digest, files)
                self._write(replace(index, history=(digest, *index.history)))

    def _next_serial(self) -> int:
        return max(self.index.serial + 1, serial_now())

    def _admit(self, digest: str, files: Files) -> SplitModel:
        if len(files) > MAX_FILES or sum(map(len, files.values())) > MAX_BUNDLE_BYTES:
            raise InputError(f"a bundle may have {MAX_FILES} files and {MAX_BUNDLE_BYTES >> 20} MiB at most")
        if odd := [name for name in files if not _FILE_NAME.fullmatch(name)]:
            raise InputError(f"a bundle cannot have a file named {odd[0][:100]!r}")
        incoming, place = self.folder / _INCOMING, self.folder / digest
        shutil.rmtree(incoming, ignore_errors=True)  # left by a crash
        incoming.mkdir()
        try:
            for name, content in files.items():
                (incoming / name).write_bytes(content)
                durable.sync(incoming / name)
            model = checked(incoming)
            place.mkdir(exist_ok=True)
            for name in files:  # singly, since a copy that is there already may be in use
                (incoming / name).replace(place / name)
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        durable.sync(place)
        return model

    def _promote(self, release: Release, proof: Proof) -> Release:
        index, (serial, digest) = self.index, release
        earlier = [other for other in index.history if other != digest]
        replaced = index.history[-1] if index.history and index.history[-1] != digest else index.replaced
        return self._write(Index(FORMAT, serial, (*earlier, digest)[-KEPT:], replaced, proof))

    def _write(self, index: Index) -> Release:
        durable.write(self.folder / INDEX, index)
        for held in self.folder.iterdir():
            if _DIGEST.fullmatch(held.name) and held.name not in (*index.history, index.replaced):
                shutil.rmtree(held, ignore_errors=True)
        return Release(index.serial, index.history[-1])

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _files(folder: Path) -> Files:
    _, contents = manifest.read(folder)
    return {manifest.FILE: (folder / manifest.FILE).read_bytes(), **contents}


def _digest(files: Files) -> str:
    return hashlib.sha256(files[manifest.FILE]).hexdigest()


def checked(folder: Path) -> SplitModel:
    """Loading verifies each file's hash and the recorded answers. The trial shows that the parts fit."""
    try:
        model = bundle.require_split(bundle.load(folder), "a roll-out")
        Classifier(model).classify([_TRIAL])
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors have no other base in common
        raise InputError(f"the bundle does not run: {' '.join(str(error).split())[:300]}") from None
    return model
